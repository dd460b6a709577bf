"""From a library's failure on a user's file to a message. A file is called damaged only if that is certain."""

import errno
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from lakeloc.contracts import InputError, LakelocError

OF_UNPACKING = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError, tarfile.ReadError)
OF_ANOTHER_KIND = re.compile(r"Not a gzipped file|File is not a zip file|could not be opened successfully")
OF_DAMAGE = re.compile(
    r"truncated|filter returned failure|checksum|addr overflow|(bad|wrong) .*signature", re.IGNORECASE
)


@contextmanager
def errors_naming(name: object) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong in reading it."""
    try:
        yield
    except InputError as error:
        raise type(error)(str(error) if str(name) in str(error) else f"{name}: {error}") from None
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"{name}: no such file. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as “CSV UTF-8”.") from None
    except MemoryError:
        raise InputError(f"{name} asks for more memory than there is. Split it, or copy it again.") from None
    except Exception as error:  # each parser has its own
        if isinstance(error, LakelocError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise  # the store's or the disk's fault, and not the file's
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        if OF_ANOTHER_KIND.search(cause):
            remedy = "Correct the end of its name, or download it again."
            raise InputError(f"{name} is not packed as its name says, or is incomplete. {remedy}") from error
        if isinstance(error, OF_UNPACKING) or OF_DAMAGE.search(cause):
            raise InputError(f"{name} is truncated or damaged ({cause}). Copy or download it again.") from error
        remedy = "If other programs open it, save it again with one of them."
        raise InputError(
            f"{name} is not laid out as lakeloc expects ({type(error).__name__}: {cause}). {remedy}"
        ) from error

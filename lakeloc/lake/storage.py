"""Files by URL: an absolute path, `s3://` or, for reading, `http(s)://`.

Only single-file calls of fsspec are used, because the others read `[` and `*` in a user's path as a pattern.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from lakeloc.contracts import InputError

# With botocore's doubling waits, twelve attempts outlast an outage of a minute or so.
WITH_RETRIES = {"retries": {"total_max_attempts": 12, "mode": "standard"}}
NO_RETRIES = {"retries": {"total_max_attempts": 1}, "connect_timeout": 4, "read_timeout": 4}
SECRET_IN_URL = re.compile(r"://[^/\s]+@|[?&](x-amz-[\w-]+|awsaccesskeyid|signature|sig|\w*token)=", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class File:
    url: str
    size: int
    stamp: str
    """The ETag, or the modification time: it changes when the content does."""
    modified: float


def is_local(url: str) -> bool:
    return "://" not in url


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_hidden(url: str, root: str) -> bool:
    """Whether a file under `root` is one that an editor, macOS or an unfinished copy leaves behind."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in url.removeprefix(root).split("/"))


def resolve(path: str, base: str) -> str:
    """`path` as a full URL, taking a relative one from the folder `base`."""
    path = os.path.expanduser(path.removeprefix("file://"))
    if is_local(path) and not os.path.isabs(path):
        path = f"{base}/{path}"
    if is_web(path):
        return path
    scheme, separator, rest = path.rpartition("://")
    if separator and scheme != "s3":
        raise InputError(f"{path}: {scheme}:// is not supported. Use a folder or an s3:// address.")
    return scheme + separator + os.path.normpath(rest)


def basename(url: str) -> str:
    return url.rpartition("/")[2]


def parent(url: str) -> str:
    return url.rpartition("/")[0]


def filesystem(url: str, config: dict[str, Any] = WITH_RETRIES) -> Any:
    if url.startswith("s3://"):
        return fsspec.filesystem("s3", use_listings_cache=False, config_kwargs=config)
    return fsspec.filesystem("http" if is_web(url) else "file")


def exists(url: str) -> bool:
    return filesystem(url).exists(url)


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    return filesystem(url).cat_file(url, start=start, end=end)


def files(url: str) -> list[File]:
    """The file at `url`, or every file under it; nothing if it is absent."""
    if is_local(url):
        under = (f"{folder}/{name}" for folder, _, names in os.walk(url, followlinks=True) for name in names)
        found = []
        for path in [url] if os.path.isfile(url) else under:
            with suppress(FileNotFoundError):
                status = os.stat(path)
                # ctime too: a copy that preserves an old mtime has only just arrived.
                found.append(File(path, status.st_size, str(status.st_mtime_ns), max(status.st_mtime, status.st_ctime)))
        return sorted(found)
    if is_web(url):
        raise InputError(f"{url}: a web address cannot be listed. Download it into the lake or a folder first.")
    return sorted(
        File(f"s3://{key}", info["size"], info["ETag"], info["LastModified"].timestamp())
        for key, info in filesystem(url).find(url, detail=True).items()
        if info["type"] == "file" and not key.endswith("/")
    )


def children(url: str) -> list[str]:
    """The names directly under a folder."""
    try:
        return sorted(basename(path.rstrip("/")) for path in filesystem(url).ls(url, detail=False))
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove(url: str) -> None:
    """Removes a file or a whole folder of lakeloc's own, if it is there."""
    with suppress(FileNotFoundError):
        if not is_local(url):
            if found := files(url):
                filesystem(url).rm([file.url for file in found])
        elif os.path.isdir(url):
            shutil.rmtree(url)
        else:
            os.remove(url)


@contextmanager
def local_copy(url: str) -> Iterator[Path]:
    """A file or folder on this machine's disk, for readers that seek."""
    if is_local(url):
        yield Path(url)
        return
    with tempfile.TemporaryDirectory(prefix="lakeloc-") as folder:
        target = Path(folder, basename(url))
        for file in files(url):
            path = Path(str(target) + file.url.removeprefix(url))
            if path.resolve().is_relative_to(target.resolve()):  # an S3 key may hold `..`
                path.parent.mkdir(parents=True, exist_ok=True)
                filesystem(url).get_file(file.url, str(path))
        yield target


@contextmanager
def creating(url: str) -> Iterator[Path]:
    """Yields a local file to fill, which appears at `url` only once it is whole."""
    check_reachable(url)
    if is_local(url):
        os.makedirs(parent(url) or "/", exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lakeloc-", dir=parent(url) if is_local(url) else None) as folder:
        yield (draft := Path(folder, basename(url)))
        if is_local(url):
            os.replace(draft, url)
        else:
            filesystem(url).put_file(str(draft), url)


def check_reachable(url: str) -> None:
    """Fails at once, with the cause, where ordinary calls would keep retrying."""
    if not url.startswith("s3://"):
        return
    from botocore.exceptions import BotoCoreError

    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    try:
        filesystem(url, NO_RETRIES).call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix and f"{prefix}/", MaxKeys=1)
    except FileNotFoundError:
        raise InputError(f"{url}: the bucket {bucket} does not exist. Create it, or correct the address.") from None
    except PermissionError as error:
        # The server's own words can quote the key, so only its code is repeated.
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", "AccessDenied")
        raise InputError(
            f"{url}: the server refused the credentials ({code}). "
            "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and the bucket's policy."
        ) from None
    except (BotoCoreError, OSError) as error:
        raise InputError(f"{url}: {error}. Check AWS_ENDPOINT_URL, the AWS credentials and the network.") from None

"""Unpacking tar and zip files, and single files that were gzipped."""

import gzip
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.tabular.errors import errors_naming

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".zip")
MOST_NESTED_ARCHIVES = 4
MOST_TIMES_LARGER = 500  # a dense matrix of mostly zeros shrinks up to 200 times
ALWAYS_ALLOWED_BYTES = 1 << 30


def is_archive(url: str) -> bool:
    """Returns whether a file is to be unpacked. A zipped Zarr store is not, since it is read in place."""
    return url.lower().endswith(ARCHIVE_SUFFIXES) and not url.lower().endswith(".zarr.zip")


def _check_unpacked_size(n_bytes: int, packed: Path) -> None:
    """Refuses a file that unpacks to implausibly many times its size."""
    if n_bytes > max(ALWAYS_ALLOWED_BYTES, MOST_TIMES_LARGER * packed.stat().st_size):
        raise InputError(f"it unpacks to over the limit of {MOST_TIMES_LARGER} times its size. Unpack it yourself.")


@contextmanager
def unpacked(url: str, name: str) -> Iterator[str]:
    """Unpacks an archive into a temporary folder, and yields that. `name` is what messages call the archive."""
    extract = _unzip if url.lower().endswith(".zip") else _untar
    with tempfile.TemporaryDirectory(prefix="lakeloc-") as folder:
        with storage.local_copy(url) as path, errors_naming(name):
            extract(path, folder)
        yield folder


def _unzip(path: Path, folder: str) -> None:
    with zipfile.ZipFile(path) as archive:
        n_bytes = sum(member.file_size for member in archive.infolist())
        _check_unpacked_size(n_bytes, path)
        archive.extractall(folder)


def _untar(path: Path, folder: str) -> None:
    n_bytes = 0
    with tarfile.open(path) as archive:
        for member in archive:
            n_bytes += member.size
            _check_unpacked_size(n_bytes, path)
            archive.extract(member, folder, filter="data")
        while archive.fileobj and archive.fileobj.read(1 << 20):  # gzip compares its checksum only at the end
            pass


def gunzip(path: Path, folder: Path) -> Path:
    """Unpacks a gzipped file into a folder, and returns its path there.

    GEO gzips every file, also those that a reader must seek in.
    """
    target = folder / path.stem
    with gzip.open(path) as source, open(target, "wb") as copy:
        while chunk := source.read(4 << 20):
            _check_unpacked_size(copy.tell() + len(chunk), path)
            copy.write(chunk)
    return target

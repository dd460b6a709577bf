"""CRC-32C of what the lake stores. A record holds one for each file, or folder, that is read as a whole."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import google_crc32c

from lakeloc import storage
from lakeloc.errors import Damaged

Contents = Mapping[str, bytes]
"""A folder's files, by their paths within it."""


def checksum(content: Any) -> int:
    """Returns the checksum of some bytes, or of a contiguous array's."""
    return google_crc32c.value(content)


def folder_checksum(contents: Contents) -> int:
    """Returns one checksum of the names and the contents of all of a folder's files."""
    file_checksums = [(name, checksum(contents[name])) for name in sorted(contents)]
    return checksum(repr(file_checksums).encode())


def damaged(url: str, state: str = "damaged") -> Damaged:
    """Returns the error to raise for a stored file that is damaged or missing."""
    return Damaged(f"{url} is {state}. `lakeloc verify` tells what to redo.")


def read_checked(url: str, expected: int | None) -> bytes:
    """Reads a file and checks its checksum. `expected` is None for what format 1 stored, which has none."""
    try:
        content = storage.read(url)
    except FileNotFoundError:
        raise damaged(url, "missing") from None
    if expected is not None and expected != checksum(content):
        raise damaged(url)
    return content


def read_folder(url: str, expected: int | None, names: list[str] | None = None) -> Contents:
    """Reads a folder's files and checks their joint checksum. A caller that knows their `names` saves the listing."""
    if not names:
        names = [file.url.removeprefix(f"{url}/") for file in storage.files(url)]
    reads = (partial(read_checked, f"{url}/{name}", None) for name in names)
    contents = dict(zip(names, storage.call_concurrently(url, *reads), strict=True))

    if not contents:
        raise damaged(url, "missing")
    if expected not in (None, folder_checksum(contents)):
        raise damaged(url)
    return contents

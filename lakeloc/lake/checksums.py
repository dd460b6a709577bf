"""CRC-32C of what the lake stores. A record holds one for each file, or folder, that is read as a whole."""

from collections.abc import Mapping
from functools import partial

import google_crc32c

from lakeloc.contracts import Damaged
from lakeloc.lake import storage

Contents = Mapping[str, bytes]
"""A folder's files, by their paths within it."""


def checksum(content: bytes) -> int:
    return google_crc32c.value(content)


def of_folder(contents: Contents) -> int:
    return checksum(repr([(name, checksum(contents[name])) for name in sorted(contents)]).encode())


def damaged(url: str, state: str = "damaged") -> Damaged:
    return Damaged(f"{url} is {state}. `lakeloc verify` tells what to redo.")


def read_checked(url: str, expected: int | None) -> bytes:
    """What format 1 stored has no checksum."""
    try:
        content = storage.read(url)
    except FileNotFoundError:
        raise damaged(url, "missing") from None
    if expected is not None and expected != checksum(content):
        raise damaged(url)
    return content


def read_folder(url: str, expected: int | None, names: list[str] | None = None) -> Contents:
    """`names` saves the listing, for a caller that knows them."""
    names = names or [file.url.removeprefix(f"{url}/") for file in storage.files(url)]
    reads = (partial(read_checked, f"{url}/{name}", None) for name in names)
    contents = dict(zip(names, storage.at_once(url, *reads), strict=True))
    if not contents or expected not in (None, of_folder(contents)):
        raise damaged(url, "damaged" if contents else "missing")
    return contents

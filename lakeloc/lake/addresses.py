"""Addresses relative to the lake's root, and files known by their content, so that a lake can be moved."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from lakeloc import storage
from lakeloc.lake.root import Lake

MOST_BYTES_HASHED = 256 << 20
MOST_FILES_HASHED = 64
Stamp = tuple[str, int, str]


def with_root(value: Any, old_root: str, new_root: str) -> Any:
    """Returns a job's keys, or any other plain data, with each address under one root moved under another."""
    if isinstance(value, str):
        return storage.moved_url(value, old_root, new_root)
    if isinstance(value, dict):
        return {key: with_root(item, old_root, new_root) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_root(item, old_root, new_root) for item in value]
    return value


def relative(lake: Lake, value: Any) -> Any:
    """Returns plain data in which each address inside the lake starts with `./`."""
    return with_root(value, lake.root, ".")


def sha256_of(url: str) -> str:
    with storage.filesystem(url).open(url) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamps(files: Iterable[storage.File]) -> list[Stamp]:
    """Returns what stands for each file in the id of a run: its URL, its size, and its ETag or time."""
    return [(file.url, file.size, file.stamp) for file in files]


def content_stamps(lake: Lake, files: Iterable[storage.File]) -> list[Stamp]:
    """Returns the address, the size and the hash of each file."""
    return [(relative(lake, file.url), file.size, sha256_of(file.url)) for file in files]


def portable_stamps(lake: Lake, files: Sequence[storage.File]) -> list[Stamp]:
    """Returns what stands for a job's inputs in the id of its run.

    A copy of the lake changes its files' times and ETags, so those inside it count by their content, unless reading
    them for that would take long.
    """
    inside = {file for file in files if file.url.startswith(f"{lake.root}/")}
    is_cheap = len(inside) <= MOST_FILES_HASHED and sum(file.size for file in inside) <= MOST_BYTES_HASHED
    hashes = {file: sha256_of(file.url) for file in inside} if is_cheap else {}
    return [(relative(lake, file.url), file.size, hashes.get(file, file.stamp)) for file in files]

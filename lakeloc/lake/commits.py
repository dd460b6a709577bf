"""Changes to several files that happen together.

A commit is recorded in one write before any of those files changes. If its job is then killed, whoever opens the lake
next finishes it. A reader that may not write follows the record instead.
"""

import time
import uuid
from contextlib import suppress

from lakeloc import console
from lakeloc.contracts import StorageError
from lakeloc.lake import storage
from lakeloc.lake.formats import Record
from lakeloc.lake.root import SCRATCH, Lake

PENDING = "work/commits"


class Commit(Record):
    copies: list[tuple[str, str]]
    """Source and target, in order. A source that has gone was copied by another job, which then tidied up."""
    removals: list[str] = []
    leftovers: list[str] = []
    """What is of no use once the commit is finished."""


def stage(lake: Lake, content: bytes) -> str:
    """A path from which a commit can copy a small file."""
    lake.write(path := f"{SCRATCH}/staged-{uuid.uuid4().hex}", content)
    return path


def record(lake: Lake, commit: Commit) -> str:
    """From here on, the change has happened."""
    lake.write(path := f"{PENDING}/{time.time_ns():020}-{uuid.uuid4().hex[:8]}.json", commit.encoded())
    return path


def finish(lake: Lake, path: str, commit: Commit) -> None:
    for source, target in commit.copies:
        with suppress(FileNotFoundError):
            lake.copy(source, target)
    for removal in commit.removals:
        lake.remove(removal)
    try:
        lake.remove(path)
    except StorageError:
        lake.write(path, b"")  # as good as gone, in a bucket that allows no deleting
    lake.tidy(*commit.leftovers, *(source for source, _ in commit.copies if source.startswith(SCRATCH)))


def carry_out(lake: Lake, commit: Commit) -> None:
    finish(lake, record(lake, commit), commit)


def _pending(lake: Lake) -> dict[str, Commit]:
    paths = [f"{PENDING}/{storage.basename(file.url)}" for file in storage.files(lake.url(PENDING)) if file.size]
    return {path: commit for path in paths if (commit := lake.read_record(path, Commit))}


def caught_up(lake: Lake) -> Lake:
    pending = _pending(lake)
    try:
        for path, commit in pending.items():
            if lake.exists(path):
                finish(lake, path, commit)
        return lake
    except (StorageError, OSError) as error:
        console.warn(f"an interrupted change cannot be finished, so other tools may see only a part of it. {error}")
    redirects: dict[str, str | None] = {}
    for commit in pending.values():
        for source, target in commit.copies:
            if lake.exists(source := redirects.get(source) or source):
                redirects[target] = source
        redirects |= {path: None for removal in commit.removals for path in lake.files(removal)}
    return Lake(lake.root, redirects)


def require_caught_up(lake: Lake) -> None:
    if lake.redirects:
        raise StorageError(f"{lake.root} takes no new work until its interrupted change is finished, as said above.")

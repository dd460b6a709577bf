"""Changes to several files that happen together.

A commit is recorded in one write before any of those files changes. If its job is then killed, whoever opens the lake
or commits next finishes it, so it is never replayed over a later one. A reader that may not write follows the record.
"""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from lakeloc import console, storage
from lakeloc.errors import StorageError
from lakeloc.lake.formats import Record
from lakeloc.lake.root import SCRATCH, Lake

PENDING = "work/commits"


class Commit(Record):
    """The copies and removals that make up one change to the lake."""

    copies: list[tuple[str, str]]
    """Source and target, in order. A source that has gone was copied by another job, which then tidied up."""
    removals: list[str] = []
    leftovers: list[str] = []
    """Paths that are of no use once the commit is finished."""


def stage(lake: Lake, content: bytes) -> str:
    """Writes a small file to the scratch folder, and returns the path from which a commit can copy it."""
    path = f"{SCRATCH}/staged-{uuid.uuid4().hex}"
    lake.write(path, content)
    return path


def record(lake: Lake, commit: Commit) -> str:
    """Writes the commit's record, and returns its path. From here on, the change counts as made."""
    for earlier_path, earlier in _pending(lake).items():
        finish(lake, earlier_path, earlier)
    path = f"{PENDING}/{time.time_ns():020}-{uuid.uuid4().hex[:8]}.json"
    lake.write(path, commit.encoded())
    return path


def finish(lake: Lake, path: str, commit: Commit) -> None:
    """Makes a recorded commit's copies and removals, and then removes its record, which is at `path`."""
    steps = [partial(lake.copy, source, target) for source, target in commit.copies]
    table_files = [removal for removal in commit.removals if removal.endswith(".parquet")]
    steps += [partial(lake.remove_files, table_files)] if table_files else []
    steps += [partial(lake.remove, removal) for removal in commit.removals if not removal.endswith(".parquet")]
    for step in steps:
        if not lake.exists(path):  # another job has finished it, and may have gone on to a later one
            return
        with suppress(FileNotFoundError):
            step()

    lake.remove_or_empty(path)
    staged_files = [source for source, _ in commit.copies if source.startswith(SCRATCH)]
    lake.tidy(*commit.leftovers, *staged_files)


def carry_out(lake: Lake, commit: Commit) -> None:
    """Records a commit, and finishes it."""
    path = record(lake, commit)
    finish(lake, path, commit)


def _pending(lake: Lake) -> dict[str, Commit]:
    """Returns the commits that are recorded and not finished, oldest first, by the path of their record."""
    pending = {}
    for file in storage.files(lake.url(PENDING)):
        if not file.size:
            continue
        path = f"{PENDING}/{storage.basename(file.url)}"
        commit = lake.read_record(path, Commit)
        if commit:
            pending[path] = commit
    return pending


def recover(lake: Lake) -> Lake:
    """Finishes the interrupted commits. If that fails, the lake that is returned reads as if they were finished."""
    pending = _pending(lake)
    try:
        for path, commit in pending.items():
            finish(lake, path, commit)
        return lake
    except (StorageError, OSError) as error:
        console.warn(f"an interrupted change cannot be finished, so other tools may see only a part of it. {error}")
    return Lake(lake.root, _redirects(lake, pending.values()))


def _redirects(lake: Lake, pending: Iterable[Commit]) -> dict[str, str | None]:
    """Maps each path that the commits change to where its new content is now, or to None if they remove it."""
    redirects: dict[str, str | None] = {}
    for commit in pending:
        for source, target in commit.copies:
            content_path = redirects.get(source) or source
            if lake.exists(content_path):
                redirects[target] = content_path
        for removal in commit.removals:
            for path in lake.files(removal):
                redirects[path] = None
    return redirects


def require_recovered(lake: Lake) -> None:
    """Refuses to change a lake that has an interrupted commit which could not be finished."""
    if lake.redirects:
        raise StorageError(f"{lake.root} takes no new work until its interrupted change is finished, as said above.")

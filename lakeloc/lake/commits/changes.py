"""The one way in which a dataset or a model changes: plan on its state, and commit on that same state or fail.

Each has a log. A change reads the last entry, N, and is made by creating entry N + 1, which only one job can do.
The entry holds the whole change, so whoever comes next can finish one whose job was killed.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic

from lakeloc.errors import Damaged, LakelocError
from lakeloc.lake.commits import catalogue, journal
from lakeloc.lake.commits.journal import Commit
from lakeloc.lake.commits.runs import Attempt
from lakeloc.lake.fingerprints import run_id
from lakeloc.lake.formats import Record
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.versions import DATASET, M, Version, Versions
from lakeloc.lake.root import Lake
from lakeloc.version import __version__


class ChangedMeanwhile(LakelocError):
    """Another job has changed a dataset or a model since this one planned its change."""


class LogEntry(Record):
    """One change: a new version, or a removal. Once that is finished, the entry is emptied of it."""

    run: str
    number: int | None = None
    manifest: str | None = None
    """The stored form of the version with that number."""
    removal: Commit | None = None


@dataclass(frozen=True)
class Change(Generic[M]):
    """A change that is being planned, with the state of the log that it is planned on."""

    versions: Versions[M]
    last_entry: int
    next_number: int

    @staticmethod
    def of(versions: Versions[M]) -> "Change[M]":
        """Finishes the last change if its job has not. Whatever is read after this, a later change is noticed."""
        journal.require_recovered(versions.lake)
        position, entry = _last_entry(versions)
        if entry:
            _finish(versions, _entry_path(versions, position), entry)
        return Change(versions, position, versions.last_used_number() + 1)

    def find_by_run(self, attempt: Attempt) -> Version[M] | None:
        """Returns the version that an earlier attempt made from the same inputs, unless this one is forced."""
        matching = (each for each in self.versions.newest_first() if run_id(each.manifest.fingerprint) == attempt.run)
        version = next(matching, None)
        if version is None:
            return None
        newest = self.versions.newest()
        if newest != version:
            attempt.warn(
                [f"{self.versions.name} alone means {newest}. Write {version}, or add --force to make it the newest."]
            )
        return version

    def add(self, manifest: M, *, may_follow: bool, may_renumber: bool) -> Version[M]:
        """Publishes a version, or adopts the one that another attempt at the same run has published.

        If another change has come first, the version `may_follow` it, and `may_renumber` if that took its number.
        """
        stored = manifest.with_root(self.versions.lake.root, ".").encoded().decode()
        change = self
        while True:
            number = change.next_number
            if change._append(LogEntry(run=manifest.run, number=number, manifest=stored)):
                return Version(self.versions.name, number, manifest)
            change = Change.of(self.versions)
            for version in self.versions.newest_first():
                if version.manifest.run == manifest.run:
                    return version
            if not may_follow or (change.next_number != number and not may_renumber):
                raise self._conflict()

    def remove(self, removal: Commit) -> None:
        """Carries out the removal of some versions."""
        if not self._append(LogEntry(run="rm", removal=removal)):
            raise self._conflict()

    def _append(self, entry: LogEntry) -> bool:
        """Creates and finishes the next entry of the log, and tells whether it was this job's to create."""
        path = _entry_path(self.versions, self.last_entry + 1)
        with catalogue.changing(self.versions):
            is_first = self.versions.lake.create(path, entry.encoded())
            if is_first:
                _finish(self.versions, path, entry)
            else:  # finish the winner's change, since the catalogue is about to lose its mark too
                Change.of(self.versions)
        return is_first

    def _conflict(self) -> ChangedMeanwhile:
        """Returns the error for a change that another job has overtaken."""
        subject = f"the {self.versions.kind} {self.versions.name}"
        cause = f"Another job has changed {subject} in the meantime, so this one changed nothing."
        return ChangedMeanwhile(f"{cause} Run the command again, to build on that change.")


@dataclass(frozen=True)
class DatasetChange(Change[DatasetManifest]):
    """A change to a dataset, whose versions build on each other."""

    base: Dataset[DatasetManifest] | None
    """The newest version, if there is any."""

    @classmethod
    def begin(cls, lake: Lake, name: str) -> "DatasetChange":
        """Reads a dataset's state."""
        change = Change.of(Versions(lake, DATASET, name))
        newest = change.versions.newest()
        base = Dataset(name, newest.number, newest.manifest, lake) if newest else None
        return cls(change.versions, change.last_entry, change.next_number, base)

    @contextmanager
    def reading_base(self) -> Iterator[None]:
        """Blames a missing file of the base on the other job, if one has changed the dataset in the meantime."""
        try:
            yield
        except (Damaged, FileNotFoundError):
            if self.versions.lake.read(_entry_path(self.versions, self.last_entry + 1)):
                raise self._conflict() from None
            raise

    def commit(
        self, manifest: DatasetManifest, attempt: Attempt, step: str, *, uses_base: bool = True
    ) -> Version[DatasetManifest]:
        """Publishes an attempt's version. `step` is the hash of the change without its base, by which a rerun finds it.

        A version that takes nothing from its base loses nothing by a removal, and so fails only on another new version.
        """
        facts = {
            "run": attempt.run,
            "fingerprint": attempt.fingerprint,
            "steps": [*manifest.steps, step],
            "created_at": datetime.now(UTC).isoformat(),
            "lakeloc_version": __version__,
        }
        return self.add(manifest.model_copy(update=facts), may_follow=not uses_base, may_renumber=False)


def unfinished_folders(versions: Versions[Any]) -> list[str]:
    """Lists the data folders of a version that is in the log, and whose job was killed before it wrote the manifest."""
    position, entry = _last_entry(versions)
    if not entry or not entry.manifest:
        return []
    return versions.kind.manifest.parse(entry.manifest, _entry_path(versions, position)).folders


def _entry_path(versions: Versions[Any], position: int) -> str:
    return f"{versions.path}/log/{position:08}.json"


def _last_entry(versions: Versions[Any]) -> tuple[int, LogEntry | None]:
    """Returns the position of the log's last entry, and that entry. An empty log ends at 0."""
    names = versions.lake.children(f"{versions.path}/log")
    positions = [int(name.removesuffix(".json")) for name in names if re.fullmatch(r"\d+\.json", name)]
    for position in sorted(positions, reverse=True):
        if entry := versions.lake.read_record(_entry_path(versions, position), LogEntry):
            return position, entry
    return 0, None


def _finish(versions: Versions[Any], path: str, entry: LogEntry) -> None:
    """Makes an entry's change. That may be done twice, and a version that has since been removed stays so."""
    lake = versions.lake
    if entry.number and entry.manifest:
        lake.create(versions.manifest_path(entry.number), entry.manifest.encode())
    elif entry.removal:
        journal.carry_out(lake, entry.removal)
    else:
        return
    lake.write(path, LogEntry(run=entry.run).encoded())

"""A summary of every dataset and model in one file, so that no command has to open them all.

The manifests stay the truth, and the catalogue can be made from them again. A job marks a name before it changes it,
and afterwards merges the files that it finds, with the name's new entry, into a file of its own. Two jobs at once
leave two files, which the next one merges. Readers look up for themselves any name that is marked or missing.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from lakeloc import storage
from lakeloc.errors import Damaged, StorageError, short_list
from lakeloc.lake.addresses import relative
from lakeloc.lake.formats import Fields, Record
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.versions import KINDS, Kind, Versions
from lakeloc.lake.root import STATE, Lake

FOLDER = f"{STATE}/catalogue"
MARKS = f"{FOLDER}/changing"
MOST_FILES_NAMED = 20
LOOKUPS_WORTH_SAVING = 5


class Entry(Fields):
    """One dataset or model: its newest version, and what any of its versions refers to."""

    n_changes: int
    """Versions made and versions removed. Of two entries for one name, the later has more."""
    number: int | None = None
    """The number of the newest version, or None once every version is removed."""
    family: str = ""
    created_at: str = ""
    about: str = ""
    """A dataset's size, or a model's scores once they are known."""
    origin: str = ""
    places: list[str] = []
    """The users' files that it was read from, or their folders if there are many."""
    made_of: list[str] = []
    ancestors: list[str] = []


class _Entries(Record):
    """The stored form of the catalogue."""

    entries: dict[str, Entry]
    """The entry of each dataset and model, by its path."""


def _look_up(versions: Versions[Any]) -> Entry:
    """Makes a name's entry from its manifests."""
    numbers = versions.numbers()
    existing = list(filter(None, map(versions.get, numbers)))
    n_changes = 2 * len(numbers) - len(existing)
    if not existing:
        return Entry(n_changes=n_changes)

    manifests = [version.manifest for version in existing]
    newest = manifests[-1]
    facts: dict[str, Any] = {"number": existing[-1].number, "family": newest.family, "created_at": newest.created_at}
    if not isinstance(newest, DatasetManifest):
        ancestors = sorted({run for manifest in manifests for run in manifest.ancestors})
        return Entry(n_changes=n_changes, origin=str(newest.dataset), ancestors=ancestors, **facts)

    places = {url for manifest in manifests for url in (*manifest.users_files(), *manifest.sources)}
    if len(places) > MOST_FILES_NAMED:
        places = set(map(storage.parent, places))
    return Entry(
        n_changes=n_changes,
        about=f"{newest.n_rows:,} {newest.family}, {len(newest.labels):,} labels",
        origin=relative(versions.lake, short_list(newest.sources, 1)),
        places=relative(versions.lake, sorted(places)),
        made_of=sorted({reference for manifest in manifests for reference in manifest.made_of}),
        **facts,
    )


@dataclass
class Catalogue:
    """The entries of a lake as they were read, with the files that they came from."""

    lake: Lake
    entries: dict[str, Entry]
    files: list[str]
    marked: set[str]
    n_lookups: int = 0

    @classmethod
    def stored(cls, lake: Lake) -> "Catalogue":
        """Reads and merges the catalogue's files. If another job merges them meanwhile, it reads that job's."""
        while True:
            listed = {f"{FOLDER}{file.url.rpartition(FOLDER)[2]}": file for file in storage.files(lake.url(FOLDER))}
            marked = {path.removeprefix(f"{MARKS}/") for path in listed if path.startswith(MARKS)}
            files = [path for path, file in listed.items() if file.size and not path.startswith(MARKS)]
            contents = list(map(lake.read, files))
            if all(contents):
                return cls(lake, _merged(contents), files, marked)

    def of_kind(self, kind: Kind[Any]) -> dict[str, Entry]:
        """Returns the true entry of each dataset, or of each model, that has a version, by its name."""
        everything = [Versions(self.lake, kind, name) for name in self.lake.children(f"{kind}s")]
        doubtful = [versions for versions in everything if versions.path in self.marked or not self._has(versions)]
        found = storage.call_concurrently(self.lake.root, *(partial(_look_up, versions) for versions in doubtful))
        for versions, entry in zip(doubtful, found, strict=True):
            self.n_lookups += entry.n_changes > 0 and not self._has(versions)
            self.entries[versions.path] = entry
        entries = {versions.name: self.entries[versions.path] for versions in everything}
        return {name: entry for name, entry in entries.items() if entry.number}

    def _has(self, versions: Versions[Any]) -> bool:
        """Whether a name has an entry. One with no change is of a first version in the making."""
        return versions.path in self.entries and self.entries[versions.path].n_changes > 0

    def note_scores(self, versions: Versions[Any], scores: str) -> None:
        """Keeps the scores of a model's newest version, which come later than the version does."""
        self.entries[versions.path] = self.entries[versions.path].model_copy(update={"about": scores})
        self.n_lookups += 1

    def save_if_worthwhile(self) -> None:
        """Stores what had to be looked up, if that was much and the lake may be written."""
        if self.n_lookups > LOOKUPS_WORTH_SAVING:
            with suppress(StorageError, OSError):
                self.save()

    def save(self) -> None:
        """Replaces the files that were read by one with these entries."""
        path = f"{FOLDER}/{uuid.uuid4().hex}.json"
        self.lake.write(path, _Entries(entries=self.entries).encoded())
        for merged in self.files:
            self.lake.remove_or_empty(merged)
        self.files = [path]


def _merged(contents: list[Any]) -> dict[str, Entry]:
    """Returns the latest entry of each name in some files. A damaged file's names are just looked up again."""
    entries: dict[str, Entry] = {}
    for content in contents:
        with suppress(Damaged):
            for path, entry in _Entries.parse(content, FOLDER).entries.items():
                entries[path] = max(entry, entries.get(path, entry), key=lambda each: (each.n_changes, each.about))
    return entries


def entries_of(lake: Lake, kind: Kind[Any]) -> dict[str, Entry]:
    """Returns the entry of each dataset, or of each model, by its name."""
    catalogue = Catalogue.stored(lake)
    entries = catalogue.of_kind(kind)
    catalogue.save_if_worthwhile()
    return entries


@contextmanager
def changing(versions: Versions[Any]) -> Iterator[None]:
    """Surrounds the making or the removal of a version. If that fails or is killed, the name stays marked."""
    lake = versions.lake
    mark = f"{MARKS}/{versions.path}"
    lake.write(mark, b"")
    yield
    with suppress(StorageError, OSError, Damaged):  # the change is made, and the mark keeps readers right
        catalogue = Catalogue.stored(lake)
        catalogue.entries[versions.path] = _look_up(versions)
        catalogue.save()
        lake.remove_files([mark])


def rebuild(lake: Lake, stale_marks: list[str]) -> None:
    """Enters every name that is missing or marked, and removes the marks that killed jobs have left."""
    catalogue = Catalogue.stored(lake)
    for kind in KINDS:
        catalogue.of_kind(kind)
    if catalogue.n_lookups or stale_marks or len(catalogue.files) > 1:
        catalogue.save()
        lake.remove_files(stale_marks)

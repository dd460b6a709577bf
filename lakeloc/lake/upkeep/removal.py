"""Taking versions out of the lake, with their data and their results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.commits import catalogue, journal
from lakeloc.lake.commits.changes import Change
from lakeloc.lake.commits.tables import published_files, read_footer
from lakeloc.lake.names import split_reference
from lakeloc.lake.records.cache import Cache
from lakeloc.lake.records.footers import Footer, WorkOwners
from lakeloc.lake.records.manifests import DatasetManifest, RemovedVersion
from lakeloc.lake.records.versions import DATASET, KINDS, MODEL, Kind, Version, Versions, all_versions, find
from lakeloc.lake.root import STATE, Lake

FRAMES = f"{STATE}/frames"
"""The data frames that were given as tables in Python."""


@dataclass(frozen=True)
class Removal:
    """The plan of a `lakeloc rm`."""

    change: Change[Any]
    """The dataset or model that loses versions, in the state that the removal was planned on."""
    versions: list[Version[Any]]
    paths: list[str]
    """The files and folders to remove."""
    left_in_place: list[str]
    """Lines for the user on what is related to those versions, and stays."""

    @property
    def out_of(self) -> Versions[Any]:
        return self.change.versions

    def carry_out(self, *, is_expiry: bool = False) -> None:
        """Removes the versions in one commit. Its markers come first, so no reader finds a version without its data.

        The nightly job brings back no item that a user has withdrawn. One whose version has only expired may return.
        """
        lake = self.out_of.lake
        lake.require_right_to_delete(self.paths)
        if lake.is_full():  # the commit needs room. If the command is killed now, it has to be run again
            for path in self.paths:
                lake.remove(path)

        copies = []
        for version in self.versions:
            marker = RemovedVersion(fingerprint="" if is_expiry else version.manifest.fingerprint)
            staged = journal.stage(lake, marker.encoded())
            copies.append((staged, self.out_of.manifest_path(version.number)))
        self.change.remove(journal.Commit(copies=copies, removals=self.paths))
        remove_orphaned_results(self.out_of)


def remove_orphaned_results(versions: Versions[Any]) -> None:
    """Removes the results of removed versions, which a job has published while `rm` was at work."""
    lake = versions.lake
    existing = {None, *(version.number for version in versions.newest_first())}
    paths = published_files(lake, versions.kind.name, versions.name)
    orphans = [path for path in paths if _version_in(read_footer(lake, path), versions.kind) not in existing]
    if orphans := orphans + _cached_tables(versions):
        journal.carry_out(lake, journal.Commit(copies=[], removals=orphans))


def plan_removal(lake: Lake, reference: str, kind_name: str | None) -> Removal:
    """Works out what goes with the version `NAME@vN`, or with every version of `NAME`. Nothing is changed yet."""
    name, number = split_reference(reference)
    versions = Versions(lake, _kind_of(lake, reference, kind_name), name)
    return plan_removal_of_versions(versions, {number} if number else None)


def plan_removal_of_versions(versions: Versions[Any], numbers: set[int] | None) -> Removal:
    """Works out what goes with the versions of these numbers, or with all."""
    lake = versions.lake
    kind = versions.kind
    name = versions.name
    change = Change.of(versions)
    removed = [version for version in versions.newest_first() if numbers is None or version.number in numbers]
    _require_not_shared(lake, kind, removed)

    removed_numbers = {version.number for version in removed}
    paths = published_files(lake, kind.name, name)
    if numbers:
        paths = [path for path in paths if _version_in(read_footer(lake, path), kind) in removed_numbers]

    left_in_place = _left_in_place(lake, removed)
    for folder, owner_version in _work_folders(lake, kind, name):
        if owner_version in removed_numbers:
            paths.append(folder)
        elif owner_version is None:
            left_in_place.append(f"{folder}, of a job that may be running; if it is not, `lakeloc clean` removes it")

    kept = [version for version in versions.newest_first() if version not in removed]
    paths += _data_paths_to_remove(removed, kept)
    paths += _cached_tables(versions)
    if kind is DATASET:
        paths += _frames_to_remove(versions, removed, is_whole=not kept)
    return Removal(change, removed, paths, left_in_place)


def _cached_tables(versions: Versions[Any]) -> list[str]:
    return versions.lake.files(Cache(versions.lake, versions.name).path) if versions.kind is DATASET else []


def _kind_of(lake: Lake, reference: str, kind_name: str | None) -> Kind[Any]:
    """Tells whether the reference is a dataset or a model. `kind_name` decides where the lake has both."""
    kinds = [kind for kind in KINDS if kind_name in (None, kind.name) and find(lake, kind, reference)]
    if not kinds:
        what = kind_name or "dataset or model"
        raise InputError(f"{lake.root} has no {what} {reference}. `lakeloc ls` lists what it has.")
    if len(kinds) > 1:
        raise InputError(f"{reference} is both a dataset and a model. Add --kind dataset or --kind model.")
    return kinds[0]


def _require_not_shared(lake: Lake, kind: Kind[Any], removed: list[Version[Any]]) -> None:
    """Refuses to remove a version of a dataset whose parts another dataset is made of."""
    references = {str(version) for version in removed}
    entries = catalogue.entries_of(lake, DATASET) if kind is DATASET else {}
    for name in (name for name, entry in entries.items() if references.intersection(entry.made_of)):
        for other in Versions(lake, DATASET, name).newest_first():
            if shared := references.intersection(other.manifest.made_of):
                cause = f"The dataset {other} holds the cells of {min(shared)}."
                raise InputError(f"{cause} First run `lakeloc rm {other}`.")


def _version_in(record: Footer | None, kind: Kind[Any]) -> int | None:
    """Returns the version of the dataset, or of the model, that a footer names."""
    return getattr(record, f"{kind}_version", None)


def _work_folders(lake: Lake, kind: Kind[Any], name: str) -> Iterator[tuple[str, int | None]]:
    """Yields each work folder of a dataset or model, with the version that it is for: None while that is being made."""
    for run in lake.children("work"):
        owners = lake.read_record(f"work/{run}/owners.json", WorkOwners)
        if owners and getattr(owners, kind.name) == name:
            yield f"work/{run}", owners.version_of(kind.name)


def _data_paths_to_remove(removed: list[Version[Any]], kept: list[Version[Any]]) -> list[str]:
    """Returns the parts and the data folders that only the removed versions use."""
    kept_folders = _folders(kept)
    # A folder that a later version shares may hold the parts of a sample that it has dropped.
    unused_parts = _part_paths(removed) - _part_paths(kept)
    in_kept_folders = [path for path in unused_parts if storage.parent(path) in kept_folders]
    return sorted(in_kept_folders) + sorted(_folders(removed) - kept_folders)


def _frames_to_remove(versions: Versions[Any], removed: list[Version[Any]], *, is_whole: bool) -> list[str]:
    """Returns the data frames that were given for the removed versions of a dataset, and for no other."""
    lake = versions.lake

    def frames_of(version: Version[Any]) -> set[str]:
        paths = (url.removeprefix(f"{lake.root}/") for url in version.manifest.users_files())
        return {path for path in paths if path.startswith(f"{FRAMES}/")}

    frames = set[str]().union(*map(frames_of, removed))
    if is_whole:
        frames.update(lake.files(f"{FRAMES}/{versions.name}"))
    references = set(map(str, removed))
    for other in all_versions(lake, DATASET) if frames else ():
        frames.difference_update(*(frames_of(kept) for kept in other.newest_first() if str(kept) not in references))
    return sorted(frames)


def _part_paths(versions: Iterable[Version[Any]]) -> set[str]:
    """Returns the paths of all the versions' parts. A model has none."""
    paths: set[str] = set()
    for version in versions:
        if isinstance(version.manifest, DatasetManifest):
            paths |= version.manifest.paths()
    return paths


def _folders(versions: Iterable[Version[Any]]) -> set[str]:
    return {folder for version in versions for folder in version.manifest.folders}


def _left_in_place(lake: Lake, removed: list[Version[Any]]) -> list[str]:
    """Returns a line for each thing that is related to the removed versions, and that `rm` does not touch."""
    sources: set[str] = set()
    for version in removed:
        if isinstance(version.manifest, DatasetManifest):
            sources.update(version.manifest.sources)
    lines = [f"source {source}" for source in sorted(sources)]

    removed_runs = {version.manifest.run for version in removed}
    entries = catalogue.entries_of(lake, MODEL)
    for name in (name for name, entry in entries.items() if removed_runs.intersection(entry.ancestors)):
        for model in Versions(lake, MODEL, name).newest_first():
            if removed_runs.intersection(model.manifest.ancestors) and model not in removed:
                lines.append(f"model {model}, which learned from it")
    return [*lines, "exported files and Delta tables", "the rows of the runs table, which hold no cell or image"]

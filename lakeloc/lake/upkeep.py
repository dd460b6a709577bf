"""Taking things out of the lake: versions that a user withdraws, and work that was abandoned."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lakeloc.contracts import InputError
from lakeloc.lake import commits, storage
from lakeloc.lake.names import split_reference
from lakeloc.lake.records import DatasetManifest, Footer, RemovedVersion, WorkOwners
from lakeloc.lake.root import SCRATCH, Lake
from lakeloc.lake.tables import published_files, read_footer
from lakeloc.lake.versions import DATASET, KINDS, MODEL, Version, Versions, all_versions, find

ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Removal:
    out_of: Versions[Any]
    versions: list[Version[Any]]
    paths: list[str]
    left: list[str]

    def carry_out(self) -> None:
        """One commit, whose markers come first: no reader ever finds a version without its data."""
        lake = self.out_of.lake
        commits.require_caught_up(lake)
        _require_deleting(lake, self.paths)
        markers = {each.number: RemovedVersion(fingerprint=each.manifest.fingerprint) for each in self.versions}
        copies = [(commits.stage(lake, each.encoded()), self.out_of.manifest_path(n)) for n, each in markers.items()]
        commits.carry_out(lake, commits.Commit(copies=copies, removals=self.paths))


def _require_deleting(lake: Lake, paths: list[str]) -> None:
    """S3 checks its policy for an absent key too, so a refusal can come while nothing has changed yet."""
    if storage.is_s3(lake.root):
        storage.s3().delete([lake.url(f"{path}.absent") for path in paths])


def plan_removal(lake: Lake, reference: str, wanted: str | None) -> Removal:
    name, number = split_reference(reference)
    kinds = [kind for kind in KINDS if wanted in (None, kind.name) and find(lake, kind, reference)]
    if not kinds:
        what = wanted or "dataset or model"
        raise InputError(f"{lake.root} has no {what} {reference}. `lakeloc ls` lists what it has.")
    if len(kinds) > 1:
        raise InputError(f"{reference} is both a dataset and a model. Add --kind dataset or --kind model.")
    kind, versions = kinds[0], Versions(lake, kinds[0], name)
    going = [version for version in versions.newest_first() if number in (None, version.number)]

    for other in (each for own in all_versions(lake, DATASET) for each in own.newest_first()):
        if kind is DATASET and (shared := set(map(str, going)).intersection(other.manifest.made_of)):
            raise InputError(f"The dataset {other} holds the cells of {min(shared)}. First run `lakeloc rm {other}`.")

    def goes(record: Footer | WorkOwners | None) -> bool:
        return getattr(record, f"{kind}_version", None) in {version.number for version in going}

    paths = [path for path in published_files(lake, kind.name, name) if not number or goes(read_footer(lake, path))]
    left = _left_behind(lake, going)
    for run in lake.children("work"):
        owners = lake.read_record(f"work/{run}/owners.json", WorkOwners)
        if owners and getattr(owners, kind.name) == name:
            if goes(owners):
                paths.append(f"work/{run}")
            elif getattr(owners, f"{kind}_version") is None:
                left.append(f"work/{run}, of a job that may be running; if it is not, `lakeloc clean` removes it")
    staying = [version for version in versions.newest_first() if version not in going]
    # A folder that a later version shares may hold the parts of a sample that it has dropped.
    shared = _folders(staying)
    paths += sorted(path for path in _parts(going) - _parts(staying) if storage.parent(path) in shared)
    return Removal(versions, going, paths + sorted(_folders(going) - shared), left)


def _parts(versions: Iterable[Version[Any]]) -> set[str]:
    return {path for version in versions for part in getattr(version.manifest, "parts", ()) for path in part.paths()}


def _folders(versions: Iterable[Version[Any]]) -> set[str]:
    return {folder for version in versions for folder in version.manifest.folders}


def _left_behind(lake: Lake, going: list[Version[Any]]) -> list[str]:
    datasets = [version.manifest for version in going if isinstance(version.manifest, DatasetManifest)]
    left = sorted({f"source {source}" for manifest in datasets for source in manifest.sources})
    gone = {version.manifest.run for version in going}
    for model in (model for versions in all_versions(lake, MODEL) for model in versions.newest_first()):
        if gone.intersection(model.manifest.ancestors) and model not in going:
            left.append(f"model {model}, which learned from it")
    return [*left, "exported files and Delta tables", "the rows of the runs table, which hold no cell or image"]


def abandoned(lake: Lake) -> list[str]:
    """Work folders, and data folders of no version, in which nothing has changed for a day."""

    commits.require_caught_up(lake)

    def is_stale(path: str) -> bool:
        changed = max((file.modified for file in storage.files(lake.url(path))), default=0)
        return time.time() - changed > ABANDONED_AFTER_SECONDS

    work = [f"work/{run}" for run in lake.children("work") if f"work/{run}" not in (SCRATCH, commits.PENDING)]
    stale = list(filter(is_stale, work + lake.files(SCRATCH) + lake.files(commits.PENDING)))
    # An ingest that has resumed builds on the folders of its earlier attempts, however old they are.
    busy = [lake.read_record(f"{path}/owners.json", WorkOwners) for path in work if path not in stale]
    for kind in KINDS:
        being_made = {getattr(each, kind.name) for each in busy if each and not getattr(each, f"{kind}_version")}
        for versions in all_versions(lake, kind):
            if versions.name not in being_made:
                folders = set(map(versions.data_folder, lake.children(f"{versions.path}/data")))
                stale += filter(is_stale, sorted(folders - _folders(versions.newest_first())))
    return stale

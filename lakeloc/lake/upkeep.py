"""Taking things out of the lake: versions that a user withdraws, and work that was abandoned."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.names import split_reference
from lakeloc.lake.records import DatasetManifest, Footer, WorkOwners
from lakeloc.lake.root import SCRATCH, Lake
from lakeloc.lake.tables import read_footer
from lakeloc.lake.versions import KINDS, MODEL, Version, Versions, all_versions, find

ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Removal:
    out_of: Versions[Any]
    versions: list[Version[Any]]
    paths: list[str]
    left: list[str]

    def carry_out(self) -> None:
        # The markers come last, so that an interrupted removal can be asked for again.
        for path in self.paths:
            self.out_of.lake.remove(path)
        for version in self.versions:
            self.out_of.mark_removed(version)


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

    def goes(record: Footer | WorkOwners | None) -> bool:
        return number is None or getattr(record, f"{kind}_version", None) == number

    published = lake.files("tables") + lake.files("history")
    paths = [path for path in published if f"/{kind}={name}/" in path and goes(read_footer(lake, path))]
    for run in lake.children("work"):
        owners = lake.read_record(f"work/{run}/owners.json", WorkOwners)
        if getattr(owners, kind.name, None) == name and goes(owners):
            paths.append(f"work/{run}")
    staying = (version for version in versions.newest_first() if version.number != number)
    paths += [f"{versions.path}/data"] if number is None else sorted(_folders(going) - _folders(staying))
    return Removal(versions, going, paths, _left_behind(lake, going))


def _folders(versions: Iterable[Version[Any]]) -> set[str]:
    return {folder for version in versions for folder in version.manifest.folders}


def _left_behind(lake: Lake, going: list[Version[Any]]) -> list[str]:
    datasets = [version.manifest for version in going if isinstance(version.manifest, DatasetManifest)]
    left = sorted({f"source {source}" for manifest in datasets for source in manifest.sources})
    gone = {version.manifest.run for version in going}
    for model in (model for versions in all_versions(lake, MODEL) for model in versions.newest_first()):
        if gone.intersection(model.manifest.ancestors) and model not in going:
            left.append(f"model {model}, which learned from it")
    return [*left, "the rows of the runs table, which hold no cell or image"]


def abandoned(lake: Lake) -> list[str]:
    """Work folders, and data folders of no version, in which nothing has changed for a day."""

    def is_stale(path: str) -> bool:
        changed = max((file.modified for file in storage.files(lake.url(path))), default=0)
        return time.time() - changed > ABANDONED_AFTER_SECONDS

    work = [f"work/{run}" for run in lake.children("work") if f"work/{run}" != SCRATCH]
    stale = list(filter(is_stale, work + lake.files(SCRATCH)))
    # An ingest that has resumed builds on the folders of its earlier attempts, however old they are.
    busy = [lake.read_record(f"{path}/owners.json", WorkOwners) for path in work if path not in stale]
    for kind in KINDS:
        being_made = {getattr(each, kind.name) for each in busy if each and not getattr(each, f"{kind}_version")}
        for versions in all_versions(lake, kind):
            if versions.name not in being_made:
                folders = set(map(versions.data_folder, lake.children(f"{versions.path}/data")))
                stale += filter(is_stale, sorted(folders - _folders(versions.newest_first())))
    return stale

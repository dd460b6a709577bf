"""Taking things out of the lake: versions that a user withdraws, and work that was abandoned."""

import time
from dataclasses import dataclass, field
from typing import Any

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.names import split_reference
from lakeloc.lake.root import SCRATCH, Lake
from lakeloc.lake.tables import read_facts
from lakeloc.lake.versions import KINDS, Kind, Shelf, Version, find, shelves

ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass
class Removal:
    shelf: Shelf
    versions: list[Version]
    paths: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)

    def carry_out(self) -> None:
        # The markers come last, so that an interrupted removal can be asked for again.
        for path in self.paths:
            self.shelf.lake.remove(path)
        for version in self.versions:
            self.shelf.withdraw(version)


def plan_removal(lake: Lake, reference: str, kind: Kind | None) -> Removal:
    name, number = split_reference(reference)
    kinds = [candidate for candidate in KINDS if kind in (None, candidate) and find(lake, candidate, reference)]
    if not kinds:
        raise InputError(
            f"{lake.root} has no {kind or 'dataset or model'} {reference}. `lakeloc ls` lists what it has."
        )
    if len(kinds) > 1:
        raise InputError(f"{reference} is both a dataset and a model. Add --kind dataset or --kind model.")
    shelf = Shelf(lake, kinds[0], name)
    removal = Removal(shelf, [version for version in shelf.newest_first() if number in (None, version.number)])

    def goes(stamps: dict[str, Any] | None) -> bool:
        return number is None or (stamps or {}).get(f"{shelf.kind}_version") == number

    for path in lake.files("tables") + lake.files("history"):
        if f"/{shelf.kind}={name}/" in path and goes(read_facts(lake, path)):
            removal.paths.append(path)
    for run in lake.children("work"):
        owners = lake.read_json(f"work/{run}/owners.json")
        if owners and owners[shelf.kind] == name and goes(owners):
            removal.paths.append(f"work/{run}")
    if number is None:
        removal.paths.append(f"{shelf.path}/data")
    else:
        others = [version for version in shelf.newest_first() if version.number != number]
        removal.paths += sorted(_folders(removal.versions) - _folders(others))
    removal.left = _left_behind(lake, removal.versions)
    return removal


def _folders(versions: list[Version]) -> set[str]:
    return {folder for version in versions for folder in version.manifest["folders"]}


def _left_behind(lake: Lake, versions: list[Version]) -> list[str]:
    left = sorted({f"source {source}" for version in versions for source in version.manifest.get("sources", [])})
    gone = {version.manifest["run"] for version in versions}
    for shelf in shelves(lake, "model"):
        for model in shelf.newest_first():
            if gone.intersection(model.manifest["ancestors"]) and model not in versions:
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
    busy = [lake.read_json(f"{path}/owners.json") or {} for path in work if path not in stale]
    for kind in KINDS:
        for shelf in shelves(lake, kind):
            if not any(owners.get(kind) == shelf.name and owners[f"{kind}_version"] is None for owners in busy):
                folders = set(map(shelf.data_folder, lake.children(f"{shelf.path}/data")))
                stale += filter(is_stale, sorted(folders - _folders(list(shelf.newest_first()))))
    return stale

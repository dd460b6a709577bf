"""Old versions and old results: which of them a lake can lose without anything that is current missing them."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.commits import journal
from lakeloc.lake.commits.tables import history_path, read_footer
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.registry import all_formats
from lakeloc.lake.records.schemas import COMPARISON_NAMES
from lakeloc.lake.records.versions import DATASET, KINDS, MODEL, Kind, Version, Versions, all_versions
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep.removal import plan_removal_of_versions

SECONDS_IN_A_DAY = 24 * 3600


@dataclass(frozen=True)
class Retention:
    """The rule of `clean`: it keeps the newest so many versions, and all that are younger than so many days."""

    n_versions: int
    days: float

    def __post_init__(self) -> None:
        if self.n_versions < 1 or not self.days >= 0:
            raise InputError("--keep-versions must be 1 or more, and --keep-days 0 or more.")

    def keeps(self, n_newer: int, created: float) -> bool:
        return n_newer < self.n_versions or time.time() - created < self.days * SECONDS_IN_A_DAY


@dataclass(frozen=True)
class _Result:
    """One run's file of a main table."""

    table: str
    dataset: str
    model: str
    footer: Footer
    created: float

    @property
    def versions(self) -> tuple[str, str]:
        """The dataset's version and the model's, as `NAME@vN`."""
        return f"{self.dataset}@v{self.footer.dataset_version}", f"{self.model}@v{self.footer.model_version}"


@dataclass(frozen=True)
class Expiry:
    """The plan of a `lakeloc clean` that was told what to keep."""

    lake: Lake
    versions: list[tuple[Versions[Any], list[Version[Any]]]]
    history: list[str]

    @classmethod
    def plan(cls, lake: Lake, retention: Retention) -> "Expiry":
        """Works out what goes. Nothing is changed yet."""
        stored = {}
        for kind in KINDS:
            stored[kind] = [(versions, list(versions.newest_first())) for versions in all_versions(lake, kind)]
        current = list(_results(lake, "tables"))
        kept = _kept_versions(stored, current, retention)

        expired = []
        for kind in (MODEL, DATASET):
            for versions, newest_first in stored[kind]:
                if old := [version for version in newest_first if str(version) not in kept[kind]]:
                    expired.append((versions, old))
        expired.sort(key=lambda pair: -max(len(getattr(old.manifest, "made_of", ())) for old in pair[1]))  # joins first

        trainings = {(str(model.manifest.dataset), name) for name, model in kept[MODEL].items()}
        return cls(lake, expired, _expired_history(lake, current, trainings, retention))

    def paths(self) -> list[str]:
        """Returns the manifest of each version that goes, and the files of the history."""
        manifests = [versions.manifest_path(version.number) for versions, old in self.versions for version in old]
        return manifests + self.history

    def carry_out(self) -> None:
        if self.history:
            self.lake.require_right_to_delete(self.history[:1])
            if self.lake.is_full():
                self.lake.remove_files(self.history)
            journal.carry_out(self.lake, journal.Commit(copies=[], removals=self.history))
        for versions, old in self.versions:
            plan_removal_of_versions(versions, {version.number for version in old}).carry_out(is_expiry=True)


def _timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _results(lake: Lake, area: str) -> Iterator[_Result]:
    """Yields each file of a main table in tables/ or in history/."""
    for table in [*(formats.predictions.name for formats in all_formats()), *COMPARISON_NAMES, "sweeps"]:
        for file in storage.files(lake.url(f"{area}/{table}")):
            path = file.url.removeprefix(f"{lake.root}/")
            if path.endswith(".parquet") and (footer := read_footer(lake, path)):
                dataset, model = (folder.partition("=")[2] for folder in path.split("/")[2:4])
                created = _timestamp(footer.created_at) if footer.created_at else file.modified
                yield _Result(table, dataset, model, footer, created)


def _kept_versions(
    stored: dict[Kind[Any], list[tuple[Versions[Any], list[Version[Any]]]]],
    current: list[_Result],
    retention: Retention,
) -> dict[Kind[Any], dict[str, Version[Any]]]:
    """Returns the versions that the rule keeps, those with a current result, and those that any of them needs."""
    kept: dict[Kind[Any], dict[str, Version[Any]]] = {DATASET: {}, MODEL: {}}
    everything: dict[Kind[Any], dict[str, Version[Any]]] = {DATASET: {}, MODEL: {}}
    for position, kind in enumerate(KINDS):
        with_results = {result.versions[position] for result in current}
        for _, newest_first in stored[kind]:
            for n_newer, version in enumerate(newest_first):
                everything[kind][str(version)] = version
                if str(version) in with_results or retention.keeps(n_newer, _timestamp(version.manifest.created_at)):
                    kept[kind][str(version)] = version

    # Both lists are whole: a model names its parent's ancestors too, and a join the parts of the joins in it.
    ancestors = {run for model in kept[MODEL].values() for run in model.manifest.ancestors}
    for kind in KINDS:
        kept[kind] |= {name: version for name, version in everything[kind].items() if version.manifest.run in ancestors}
    joined = {name for dataset in kept[DATASET].values() for name in dataset.manifest.made_of}
    kept[DATASET] |= {name: version for name, version in everything[DATASET].items() if name in joined}
    return kept


def _expired_history(
    lake: Lake, current: list[_Result], trainings: set[tuple[str, str]], retention: Retention
) -> list[str]:
    """Lists the files of the past runs that go. A model keeps its results on its own dataset, which are its scores."""
    current_runs = {run for result in current for run in (result.footer.run, result.footer.follows)}
    results_of_pair = defaultdict(list)
    for result in _results(lake, "history"):
        results_of_pair[result.table, result.dataset, result.model].append(result)

    paths = []
    for (table, dataset, model), results in results_of_pair.items():
        for n_newer, result in enumerate(sorted(results, key=lambda result: -result.created)):
            footer = result.footer
            is_needed = footer.run in current_runs or (result.versions in trainings and not footer.follows)
            if not is_needed and not retention.keeps(n_newer, result.created):
                paths += [history_path(name, dataset, model, footer.run) for name in (table, *footer.tables)]
    return paths

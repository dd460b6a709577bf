"""An experiment as the source of an ingest. Each dataset of the Census counts as a file, with its own genes."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from lakeloc import console
from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.formats.opening import open_matrix
from lakeloc.cells.formats.soma import JOIN_ID, SomaCells
from lakeloc.cells.ingest.census.experiment import Experiment
from lakeloc.cells.ingest.census.sampling import CELLS_IN_A_TILE
from lakeloc.cells.ingest.census.scanning import ObsScanner
from lakeloc.cells.ingest.census.selection import ChosenCells, Key, choose_cells
from lakeloc.cells.ingest.census.vocabulary import TISSUES_OF_A_PREGNANCY
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.store.records import STUDY, CensusOrigin
from lakeloc.errors import InputError
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.names import slug
from lakeloc.lake.root import Lake

BYTES_FETCHED_PER_VALUE = 1.6
BYTES_STORED_PER_VALUE = 1.7
"""Both as `benchmarks.speed.census` finds them."""
FEWEST_COLLECTIONS = 4


class SomaSource:
    """The cells that a job chooses from one experiment. They are looked for only once they are needed."""

    def __init__(self, lake: Lake, spec: IngestCells) -> None:
        self.spec = spec
        self.names = [lake.resolve(path) for path in spec.sources]
        if len(self.names) > 1 or spec.samples:
            raise InputError("A SOMA experiment is ingested on its own. Add the other sources with --append.")
        self.experiment = Experiment.at(lake, self.names[0], spec.census)
        if (spec.census_tissue or spec.cells_per_type) and not self.experiment.census:
            raise InputError(f"{self.names[0]} is no Census, so choose its cells with --where.")
        self.inputs = [self.experiment.as_input, *require_files(map(lake.resolve, spec.tables()))]
        self.labels = Counter[str]()

    def matrices(self) -> AbstractContextManager[list[MatrixFile]]:
        return nullcontext(list(self._items))

    def open(self, item: MatrixFile) -> AbstractContextManager[Expression]:
        return open_matrix(item)

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        """Returns lines on the chosen cells, the count of each label, and no warning. Only the metadata is read."""
        items = self._items
        n_cells = sum(item.n_cells for item in items)
        if not self.experiment.census:
            return [f"{self.experiment.name}: {n_cells:,} cells"], dict(self.labels.most_common()), []

        n_datasets = len({item.dataset_row for item in items})
        stored = BYTES_STORED_PER_VALUE * sum(item.n_cells * (item.values_per_cell or 0) for item in items)
        mean_values = stored / BYTES_STORED_PER_VALUE / n_cells
        fetched = BYTES_FETCHED_PER_VALUE * mean_values * CELLS_IN_A_TILE * _count_tiles(items)
        lines = [f"{item.name}: {item.n_cells:,} cells; {item.credit}" for item in items]
        lines.append(f"{n_cells:,} cells of {len(self.labels):,} types in {n_datasets:,} datasets")
        lines.append(f"About {_size(fetched)} would be read, and {_size(stored)} stored")
        return lines, dict(self.labels.most_common()), []

    @cached_property
    def _items(self) -> list[SomaCells]:
        """Scans the metadata, and returns the chosen cells of each dataset, or of each of its assays."""
        spec = self.spec
        experiment = self.experiment
        console.say(f"Choosing cells of {experiment.name}")
        with experiment.store.open() as opened, experiment.store.translating_errors():
            scanner = ObsScanner(opened.obs, experiment.name, spec.where)
            tissue = scanner.require_tissue(spec.census_tissue) if spec.census_tissue else None
            if spec.cells_per_type:
                scanner.require_by_default("disease", "normal")
                scanner.require_by_default("tissue_type", "tissue")  # and no organoid
                if TISSUES_OF_A_PREGNANCY.isdisjoint([tissue, spec.census_tissue]):
                    scanner.leave_out_the_unborn()
            chosen = choose_cells(scanner, is_census=bool(experiment.census), cells_per_type=spec.cells_per_type)

        if not chosen:
            subject = "labelled cell" if spec.cells_per_type else "cell"
            cause = f"No {subject} of {experiment.name} meets {scanner}."
            raise InputError(" ".join([cause, *scanner.warnings, "Correct --where."]))
        console.warn(*scanner.warnings)
        for cells in chosen.values():
            self.labels.update(cells.labels)

        shared: dict[str, Any] = {"store": experiment.store, "met_conditions": tuple(scanner.met)}
        if experiment.release:
            origin = CensusOrigin(release=experiment.release, tissue=tissue, is_sample=bool(spec.cells_per_type))
            return self._items_of_census(chosen, shared | {"census": origin})
        runs = np.concatenate(chosen[()].runs)
        return [SomaCells(experiment.name, experiment.name, one_of_many=spec.append, runs=runs, **shared)]

    def _items_of_census(self, chosen: dict[Key, ChosenCells], shared: dict[str, Any]) -> list[SomaCells]:
        datasets = self.experiment.datasets()
        n_assays = Counter(dataset_id for dataset_id, *_ in chosen)
        # One collection's datasets share donors and a laboratory, and so are one study, if that leaves enough studies.
        n_collections = len({datasets[dataset_id].get("collection_id") for dataset_id in n_assays})
        study_column = "collection_id" if n_collections >= FEWEST_COLLECTIONS else "dataset_id"

        items = []
        for (dataset_id, *assay), cells in chosen.items():
            dataset = datasets[dataset_id]
            short_name = dataset_id if n_assays[dataset_id] == 1 else f"{dataset_id}_{slug(assay[0])}"
            name = f"{self.experiment.name}/{short_name}"
            columns = {column: dataset.get(column) for column in ("collection_name", "dataset_title")}
            runs = np.concatenate(cells.runs)
            item = SomaCells(
                name=name,
                url=name,
                sample=short_name,
                columns=columns | {STUDY: dataset[study_column]},
                credit=_credit(dataset),
                runs=runs,
                dataset_row=dataset[JOIN_ID],
                values_per_cell=max(1, cells.n_values / np.diff(runs).sum()),
                **shared,
            )
            items.append(item)
        return items


def _credit(dataset: dict[str, Any]) -> str:
    """Returns the sentence that credits a row of the Census's table of datasets."""
    title = dataset.get("dataset_title") or dataset["dataset_id"]
    doi = dataset.get("collection_doi")
    publication = [dataset.get("collection_name"), dataset.get("collection_doi_label"), doi and f"doi:{doi}"]
    return ", ".join(filter(None, [title, *publication])) + f" (CELLxGENE dataset {dataset['dataset_id']})"


def _count_tiles(items: list[SomaCells]) -> int:
    """Counts the tiles that the items' cells lie in. Two items that share a tile both fetch it."""
    n_tiles = 0
    for item in items:
        first = item.runs[:, 0] // CELLS_IN_A_TILE
        last = (item.runs[:, 1] - 1) // CELLS_IN_A_TILE
        n_tiles += np.sum(last - first + 1) - np.sum(first[1:] == last[:-1])
    return int(n_tiles)


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"

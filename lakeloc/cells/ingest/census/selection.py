"""The chosen cells of an experiment, by dataset and assay: all that meet the conditions, or a balanced sample."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lakeloc.cells.formats.soma import JOIN_ID
from lakeloc.cells.ingest.census.scanning import ObsScanner
from lakeloc.cells.taxonomy import ontology

TERM = "cell_type_ontology_term_id"
FILE_COLUMNS = ["dataset_id", "assay"]
"""Assays are kept apart, since a cell's reads are a hundred times another's UMIs, and quality is judged by depth."""
STRATUM_COLUMNS = ["dataset_id", TERM, "assay", "donor_id"]
Key = tuple[str, ...]


@dataclass
class ChosenCells:
    """The cells of one dataset and assay. Runs of consecutive ids take a few bytes, however long they are."""

    runs: list[np.ndarray] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    n_values: int = 0

    def add(self, cells: pd.DataFrame) -> None:
        join_ids = cells[JOIN_ID].to_numpy()
        gaps = np.flatnonzero(np.diff(join_ids) > 1)
        self.runs.append(np.column_stack([join_ids[np.r_[0, gaps + 1]], join_ids[np.r_[gaps, -1]] + 1]))
        if "nnz" in cells:
            self.n_values += int(cells["nnz"].sum())
        if "cell_type" in cells:
            counts = cells["cell_type"].value_counts()
            self.labels.update(counts[counts > 0].to_dict())


def choose_cells(scanner: ObsScanner, *, is_census: bool, cells_per_type: int | None) -> dict[Key, ChosenCells]:
    """Returns the chosen cells by dataset and assay. Outside the Census, they all have the empty key."""
    file_columns = FILE_COLUMNS if is_census else []
    columns = [*file_columns, *(name for name in ("nnz", "cell_type") if name in scanner.columns)]
    if cells_per_type:
        windows = _balanced_sample(scanner, columns, cells_per_type)
    else:
        windows = (table.to_pandas() for table in scanner.windows(columns))

    chosen: dict[Key, ChosenCells] = defaultdict(ChosenCells)
    for cells in windows:
        for key, rows in _rows_by_key(cells, file_columns):
            chosen[key].add(cells.iloc[rows])
    return chosen


def _rows_by_key(cells: pd.DataFrame, columns: Sequence[str]) -> Iterable[tuple[Key, np.ndarray]]:
    """Returns the positions of the rows with each combination of values, in the order of their first rows."""
    if cells.empty:
        return []
    if not columns:
        return [((), np.arange(len(cells)))]
    groups = cells.groupby(list(columns), observed=True).indices
    return sorted(groups.items(), key=lambda group: group[1][0])


def _balanced_sample(scanner: ObsScanner, columns: list[str], cells_per_type: int) -> Iterator[pd.DataFrame]:
    """Yields up to so many cells of each type in each dataset. One pass counts them, and another takes every nth."""
    sizes = Counter[Key]()
    for table in scanner.windows(STRATUM_COLUMNS):
        sizes.update({key: len(rows) for key, rows in _rows_by_key(table.to_pandas(), STRATUM_COLUMNS)})
    quotas = _quotas(sizes, cells_per_type)

    n_seen = Counter[Key]()
    for table in scanner.windows([*STRATUM_COLUMNS, *columns]):
        cells = table.to_pandas()
        is_taken = np.zeros(len(cells), bool)
        for key, rows in _rows_by_key(cells, STRATUM_COLUMNS):
            n_taken = (n_seen[key] + np.arange(len(rows) + 1)) * quotas[key] // sizes[key]
            is_taken[rows] = np.diff(n_taken) > 0
            n_seen[key] += len(rows)
        yield cells[is_taken]


def _quotas(sizes: Counter[Key], cells_per_type: int) -> Counter[Key]:
    """Shares a type's cells in a dataset evenly among its donors and assays. A label that is no type gets none."""
    strata_of_type = defaultdict(list)
    for key in sorted(sizes, key=lambda key: (sizes[key], key)):
        dataset, term, *_ = key
        if term.startswith("CL:") and term not in ontology.UNINFORMATIVE | ontology.ANY_CELL:
            strata_of_type[dataset, term].append(key)

    quotas = Counter[Key]()
    for smallest_first in strata_of_type.values():
        n_left = cells_per_type
        for position, key in enumerate(smallest_first):
            quotas[key] = min(sizes[key], n_left // (len(smallest_first) - position))
            n_left -= quotas[key]
    return quotas

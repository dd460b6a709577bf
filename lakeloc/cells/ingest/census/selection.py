"""The chosen cells of an experiment, by dataset: all that meet the conditions, or a balanced sample."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.formats.soma import JOIN_ID
from lakeloc.cells.ingest.census.sampling import CELLS_IN_A_TILE, choose_tiles, share_evenly
from lakeloc.cells.ingest.census.scanning import ObsScanner
from lakeloc.cells.taxonomy import ontology

TERM = "cell_type_ontology_term_id"
FILE_COLUMNS = ["dataset_id", "assay"]
"""Assays are kept apart, since a cell's reads are a hundred times another's UMIs, and quality is judged by depth.
A sample's is not judged, so there the assays stay together, and each tile is read once."""
STRATUM_COLUMNS = ["dataset_id", TERM, "assay", "donor_id"]
Key = tuple[str, ...]
TileCounts = dict[Key, list[tuple[np.ndarray, np.ndarray]]]
"""For each stratum and window, the tiles that hold its cells, and how many each does."""


@dataclass
class ChosenCells:
    """The cells of a dataset, or of one of its assays. A run of consecutive ids takes a few bytes, however long."""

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
    """Returns the chosen cells by dataset, and perhaps by assay. Outside the Census, they all have the empty key."""
    file_columns = FILE_COLUMNS if is_census else []
    if cells_per_type:
        file_columns = ["dataset_id"]
    columns = [*file_columns, *(name for name in ("nnz", "cell_type") if name in scanner.columns)]
    if cells_per_type:
        windows = _balanced_sample(scanner, columns, cells_per_type)
    else:
        windows = (table.to_pandas() for table in scanner.windows(columns, "Choosing cells"))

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
    keys = ((key,) for key in groups) if len(columns) == 1 else groups
    return sorted(zip(keys, groups.values(), strict=True), key=lambda group: group[1][0])


class _Draw(NamedTuple):
    """How one stratum is sampled: from which tiles, how many cells it has in those, and how many it gives."""

    tiles: np.ndarray
    size: int
    quota: int


def _balanced_sample(scanner: ObsScanner, columns: list[str], cells_per_type: int) -> Iterator[pd.DataFrame]:
    """Yields up to so many cells of each type in each dataset. One pass counts them, and another takes every nth."""
    draws: dict[Key, _Draw] = {}
    for of_dataset in _count_by_tile(scanner).values():
        draws |= _plan_draws(of_dataset, cells_per_type)

    n_seen = Counter[Key]()
    for table in scanner.windows([*STRATUM_COLUMNS, *columns], "Choosing cells"):
        cells = table.to_pandas()
        tiles = cells[JOIN_ID].to_numpy() // CELLS_IN_A_TILE
        is_taken = np.zeros(len(cells), bool)
        for key, all_rows in _rows_by_key(cells, STRATUM_COLUMNS):
            if draw := draws.get(key):
                rows = all_rows[np.isin(tiles[all_rows], draw.tiles)]
                n_taken = (n_seen[key] + np.arange(len(rows) + 1)) * draw.quota // draw.size
                is_taken[rows] = np.diff(n_taken) > 0
                n_seen[key] += len(rows)
        yield cells[is_taken]


def _count_by_tile(scanner: ObsScanner) -> dict[str, TileCounts]:
    """Returns each dataset's counts. A label that is no type is left out."""
    not_types = ontology.UNINFORMATIVE | ontology.ANY_CELL
    counts: dict[str, TileCounts] = defaultdict(lambda: defaultdict(list))
    for table in scanner.windows(STRATUM_COLUMNS, "Counting cells"):
        tiles = table[JOIN_ID].to_numpy() // CELLS_IN_A_TILE
        for key, rows in _rows_by_key(table.to_pandas(), STRATUM_COLUMNS):
            dataset, term, *_ = key
            if term.startswith("CL:") and term not in not_types:
                counts[dataset][key].append(np.unique_counts(tiles[rows]))
    return counts


def _plan_draws(of_dataset: TileCounts, cells_per_type: int) -> dict[Key, _Draw]:
    """Chooses a dataset's tiles, and shares each type's cells in them evenly among its donors and assays."""
    keys = sorted(of_dataset)
    entries = [np.stack([*each, np.full_like(each[0], n)]) for n, key in enumerate(keys) for each in of_dataset[key]]
    tiles, n_cells, strata = np.hstack(entries)
    tiles, tile_rows = np.unique_inverse(tiles)
    counts = sparse.csr_matrix((n_cells, (tile_rows, strata)))
    types = np.unique_inverse([term for _, term, *_ in keys]).inverse_indices

    chosen = choose_tiles(counts, types, cells_per_type)
    sizes = counts[chosen].sum(0).A1
    quotas = share_evenly(sizes, types, cells_per_type)
    tiles = tiles[chosen]
    return {key: _Draw(tiles, size, quota) for key, size, quota in zip(keys, sizes, quotas, strict=True) if quota}

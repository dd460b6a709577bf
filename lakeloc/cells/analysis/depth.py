"""How deeply the samples of a comparison were sequenced, and how far each must be thinned to match the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from lakeloc.cells.analysis.counting import TypeCounter, group_keys
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.cells.taxonomy.lineages import broad_type
from lakeloc.engine.executor import cpu_count
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import Dataset, PartRows, rows_by_part
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import RESULT
from lakeloc.threads import map_in_threads

SHARE_OF_THE_TYPICAL = 0.5
"""A sample with under this share of the shallowest condition's depth does not pull all the others down to its own."""
ROUNDS = 12
ROUNDING = 0.05
SHARE_OF_WHOLE_NUMBERS = 0.98
LARGEST_EXACT_COUNT = 20
"""Up to here, a count comes back from a logarithm that was rounded."""


def read_counts(lake: Lake, chosen: PartRows[CellPart]) -> sparse.csr_matrix:
    """Reads some cells' counts. In a cell that was scaled, the smallest value is taken for one count."""
    n_genes = chosen.part.n_genes
    counts = store.read_onto(lake, chosen.part, chosen.rows, np.arange(n_genes), n_genes).astype(np.float32)
    counts.eliminate_zeros()
    if not (counts.data % 1).any():
        return counts

    lengths = np.diff(counts.indptr)
    smallest = np.minimum.reduceat(counts.data, counts.indptr[:-1][lengths > 0])
    values = counts.data / np.repeat(smallest, lengths[lengths > 0])
    counts.data = values.round()
    is_whole = np.abs(values - counts.data) < ROUNDING
    if is_whole[values < LARGEST_EXACT_COUNT].mean() < SHARE_OF_WHOLE_NUMBERS:
        raise InputError(f"{chosen.part.source} holds no counts. Ingest the raw counts; --layer names their matrix.")
    return counts


@dataclass(frozen=True)
class Thinning:
    """What brings the samples to one depth."""

    rates: np.ndarray
    """The share of its counts that each sample keeps."""
    depth: float
    """The counts of a typical cell afterwards."""
    fewest_counts: float
    fewest_genes: int
    """No cell of the study has fewer. If that is a filter's doing, a shallow sample has lost its smallest cells."""


@dataclass(frozen=True)
class ComparedCells:
    """The cells of a comparison's samples, whatever their labels."""

    dataset: Dataset[CellManifest]
    sample_of_row: np.ndarray
    """For each row of the dataset, its sample's position among the compared ones, or -1 if it does not count."""
    rows: np.ndarray
    """The good cells, which alone tell the depth."""
    lineages: np.ndarray
    """A number for the broad type of each cell's best guess."""
    conditions: np.ndarray
    """Of each sample."""

    @classmethod
    def of(cls, counter: TypeCounter, samples: pd.DataFrame, by: str, where: Sequence[str]) -> "ComparedCells":
        """Finds the cells of the samples. Conditions on the result are passed over, since depth decides those too."""
        predictions = counter.predictions
        on_metadata = [text for text in where if not predictions.conditions([text])[0].column.startswith(RESULT)]
        keys = pd.MultiIndex.from_frame(samples)
        sample_of_row = np.full(predictions.dataset.manifest.n_rows, -1, np.int32)
        counted_column = "best_guess" if counter.keeps_bad_cells(where) else "final_type"
        good = []
        for batch in predictions.selected(["row", SAMPLE, "obs", "best_guess", "cell_type", "final_type"], on_metadata):
            own_keys = pd.MultiIndex.from_arrays([key.to_pandas() for key in group_keys(batch, list(samples))])
            positions = np.where(batch[counted_column].is_valid(), keys.get_indexer(own_keys), -1)
            sample_of_row[batch["row"].to_numpy()] = positions
            is_good = pc.and_(batch["cell_type"].is_valid(), pa.array(positions >= 0))
            good.append(batch.select(["row", "best_guess"]).filter(is_good))

        cells = pa.concat_tables(good).sort_by("row").to_pandas(strings_to_categorical=True)
        lineages, _ = pd.factorize(cells["best_guess"].map(lambda name: broad_type(name, counter.terms.get(name))))
        return cls(predictions.dataset, sample_of_row, cells["row"].to_numpy(), lineages, samples[by].to_numpy())

    def _measure(self, of_part: Callable[[PartRows[CellPart]], np.ndarray]) -> np.ndarray:
        """Returns a number for each cell, from a function that gives those of one part."""
        parts = rows_by_part(self.dataset.manifest.parts, self.dataset.codes(self.rows))
        return np.concatenate(list(map_in_threads(of_part, parts, cpu_count())))

    @cached_property
    def n_genes(self) -> np.ndarray:
        """The number of genes in each cell."""
        return self._measure(lambda chosen: store.genes_per_cell(self.dataset.lake, chosen.part)[chosen.rows])

    def _typical(self, values: np.ndarray, is_kept: np.ndarray | slice = slice(None)) -> pd.Series:
        """Returns each sample's geometric mean, within lineages: a sample with larger types of cell is no deeper."""
        logs = pd.Series(np.log(values[is_kept]))
        within_lineages = logs - logs.groupby(self.lineages[is_kept]).transform("mean") + logs.mean()
        means = within_lineages.groupby(self.sample_of_row[self.rows][is_kept]).mean()
        return np.exp(means.reindex(range(len(self.conditions))))

    def genes_by_condition(self) -> pd.Series:
        """Returns the number of genes in a typical cell of each condition, the fewest first."""
        return np.exp(np.log(self._typical(self.n_genes)).groupby(self.conditions).mean()).sort_values()

    def thinning(self) -> Thinning:
        """Finds the rates that bring each sample to the depth of the shallowest."""
        totals = self._measure(lambda chosen: read_counts(self.dataset.lake, chosen).sum(1).A1)
        depths = self._typical(totals)
        common = max(depths.min(), SHARE_OF_THE_TYPICAL * depths.groupby(self.conditions).median().min())

        # Cells that fall under the filter no longer count towards a depth, so a round comes only part of the way.
        rates = np.ones(len(depths))
        for _ in range(ROUNDS):
            thinned = totals * rates[self.sample_of_row[self.rows]]
            depths = self._typical(thinned, thinned >= totals.min())
            rates = np.minimum(1, rates * (common / depths).fillna(1).to_numpy())
        return Thinning(rates, common, totals.min(), self.n_genes.min())

"""Each type's mean expression: the source of its marker genes, and its memory when a model is fine-tuned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import MEASURED, cell_columns, measured_genes, sparse_columns, sparse_matrix
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.store.records import CellPart
from lakeloc.cells.training.drawing import draw_cells
from lakeloc.lake.records.datasets import PartRows

PROFILES = "profiles"
VARIANCE_FLOOR = 0.05
BURST_FLOOR = 0.03
SIMULATED_CELLS_PER_TYPE = 100


def coverages(samples: Mapping[str, pa.Table]) -> dict[str, float]:
    """Estimates the part of a cell that each list of genes sees, against the longest list on the genes of both.

    Without it, every gene of a small panel would seem high in the types that only that panel has.
    """
    measured = {key: measured_genes(block) for key, block in samples.items()}
    longest = max(measured, key=lambda key: measured[key].sum())
    mean_shares = {}
    for key, block in samples.items():
        values = sparse_matrix(block)
        mean_shares[key] = values.T @ (1 / np.maximum(values.sum(1).A1, 1e-12)) / values.shape[0]

    coverage_of_list = {}
    for key in samples:
        in_longest = mean_shares[longest][measured[key]].sum()
        in_itself = mean_shares[key][measured[longest]].sum()
        coverage_of_list[key] = float(np.clip(in_longest / in_itself, 0.01, 1)) if in_longest and in_itself else 1
    return coverage_of_list


def sums_by_type(block: pa.Table, n_types: int, coverage: float = 1) -> pa.Table:
    """Adds up a block of labelled cells, into a row for each type."""
    values = sparse_matrix(block).copy()
    values.sum_duplicates()
    labels = block["label"].to_numpy()
    n_cells = len(labels)
    members = sparse.csr_matrix((np.ones(n_cells, np.float32), (labels, np.arange(n_cells))), (n_types, n_cells))

    totals = np.asarray(values.sum(1)).ravel() / coverage
    share = values.data / np.repeat(totals, np.diff(values.indptr))
    log = np.log1p(1e4 * share)
    has_values = totals > 0
    depth = np.zeros(n_cells)
    depth[has_values] = totals[has_values] / np.minimum.reduceat(values.data, values.indptr[:-1][has_values])

    sums = {"n_cells": np.bincount(labels, minlength=n_types), "depth": members @ depth}
    for name, data in (("share", share), ("log", log), ("log_squared", log**2)):
        sums |= sparse_columns(name, members @ sparse.csr_matrix((data, values.indices, values.indptr), values.shape))
    return pa.table(sums | {MEASURED: block[MEASURED].take([0] * n_types)})


def read_sums(
    read: Callable[[Any], pa.Table], n_types: int, coverage_of_list: dict[str, float], chosen: PartRows[CellPart]
) -> pa.Table:
    """Reads some rows, and returns their sums for each type. Tasks run this, so its module must not load torch."""
    return sums_by_type(read(chosen), n_types, coverage_of_list.get(chosen.part.gene_list, 1))


def round_robin_genes(scores: np.ndarray) -> np.ndarray:
    """Ranks the genes: every row's best, then every row's second best, and so on, so that rare types get a share."""
    in_turn = np.argsort(-scores, axis=1, kind="stable").T.ravel()
    first_places = np.unique(in_turn, return_index=True)[1]
    return in_turn[np.sort(first_places)]


def profile_table(genes: Genes, expected: np.ndarray) -> pa.Table:
    """Turns types × genes of expected counts into the table that a model stores: a row for each expressed gene."""
    expressed = np.flatnonzero(expected.any(0))
    counts = pa.FixedSizeListArray.from_arrays(expected[:, expressed].T.astype(np.float32).ravel(), len(expected))
    kept = genes.take(expressed)
    return pa.table({"symbol": kept.symbols, "alias": kept.aliases, "counts": counts})


class Profiles:
    """Each type's means over the cells in which a gene was measured, so that unmeasured is not taken for zero."""

    def __init__(self, n_types: int, n_genes: int) -> None:
        self.n_cells = np.zeros(n_types)
        self.depth = np.zeros(n_types)
        self.n_measured, self.share, self.log, self.log_squared = np.zeros((4, n_types, n_genes), np.float32)

    def add(self, sums: pa.Table) -> None:
        """Adds what `sums_by_type` made of one block."""
        self.n_cells += sums["n_cells"].to_numpy()
        self.depth += sums["depth"].to_numpy()
        self.n_measured += np.outer(sums["n_cells"], measured_genes(sums))
        self.share += sparse_matrix(sums, "share").toarray()
        self.log += sparse_matrix(sums, "log").toarray()
        self.log_squared += sparse_matrix(sums, "log_squared").toarray()

    def mean_share(self) -> np.ndarray:
        return self.share / np.maximum(self.n_measured, 1)

    def filled_share(self) -> np.ndarray:
        """Returns each type's mean share of each gene. An unmeasured one gets the median over the types."""
        shares = np.ma.masked_array(self.mean_share(), self.n_measured == 0)
        return np.where(shares.mask, np.ma.median(shares, 0).filled(0), shares.data).astype(np.float32)

    def marker_scores(self) -> np.ndarray:
        """Returns how far each gene stands above its mean in the other types, in pooled standard deviations."""
        is_measured = self.n_measured > 0
        mean = self.log / np.maximum(self.n_measured, 1)
        squares = self.log_squared / np.maximum(self.n_measured, 1)
        n_others = is_measured.sum(0) - is_measured
        others_mean = (mean.sum(0) - mean) / np.maximum(n_others, 1)
        others_squares = (squares.sum(0) - squares) / np.maximum(n_others, 1)
        spread = np.sqrt(np.maximum(squares - mean**2 + others_squares - others_mean**2, 0) + VARIANCE_FLOOR)
        return np.where(is_measured & (n_others > 0), (mean - others_mean) / spread, 0)

    def markers(self, most: int, types: np.ndarray | None = None) -> np.ndarray:
        """Returns the positions of the best markers of these types, or of all, taken from each type in turn."""
        scores = self.marker_scores()
        genes = round_robin_genes(scores if types is None else scores[types])
        return genes[self.share.sum(0)[genes] > 0][:most]

    def sentinels(self) -> np.ndarray:
        """Ranks the genes by how bursty they are. Stray transcripts of a type that the reference lacks rank high."""
        n_cells = np.maximum(self.n_measured.sum(0), 1)
        mean = self.log.sum(0) / n_cells
        squares = self.log_squared.sum(0) / n_cells
        return np.argsort(-(squares - mean**2) / (mean + BURST_FLOOR), kind="stable")

    def expected_counts(self) -> np.ndarray:
        """Returns types × genes: the counts of a cell of each type's mean depth."""
        return self.mean_share() * (self.depth / np.maximum(self.n_cells, 1))[:, None]


@dataclass(frozen=True)
class SimulatedCells:
    """Cells drawn around a model's stored profiles. Fine-tuning rehearses the old types on them."""

    cells: Cells
    types: np.ndarray
    genes: Genes
    expected: np.ndarray
    """Types × genes: the profiles."""

    @classmethod
    def of(cls, profiles: pa.Table, seed: int) -> "SimulatedCells":
        """Draws cells of each type from a model's table of profiles."""
        rng = np.random.default_rng(seed)
        expected = profiles["counts"].combine_chunks().flatten().to_numpy().reshape(profiles.num_rows, -1).T
        blocks = [draw_cells(counts, SIMULATED_CELLS_PER_TYPE, rng) for counts in expected]
        genes = Genes(profiles["symbol"].to_pylist(), profiles["alias"].to_pylist())
        types = np.repeat(np.arange(len(expected)), SIMULATED_CELLS_PER_TYPE)
        return cls(Cells(sparse.vstack(blocks, "csr"), None), types, genes, expected)

    def onto(self, genes: Genes) -> pa.Table:
        """Returns the cells as a labelled block on other genes."""
        columns = cell_columns(self.cells, self.genes.positions_in(genes), len(genes))
        return pa.table(columns | {"label": self.types})

    def shares_on(self, genes: Genes) -> np.ndarray:
        """Returns each type's share of each of some other genes."""
        shares = self.expected / np.maximum(self.expected.sum(1, keepdims=True), 1e-12)
        return Cells(sparse.csr_matrix(shares), None).onto(self.genes.positions_in(genes), len(genes)).toarray()

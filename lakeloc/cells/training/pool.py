"""Labelled cells on their way to training: read onto one list of genes, pooled in memory, drawn in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import measured_genes, sparse_batch, sparse_matrix
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.cells.training.drawing import read_for_training
from lakeloc.contracts import Arrays
from lakeloc.evaluation.splits import capped_sample
from lakeloc.lake.records.datasets import Dataset, PartRows, rows_by_part

MOST_CELLS_OF_A_PROFILE = 50


@dataclass(frozen=True)
class LabelledCells:
    """A dataset's rows with their types, split for training and validation."""

    dataset: Dataset[CellManifest]
    labels: np.ndarray
    """Each row's position among the model's types, or -1."""
    train_rows: np.ndarray
    validation_rows: np.ndarray
    seed: int

    def reader(self, genes: Genes, most_cells: int) -> Callable[[PartRows[CellPart]], pa.Table]:
        """Returns a function that reads rows onto these genes, and simulates cells from mean profiles."""
        n_profiles = sum(part.n_rows for part in self.dataset.manifest.parts if part.profiles)
        per_profile = int(np.clip(most_cells // max(1, 2 * n_profiles), 1, MOST_CELLS_OF_A_PROFILE))
        return partial(read_for_training, self.dataset.lake, genes, per_profile, self.seed)

    def sample(self, rows: np.ndarray, most: int, draw: int) -> list[PartRows[CellPart]]:
        """Returns at most so many of the rows, by part. Each number of a draw gives another sample."""
        rows = capped_sample(rows, self.labels, most, np.random.default_rng([self.seed, draw]))
        return rows_by_part(self.dataset.manifest.parts, self.dataset.codes(rows, self.labels[rows]))


@dataclass(frozen=True)
class Pool:
    """Labelled cells in memory, on one list of genes."""

    values: sparse.csr_matrix
    labels: np.ndarray
    panels: np.ndarray
    """Which genes were measured: one row for each block."""
    panel_of_cell: np.ndarray

    @classmethod
    def of(cls, blocks: Sequence[pa.Table]) -> "Pool":
        """Stacks labelled blocks into one pool."""
        return cls(
            sparse.vstack(list(map(sparse_matrix, blocks)), "csr"),
            np.concatenate([block["label"].to_numpy() for block in blocks]),
            np.stack(list(map(measured_genes, blocks))),
            np.repeat(np.arange(len(blocks)), list(map(len, blocks))),
        )

    def batch(self, rows: np.ndarray) -> Arrays:
        """Returns these cells as `densify` takes them, with their labels and their measured genes."""
        labels = self.labels[rows].astype(np.int64)
        measured = self.panels[self.panel_of_cell[rows]]
        return sparse_batch(self.values[rows]) | {"labels": labels, "measured": measured}

    def in_order(self, size: int) -> Iterator[Arrays]:
        """Yields all the cells, in batches of that size."""
        n_cells = len(self.labels)
        return (self.batch(np.arange(start, min(start + size, n_cells))) for start in range(0, n_cells, size))

    def draw(self, type_weights: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draws rows at random, each label as often as its weight says."""
        sizes = np.bincount(self.labels, minlength=len(type_weights))
        weights = (type_weights / np.maximum(sizes, 1))[self.labels]
        expected = weights / weights.sum() * n_rows
        # Systematic sampling: no cell comes twice before one as likely has come once.
        order = rng.permutation(len(expected))
        rows = np.searchsorted(np.cumsum(expected[order]), np.arange(n_rows) + rng.random())
        return rng.permutation(order[np.minimum(rows, len(order) - 1)])

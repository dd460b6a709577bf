"""Labelled cells on their way to training: read onto one list of genes, pooled in memory, drawn in batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.genes.naming import Genes
from lakeloc.cells.profiles import Sums
from lakeloc.cells.store import Cells, read_cells, read_genes
from lakeloc.contracts import Arrays
from lakeloc.lake.datasets import Piece
from lakeloc.lake.root import Lake


@dataclass(frozen=True)
class Pool:
    values: sparse.csr_matrix
    labels: np.ndarray
    panels: np.ndarray
    """Which genes were measured: one row for each list of genes."""
    panel_of_cell: np.ndarray

    @classmethod
    def of(cls, cells: Cells, positions: np.ndarray, width: int, labels: np.ndarray) -> "Pool":
        panel = np.isin(np.arange(width), positions)
        return cls(cells.onto(positions, width), labels, panel[None], np.zeros(len(labels), int))

    @classmethod
    def join(cls, pools: Iterable["Pool"]) -> "Pool":
        pools = list(pools)
        firsts = np.cumsum([0, *(len(pool.panels) for pool in pools)])
        return cls(
            sparse.vstack([pool.values for pool in pools], "csr"),
            np.concatenate([pool.labels for pool in pools]),
            np.concatenate([pool.panels for pool in pools]),
            np.concatenate([pool.panel_of_cell + first for pool, first in zip(pools, firsts, strict=False)]),
        )

    def batch(self, rows: np.ndarray) -> Arrays:
        return sparse_batch(self.values[rows]) | {
            "labels": self.labels[rows].astype(np.int64),
            "measured": self.panels[self.panel_of_cell[rows]],
        }

    def in_order(self, size: int) -> Iterator[Arrays]:
        n_cells = len(self.labels)
        return (self.batch(np.arange(start, min(start + size, n_cells))) for start in range(0, n_cells, size))

    def draw(self, type_weights: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Rows at random, each type as often as its weight says. With no weights to keep, each once a round."""
        sizes = np.bincount(self.labels, minlength=len(type_weights))
        weights = (type_weights / np.maximum(sizes, 1))[self.labels]
        expected = weights / weights.sum() * n_rows
        # Systematic sampling: no cell comes twice before one as likely has come once.
        order = rng.permutation(len(expected))
        rows = np.searchsorted(np.cumsum(expected[order]), np.arange(n_rows) + rng.random())
        return rng.permutation(order[np.minimum(rows, len(order) - 1)])


def sparse_batch(values: sparse.csr_matrix) -> Arrays:
    starts = np.repeat(np.arange(values.shape[0]) * values.shape[1], np.diff(values.indptr))
    return {"positions": starts + values.indices, "values": values.data}


@dataclass(frozen=True)
class PoolSource:
    """The cells that the pieces tag with their label."""

    lake: Lake
    pieces: list[Piece]
    genes: Genes

    def ranges(self) -> list[Piece]:
        return self.pieces

    def read(self, piece: Piece) -> Pool:
        positions = read_genes(self.lake.url(piece.part["genes"])).positions_in(self.genes)
        return Pool.of(
            read_cells(self.lake, piece.part, piece.rows), positions, len(self.genes), piece.tags[piece.rows]
        )


@dataclass(frozen=True)
class SumsSource:
    cells: PoolSource
    n_types: int

    def ranges(self) -> list[Piece]:
        return self.cells.pieces

    def read(self, piece: Piece) -> Sums:
        pool = self.cells.read(piece)
        return Sums.of(pool.values, pool.labels, pool.panels[0], self.n_types)

"""The space in which a sample's cells are compared with simulated doublets."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import linalg, sparse

from lakeloc.cells.store.columns import look_up

GENES = 800
COMPONENTS = 15
POINTS_AT_ONCE = 128
POINTS_IN_A_GROUP = 16


@dataclass(frozen=True)
class Embedding:
    """The principal components of the square roots of a sample's most variable genes."""

    genes: np.ndarray
    mean: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(
        cls, counts: sparse.csr_matrix, n_genes: int = GENES, n_components: int = COMPONENTS
    ) -> tuple["Embedding", np.ndarray]:
        """Chooses the genes of some cells and finds their principal components. Returns their selected counts too."""
        shares = counts.data / np.repeat(counts.sum(1).A1, np.diff(counts.indptr))
        squares, means = (
            sparse.csc_matrix((values, counts.indices, counts.indptr), counts.shape[::-1]).mean(1).A1
            for values in (shares, np.sqrt(shares))
        )
        genes = np.sort(np.argsort(means**2 - squares)[:n_genes])

        selected = select(counts, genes)
        centred = _roots(selected)
        mean = centred.mean(0)
        centred -= mean
        largest = max(0, len(genes) - n_components), len(genes) - 1
        return cls(genes, mean, linalg.eigh(centred.T @ centred, subset_by_index=largest)[1]), selected

    def place(self, selected: np.ndarray) -> np.ndarray:
        """Returns the coordinates of cells, from their counts as `select` gives them."""
        return _roots(selected) @ self.axes - self.mean @ self.axes


def select(counts: sparse.csr_matrix, genes: np.ndarray) -> np.ndarray:
    """Returns the counts of some genes, and in a last column the sum of all the others."""
    columns = np.full(counts.shape[1], len(genes), np.int32)
    columns[genes] = np.arange(len(genes))
    moved = (counts.data, look_up(pa.array(columns), counts.indices), counts.indptr)
    return sparse.csr_matrix(moved, (counts.shape[0], len(genes) + 1)).toarray()  # which sums a column's entries


def _roots(selected: np.ndarray) -> np.ndarray:
    return np.sqrt(selected[:, :-1] / np.maximum(selected.sum(1, keepdims=True), 1), dtype=np.float32)


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns the position of each point's nearest centre."""
    closeness = 2 * points @ centres.T - (centres**2).sum(1)
    return closeness.argmax(1)


def nearest(points: np.ndarray, reference: np.ndarray, n_neighbours: int) -> np.ndarray:
    """Returns the positions of each point's nearest points of the reference, in no order."""
    n_groups = max(n_neighbours, math.ceil(len(reference) / POINTS_IN_A_GROUP))
    n_missing = n_groups * POINTS_IN_A_GROUP - len(reference)
    half_squares = np.pad((reference**2).sum(1) / 2, (0, n_missing), constant_values=np.inf)
    reference = np.pad(reference, ((0, n_missing), (0, 0)))

    neighbours = [np.zeros((0, n_neighbours), np.int32)]
    for start in range(0, len(points), POINTS_AT_ONCE):
        remoteness = points[start : start + POINTS_AT_ONCE] @ reference.T
        np.subtract(half_squares, remoteness, out=remoteness)
        neighbours.append(_smallest(remoteness, n_neighbours, n_groups).astype(np.int32))
    return np.concatenate(neighbours)


def _smallest(values: np.ndarray, n_wanted: int, n_groups: int) -> np.ndarray:
    """Returns the columns of each row's n smallest values. They lie in the n groups with the smallest minima."""
    minima = values.reshape(len(values), POINTS_IN_A_GROUP, n_groups).min(1)
    groups = np.argpartition(minima, n_wanted - 1)[:, :n_wanted]
    candidates = (groups[..., None] + n_groups * np.arange(POINTS_IN_A_GROUP)).reshape(len(values), -1)
    row_starts = values.shape[1] * np.arange(len(values))[:, None]
    best = np.argpartition(values.take(row_starts + candidates), n_wanted - 1)[:, :n_wanted]
    return np.take_along_axis(candidates, best, 1)

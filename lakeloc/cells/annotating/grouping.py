"""Groups of similar cells for `--vote-by auto`. They are found in a sample, and each cell joins the nearest."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.store.blocks import sparse_matrix

CELLS_SAMPLED, COMPONENTS = 10_000, 30
CELLS_IN_A_GROUP, MOST_GROUPS = 25, 200  # many more groups than types, so that a rare type keeps one of its own


def _roots(block: pa.Table) -> sparse.csr_matrix:
    values = sparse_matrix(block)
    return (sparse.diags(1 / np.maximum(values.sum(1).A1, 1e-12)) @ values).sqrt().astype(np.float32)


@dataclass(frozen=True)
class Groups:
    axes: np.ndarray
    mean: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(cls, sample: Iterable[pa.Table]) -> "Groups":
        from sklearn.cluster import KMeans
        from sklearn.utils.extmath import randomized_svd

        cells = sparse.vstack(list(map(_roots, sample)), "csr").toarray()
        mean = cells.mean(0)
        axes = randomized_svd(cells - mean, min(COMPONENTS, *cells.shape), random_state=0)[2].T
        points = (cells - mean) @ axes
        n_groups = min(MOST_GROUPS, -(-len(np.unique(points, axis=0)) // CELLS_IN_A_GROUP))
        return cls(axes, mean @ axes, KMeans(n_groups, n_init=1, random_state=0).fit(points).cluster_centers_)

    def __call__(self, block: pa.Table) -> pa.Array:
        points = _roots(block) @ self.axes - self.mean
        return pa.array((2 * points @ self.centres.T - (self.centres**2).sum(1)).argmax(1)).cast(pa.string())

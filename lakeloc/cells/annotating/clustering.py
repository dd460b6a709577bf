"""Clusters of similar cells, for `--vote-by auto` and the report. They are found in a sample of the cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.quality.embedding import nearest_centre

CELLS_SAMPLED = 10_000
COMPONENTS = 30
CELLS_THAT_VOTE_TOGETHER = 25
MOST_CLUSTERS_FOR_VOTING = 200  # many more than there are types, so that a rare type keeps one of its own


def _roots(values: sparse.csr_matrix) -> sparse.csr_matrix:
    """Returns the square root of each gene's share of each cell."""
    return (sparse.diags(1 / np.maximum(values.sum(1).A1, 1e-12)) @ values).sqrt().astype(np.float32)


@dataclass(frozen=True)
class Clusterer:
    """The centres that k-means finds on a sample's principal components. Calling it returns each cell's nearest."""

    axes: np.ndarray
    mean: np.ndarray
    centres: np.ndarray

    @classmethod
    def fit(cls, sample: sparse.csr_matrix, cells_in_a_cluster: float, most_clusters: int) -> "Clusterer":
        """Clusters the linear values of a sample of cells."""
        from sklearn.cluster import KMeans
        from sklearn.utils.extmath import randomized_svd

        cells = _roots(sample).toarray()
        mean = cells.mean(0)
        axes = randomized_svd(cells - mean, min(COMPONENTS, *cells.shape), random_state=0)[2].T
        points = (cells - mean) @ axes
        n_clusters = min(most_clusters, int(np.ceil(len(np.unique(points, axis=0)) / cells_in_a_cluster)))
        return cls(axes, mean @ axes, KMeans(n_clusters, n_init=1, random_state=0).fit(points).cluster_centers_)

    @classmethod
    def for_voting(cls, blocks: Sequence[sparse.csr_matrix]) -> "Clusterer":
        """Finds many small clusters in the blocks of a sample."""
        return cls.fit(sparse.vstack(blocks, "csr"), CELLS_THAT_VOTE_TOGETHER, MOST_CLUSTERS_FOR_VOTING)

    def components(self, values: sparse.csr_matrix) -> np.ndarray:
        """Returns the principal components of any cells."""
        return _roots(values) @ self.axes - self.mean

    def __call__(self, values: sparse.csr_matrix) -> np.ndarray:
        return nearest_centre(self.components(values), self.centres)

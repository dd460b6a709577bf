"""Groups of similar cells, whose pooled counts are deep enough to show a change of copy number."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.quality.embedding import Embedding, k_means, nearest_centre, select

GENES = 300
CELLS_THAT_FIND_AXES = 500
CELLS_IN_A_GROUP = 20
MOST_GROUPS = 24


@dataclass(frozen=True)
class Grouping:
    """The centres of k-means on principal components."""

    embedding: Embedding
    centres: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_matrix) -> tuple["Grouping", np.ndarray]:
        """Groups cells by their most variable genes. Returns the group of each too."""
        embedding, _ = Embedding.of(counts[:: counts.shape[0] // CELLS_THAT_FIND_AXES + 1], GENES)
        points = embedding.place(select(counts, embedding.genes))
        groups, centres = k_means(points, min(MOST_GROUPS, len(points) // CELLS_IN_A_GROUP + 1))
        return cls(embedding, centres), groups

    def __call__(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Returns each cell's group."""
        return nearest_centre(self.embedding.place(select(counts, self.embedding.genes)), self.centres)

    def neighbourhoods(self, groups: np.ndarray, size: int) -> np.ndarray:
        """Returns sets × all groups. Each set marks one of these groups and its nearest among them."""
        centres = self.centres[groups]
        distances = np.linalg.norm(centres[:, None] - centres, axis=2)
        nearest = np.unique(np.sort(groups[np.argsort(distances)[:, :size]]), axis=0)
        return np.eye(len(self.centres), dtype=np.float32)[nearest].sum(1)


def sum_by_group(counts: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """Returns groups × genes."""
    entries = counts.data, (np.repeat(groups.astype(np.int32), np.diff(counts.indptr)), counts.indices)
    return sparse.coo_matrix(entries, (groups.max() + 1, counts.shape[1])).toarray()

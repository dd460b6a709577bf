"""Groups of similar cells, whose pooled counts are deep enough to show a change of copy number."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.quality.embedding import Embedding, nearest_centre, select

GENES = 300
CELLS_THAT_FIND_AXES = 500
K_MEANS_STEPS = 10
CELLS_IN_A_GROUP = 20
MOST_GROUPS = 24


@dataclass(frozen=True)
class Grouping:
    """The centres of k-means on principal components. It spares a sample the second that scikit-learn takes to load."""

    embedding: Embedding
    centres: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_matrix) -> tuple["Grouping", np.ndarray]:
        """Groups cells by their most variable genes. Returns the group of each too."""
        embedding, _ = Embedding.of(counts[:: counts.shape[0] // CELLS_THAT_FIND_AXES + 1], GENES)
        points = embedding.place(select(counts, embedding.genes))
        centres = _spread_out(points, min(MOST_GROUPS, len(points) // CELLS_IN_A_GROUP + 1))
        for _ in range(K_MEANS_STEPS):
            groups = nearest_centre(points, centres)
            members = np.unique(groups)[:, None] == groups
            centres = members @ points / members.sum(1, keepdims=True, dtype=np.float32)
        filled, groups = np.unique(nearest_centre(points, centres), return_inverse=True)
        return cls(embedding, centres[filled]), groups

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


def _spread_out(points: np.ndarray, n_centres: int) -> np.ndarray:
    """Draws the first centres as k-means++ does, so that a small clone is likely to get one."""
    random = np.random.default_rng(0)
    centres = [points[0]]
    distances = np.full(len(points), np.inf)
    for _ in range(n_centres - 1):
        distances = np.minimum(distances, ((points - centres[-1]) ** 2).sum(1) + 1e-12)
        centres.append(random.choice(points, p=distances / distances.sum()))
    return np.array(centres)

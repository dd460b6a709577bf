"""Groups of similar cells, whose pooled counts are deep enough to show a change of copy number."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.quality.embedding import nearest_centre

GENES = 600
CELLS_THAT_CHOOSE_GENES = 1000
COMPONENTS = 15
POWER_STEPS = 3
K_MEANS_STEPS = 10
CELLS_IN_A_GROUP = 20
MOST_GROUPS = 24


@dataclass(frozen=True)
class Grouping:
    """The centres of k-means on principal components. It spares a sample the second that scikit-learn takes to load."""

    genes: np.ndarray
    axes: np.ndarray
    centres: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_matrix) -> tuple["Grouping", np.ndarray]:
        """Groups cells by their most variable genes. Returns the group of each too."""
        random = np.random.default_rng(0)
        some = counts[:: counts.shape[0] // CELLS_THAT_CHOOSE_GENES + 1]
        sums_of_roots = some.sqrt().sum(0).A1
        variances = some.sum(0).A1 - sums_of_roots**2 / some.shape[0]  # of the roots, times the number of cells
        genes = np.sort(np.argsort(-variances, kind="stable")[:GENES])
        roots = _roots(counts, genes)
        centred = roots - roots.mean(0)
        axes = random.standard_normal((len(genes), COMPONENTS), np.float32)
        for _ in range(POWER_STEPS):
            axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
        points = roots @ axes

        centres = _spread_out(points, min(MOST_GROUPS, len(points) // CELLS_IN_A_GROUP + 1), random)
        for _ in range(K_MEANS_STEPS):
            _, groups = np.unique(nearest_centre(points, centres), return_inverse=True)
            members = members_of(groups)
            centres = members @ points / members.sum(1).A
        filled, groups = np.unique(nearest_centre(points, centres), return_inverse=True)
        return cls(genes, axes, centres[filled]), groups

    def __call__(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Returns each cell's group."""
        return nearest_centre(_roots(counts, self.genes) @ self.axes, self.centres)

    def neighbourhoods(self, groups: np.ndarray, size: int) -> np.ndarray:
        """Returns the distinct sets of one of these groups and its nearest among them, a set in each row."""
        centres = self.centres[groups]
        distances = np.linalg.norm(centres[:, None] - centres, axis=2)
        return np.unique(np.sort(groups[np.argsort(distances)[:, :size]]), axis=0)


def members_of(groups: np.ndarray) -> sparse.csr_matrix:
    """Returns groups × cells, with a 1 for each member."""
    return sparse.csr_matrix((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))


def _roots(counts: sparse.csr_matrix, genes: np.ndarray) -> np.ndarray:
    """Returns the square roots of these genes' counts, each divided first by its cell's number of detected genes."""
    return np.sqrt(counts[:, genes].toarray() / np.maximum(np.diff(counts.indptr), 1)[:, None], dtype=np.float32)


def _spread_out(points: np.ndarray, n_centres: int, random: np.random.Generator) -> np.ndarray:
    """Draws the first centres as k-means++ does, so that a small clone is likely to get one."""
    centres = [points[0]]
    distances = np.full(len(points), np.inf)
    for _ in range(n_centres - 1):
        distances = np.minimum(distances, ((points - centres[-1]) ** 2).sum(1) + 1e-12)
        centres.append(random.choice(points, p=distances / distances.sum()))
    return np.array(centres)

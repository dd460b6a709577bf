"""The space in which a sample's cells are compared with simulated doublets."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.store.columns import look_up

GENES = 800
COMPONENTS = 15
POWER_STEPS = 3
K_MEANS_STEPS = 10
TINY = 1e-12
RUNNING_SUMS = 8
POINTS_IN_A_REGION = 64
CANDIDATES_PER_DIMENSION = 32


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
        shares = 1 / np.maximum(counts.sum(1).A1, TINY)  # of one count in each cell
        roots = sparse.csr_matrix((np.sqrt(counts.data), counts.indices, counts.indptr), counts.shape)
        squares = shares @ counts / len(shares)
        means = np.sqrt(shares) @ roots / len(shares)
        genes = np.sort(np.argsort(means**2 - squares)[:n_genes])

        selected = select(counts, genes)
        centred = np.sqrt(selected[:, :-1]) * _scales(selected)
        mean = centred.mean(0)
        centred -= mean
        return cls(genes, mean, _principal_axes(centred, n_components)), selected

    def place(self, selected: np.ndarray) -> np.ndarray:
        """Returns the coordinates of cells, from their counts as `select` gives them."""
        return np.sqrt(selected[:, :-1]) @ self.axes * _scales(selected) - self.mean @ self.axes


def _principal_axes(centred: np.ndarray, n_axes: int) -> np.ndarray:
    """Returns genes × axes, the largest last, by a randomised SVD. The exact axes hold about 1% more variance."""
    basis = np.random.default_rng(0).standard_normal((centred.shape[1], 2 * n_axes + 2), np.float32)
    for _ in range(POWER_STEPS):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    projected = centred @ basis
    return basis @ np.linalg.eigh(projected.T @ projected).eigenvectors[:, -n_axes:]


def select(counts: sparse.csr_matrix, genes: np.ndarray) -> np.ndarray:
    """Returns the counts of some genes, and in a last column the sum of all the others."""
    n_genes = len(genes)
    columns = n_genes + np.arange(counts.shape[1], dtype=np.int32) % RUNNING_SUMS  # one sum would stall the processor
    columns[genes] = np.arange(n_genes)
    moved = (counts.data, look_up(pa.array(columns), counts.indices), counts.indptr)
    selected = sparse.csr_matrix(moved, (counts.shape[0], n_genes + RUNNING_SUMS)).toarray()  # which adds entries up
    selected[:, n_genes] = selected[:, n_genes:].sum(1)
    return selected[:, : n_genes + 1]


def _scales(selected: np.ndarray) -> np.ndarray:
    """Returns for each cell the factor from the roots of its counts to the roots of their shares."""
    return np.maximum(selected.sum(1, keepdims=True), 1) ** -0.5


def k_means(points: np.ndarray, n_clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each point's cluster, and the centres. It spares a sample the second that scikit-learn takes to load.

    The seeds of k-means++ give a small type or clone a cluster of its own.
    """
    rng = np.random.default_rng(0)
    centres = points[:1]
    gaps = np.full(len(points), np.inf)
    for _ in range(n_clusters - 1):
        gaps = np.minimum(gaps, ((points - centres[-1]) ** 2).sum(1) + TINY)
        centres = np.vstack([centres, rng.choice(points, p=gaps / gaps.sum())])

    for _ in range(K_MEANS_STEPS):
        centres = _recentred(points, centres)
    filled, clusters = np.unique(nearest_centre(points, centres), return_inverse=True)
    return clusters, centres[filled]


def _recentred(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns the mean of the points that are nearest to each centre, for the centres that have any."""
    clusters = nearest_centre(points, centres)
    members = (np.flatnonzero(np.bincount(clusters))[:, None] == clusters).astype(np.float32)
    return members @ points / members.sum(1, keepdims=True)


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns the position of each point's nearest centre."""
    return _remoteness(points, centres).argmin(1)


def _remoteness(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns points × others: half the squared distances, less a constant for each point."""
    products = points @ others.T
    return np.subtract(np.vecdot(others, others) / 2, products, out=products)


def nearest(points: np.ndarray, reference: np.ndarray, n_neighbours: int) -> np.ndarray:
    """Returns the positions of each point's nearest points of the reference, in no order. It misses a few.

    The space is cut into regions, and a point is compared only with the candidates that lie in or nearest to its own.
    """
    n_candidates = min(len(reference), max(n_neighbours, CANDIDATES_PER_DIMENSION * reference.shape[1]))
    seeds = np.random.default_rng(0).permutation(len(reference))[::POINTS_IN_A_REGION]
    centres = _recentred(reference, reference[seeds])
    squares = 2 * _remoteness(reference, centres).T + np.vecdot(reference, reference)
    distances = np.sqrt(squares.clip(0))  # in squares, the cells of a far, rare type would be near to no other region
    candidates = _smallest(distances - distances.min(0), n_candidates)

    regions = nearest_centre(points, centres)
    neighbours = np.empty((len(points), n_neighbours), np.int32)
    for region in np.unique(regions):
        members = np.flatnonzero(regions == region)
        remoteness = _remoteness(points[members] - centres[region], reference[candidates[region]] - centres[region])
        neighbours[members] = candidates[region][_smallest(remoteness, n_neighbours)]
    return neighbours


def _smallest(values: np.ndarray, n_wanted: int) -> np.ndarray:
    """Returns the columns of each row's smallest values. They ride in the last bits, as `argpartition` is slow."""
    n_columns = values.shape[1]
    last_bits = (1 << n_columns.bit_length()) - 1
    tagged = np.ascontiguousarray(values, np.float32).view(np.int32) & ~last_bits
    tagged |= np.arange(n_columns, dtype=np.int32)
    tagged.view(np.float32).partition(n_wanted - 1)
    return tagged[:, :n_wanted] & last_bits

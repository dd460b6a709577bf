"""Doublets, by the method of scDblFinder (Germain et al. 2021), which builds on Scrublet (Wolock et al. 2019).

A classifier learns to tell the sample's cells from doublets that are simulated from them. scDblFinder needs R, and
scanpy's Scrublet takes longer to load than this takes to run.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.embedding import Embedding, nearest
from lakeloc.tabular.sampling import evenly_spaced

MOST_REFERENCE_CELLS = 3000
PAIRS_DRAWN = 3000
NEIGHBOURS = 30
UNLIKE = 1.2
"""How many times further apart than neighbours two cells must lie to make a doublet that can be found."""
SHARES_OF_COUNTS_KEPT = (0.45, 1.45)  # from a doublet's two cells; half of the doublets thus keep them all
WEIGHT_OF_DEPTH = 0.4
WEIGHT_OF_NEIGHBOURS = 3
PENALTY = 40
NEWTON_STEPS = 6
SURELY_A_DOUBLET = 0.7
RATES = (0.005, 0.1)  # the range of a run's share of doublets
COST_OF_A_MISS = 3.5  # against that of a single cell that is taken for a doublet
THRESHOLD = 0.5
PAIRS_KEPT = 5


@dataclass(frozen=True)
class Doublets:
    """The result of a search among some cells."""

    scores: np.ndarray
    """For each cell, from 0 to 1. It allows for how many doublets the sample seems to have."""
    parents: np.ndarray
    """For each cell over the threshold, some pairs of barcodes whose simulated doublets it resembles most."""


def find_doublets(barcodes: Barcodes, cells: np.ndarray) -> Doublets:
    """Searches among the barcodes at these positions."""
    reference = evenly_spaced(cells, MOST_REFERENCE_CELLS)
    finder = DoubletFinder(barcodes.read(reference))
    if len(finder.pairs) < NEIGHBOURS:  # the cells are all alike
        return Doublets(np.zeros(len(cells)), np.zeros((0, PAIRS_KEPT, 2), int))

    weights = finder.train()
    others = np.setdiff1d(cells, reference)
    points = np.zeros((len(cells), finder.points.shape[1]), np.float32)
    scores = np.zeros(len(cells))
    in_reference = np.searchsorted(cells, reference)
    points[in_reference] = finder.points[: finder.n_real]
    scores[in_reference] = special.expit(finder.training_features[: finder.n_real] @ weights)

    pending = np.searchsorted(cells, others)
    for batch in barcodes.batches(others):
        rows, pending = np.split(pending, [batch.shape[0]])
        points[rows] = finder.place(batch)
        scores[rows] = special.expit(finder.features(points[rows]) @ weights)
    return Doublets(scores, reference[finder.parents(points[scores >= THRESHOLD])])


class DoubletFinder:
    """Some real cells of a sample, and after them the doublets that were simulated from pairs of unlike ones."""

    training_features: np.ndarray

    def __init__(self, counts: sparse.csr_matrix) -> None:
        rng = np.random.default_rng(0)
        self.embedding = Embedding.of(counts)
        on_genes = counts[:, self.embedding.genes].toarray()
        totals = counts.sum(1).A1
        self.n_real = len(totals)
        real = self.embedding.place(on_genes, totals)

        neighbours = real[nearest(real, real, NEIGHBOURS * 2 // 3)]
        radii = np.linalg.norm(neighbours - real[:, None], axis=2).max(1)  # of each cell's neighbourhood
        self.step_of_depth = WEIGHT_OF_DEPTH * np.median(radii)
        pairs = rng.integers(self.n_real, size=(PAIRS_DRAWN, 2))
        distances = np.linalg.norm(real[pairs[:, 0]] - real[pairs[:, 1]], axis=1)
        self.pairs = pairs[distances > UNLIKE * radii[pairs].mean(1)]

        shares = np.minimum(1, rng.uniform(*SHARES_OF_COUNTS_KEPT, len(self.pairs)))
        summed = rng.binomial(on_genes[self.pairs].sum(1).astype(int), shares[:, None])
        depths = totals[self.pairs].sum(1) * shares
        simulated = self.embedding.place(summed, depths)

        self.points = np.concatenate([self._with_depth(real, totals), self._with_depth(simulated, depths)])
        self.is_simulated = np.arange(len(self.points)) >= self.n_real

    def _with_depth(self, points: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return np.column_stack([points, self.step_of_depth * np.log2(totals)]).astype(np.float32)

    def place(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Projects more cells of the sample onto its principal components, and adds their depth."""
        totals = counts.sum(1).A1
        return self._with_depth(self.embedding.place(counts[:, self.embedding.genes].toarray(), totals), totals)

    def features(self, points: np.ndarray, *, are_own: bool = False) -> np.ndarray:
        """Returns what the classifier sees: the coordinates, their products, and the odds of simulated neighbours.

        A product is high in a cell that runs two programmes at once. The finder's own points are no neighbours of
        themselves.
        """
        n_simulated = self.is_simulated[nearest(points, self.points, NEIGHBOURS + are_own)].sum(1)
        if are_own:
            n_simulated -= self.is_simulated
        odds = special.logit((n_simulated + 1) / (NEIGHBOURS + 2))

        standard = (points - self.points.mean(0)) / (self.points.std(0) + 1e-9)
        first, second = np.triu_indices(standard.shape[1])
        products = np.clip(standard[:, first] * standard[:, second] / 2, -3, 3)
        return np.column_stack([np.ones(len(points)), standard, products, WEIGHT_OF_NEIGHBOURS * odds])

    def train(self) -> np.ndarray:
        """Returns the classifier's weights. It is fitted twice: the second time without the doublets that it found."""
        self.training_features = self.features(self.points, are_own=True)
        importance = np.where(self.is_simulated, self.n_real / PAIRS_DRAWN, 1)
        first_weights = _logistic_regression(self.training_features, self.is_simulated, importance)
        is_found = special.expit(self.training_features @ first_weights) >= SURELY_A_DOUBLET
        importance[is_found & ~self.is_simulated] = 0
        weights = _logistic_regression(self.training_features, self.is_simulated, importance)

        # A sample that was cleaned already has few clear doublets, and its doubtful cells are then single.
        logits = self.training_features @ weights
        rate = 2 * np.mean(logits[~self.is_simulated] >= np.median(logits[self.is_simulated]))
        weights[0] += np.log(COST_OF_A_MISS * np.clip(rate, *RATES))
        return weights

    def parents(self, points: np.ndarray) -> np.ndarray:
        """Returns the pairs of real cells whose doublets lie nearest to each point."""
        return self.pairs[nearest(points, self.points[self.n_real :], PAIRS_KEPT)]


def _logistic_regression(features: np.ndarray, labels: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Fits by Newton's method. Importing scikit-learn would take longer than the whole search."""
    weights = np.zeros(features.shape[1])
    rounded = features.astype(np.float32)  # the curvature only steers, and takes most of the time
    for _ in range(NEWTON_STEPS):
        fitted = special.expit(features @ weights)
        scaled = rounded * np.sqrt(importance * fitted * (1 - fitted), dtype=np.float32)[:, None]
        curvature = scaled.T @ scaled + PENALTY * np.eye(len(weights))
        slope = features.T @ (importance * (labels - fitted)) - PENALTY * weights
        weights += np.linalg.solve(curvature, slope)
    return weights

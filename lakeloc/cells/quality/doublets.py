"""Doublets, by the method of scDblFinder (Germain et al. 2021), which builds on Scrublet (Wolock et al. 2019).

A classifier learns to tell a run's cells from doublets that are simulated from them, and its suspects must then prove
to be mixtures. scDblFinder needs R, and scanpy's Scrublet takes longer to load than this takes to run.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.embedding import Embedding, nearest, select
from lakeloc.cells.quality.mixtures import MixtureTest
from lakeloc.tabular.sampling import evenly_spaced

MOST_REFERENCE_CELLS = 3000
MOST_PAIRS = 3000
PAIRS_PER_CELL = 2
NEIGHBOURS = 30
UNLIKE = 1.2
"""How many times further apart than neighbours two cells must lie to make a doublet that can be found."""
SHARES_OF_COUNTS_KEPT = (0.45, 1.45)  # from a doublet's two cells; half of the doublets thus keep them all
WEIGHT_OF_DEPTH = 0.4
WEIGHT_OF_NEIGHBOURS = 3
PENALTY = 40
MOST_NEWTON_STEPS = 8
LAST_GAIN = 5  # in log-likelihood. The step after so small a gain would hardly move a score
SURELY_A_DOUBLET = 0.7
LEAST_RATE = 0.005
CELLS_OF_THE_PRIOR = 500  # without a doublet, since few cells seldom share a droplet
RATE_PER_CELL = 0.008 / 1000  # as 10x Genomics states it
RATE_OF_A_SMALL_RUN = 0.12  # a file may hold only some of its run's cells
CLEAR = 2.5
"""The least log-odds of a clear doublet. Under it, real cells lie thicker than a run's doublets can."""
COST_OF_A_MISS = 9  # against that of a single cell that is taken for a doublet
THRESHOLD = 0.5
ACQUITTED = 0.49
"""The factor that takes the score of a suspect that is no doublet under the threshold."""
PAIRS_KEPT = 5


@dataclass(frozen=True)
class Doublets:
    """The result of a search among some cells."""

    scores: np.ndarray
    """For each cell, from 0 to 1. It allows for how many doublets the sample seems to have."""
    parents: np.ndarray
    """For each cell over the threshold, some pairs of barcodes whose simulated doublets it resembles most."""


def find_doublets(barcodes: Barcodes, cells: np.ndarray, rate: float | None = None) -> Doublets:
    """Searches among the barcodes at these positions. At most the share `rate` of them are found."""
    if rate is None:
        rate = max(RATE_OF_A_SMALL_RUN, RATE_PER_CELL * len(cells))
    reference = evenly_spaced(cells, MOST_REFERENCE_CELLS)
    embedding, counts = Embedding.of(barcodes.read(reference))
    finder = DoubletFinder(embedding, counts)
    if len(finder.pairs) < NEIGHBOURS:  # the cells are all alike
        return Doublets(np.zeros(len(cells)), np.zeros((0, PAIRS_KEPT, 2), int))

    points = np.zeros((len(cells), finder.points.shape[1]), np.float32)
    scores = np.zeros(len(cells), np.float32)
    in_reference = np.searchsorted(cells, reference)
    points[in_reference] = finder.points[: finder.n_real]
    scores[in_reference] = finder.train(rate)
    is_single = scores[in_reference] <= max(THRESHOLD, np.median(scores[in_reference]))
    without_depth = points[in_reference[is_single], :-1]
    mixtures = MixtureTest(counts[is_single], without_depth)

    def acquit_single_cells(rows: np.ndarray, of_rows: np.ndarray) -> None:
        is_suspect = scores[rows] >= THRESHOLD
        suspects = rows[is_suspect]
        scores[suspects[~mixtures.passes(of_rows[is_suspect])]] *= ACQUITTED

    acquit_single_cells(in_reference, counts)
    others = np.setdiff1d(cells, reference)
    pending = np.searchsorted(cells, others)
    for batch in barcodes.batches(others):
        rows, pending = np.split(pending, [batch.shape[0]])
        counts = select(batch, embedding.genes)
        points[rows] = finder.place(counts)
        scores[rows] = finder.scores(points[rows])
        acquit_single_cells(rows, counts)

    too_many = np.argsort(-scores, kind="stable")[round(rate * len(cells)) :]
    scores[too_many[scores[too_many] >= THRESHOLD]] *= ACQUITTED
    return Doublets(scores, reference[finder.parents(points[scores >= THRESHOLD])])


class DoubletFinder:
    """Some real cells of a sample, and after them the doublets that were simulated from pairs of unlike ones."""

    weights: np.ndarray

    def __init__(self, embedding: Embedding, counts: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        self.embedding = embedding
        self.n_real = len(counts)
        self.n_drawn = min(MOST_PAIRS, PAIRS_PER_CELL * self.n_real)
        real = embedding.place(counts)

        neighbours = real[nearest(real, real, NEIGHBOURS * 2 // 3)]
        radii = np.linalg.norm(neighbours - real[:, None], axis=2).max(1)  # of each cell's neighbourhood
        self.step_of_depth = WEIGHT_OF_DEPTH * np.median(radii)
        pairs = rng.integers(self.n_real, size=(self.n_drawn, 2))
        distances = np.linalg.norm(real[pairs[:, 0]] - real[pairs[:, 1]], axis=1)
        self.pairs = pairs[distances > UNLIKE * radii[pairs].mean(1)]

        shares = rng.uniform(*SHARES_OF_COUNTS_KEPT, len(self.pairs))
        summed = counts[self.pairs[:, 0]] + counts[self.pairs[:, 1]]
        summed[shares < 1] = _thinned(summed[shares < 1], shares[shares < 1, None].astype(np.float32), rng)

        self.points = np.concatenate([self._with_depth(real, counts), self.place(summed)])
        self.is_simulated = np.arange(len(self.points)) >= self.n_real
        self.is_trusted = np.ones(len(self.points), bool)
        """False for the simulated doublets that have a suspect for a parent."""

    def place(self, counts: np.ndarray) -> np.ndarray:
        """Projects cells of the run onto its principal components, and adds their depth."""
        return self._with_depth(self.embedding.place(counts), counts)

    def _with_depth(self, components: np.ndarray, counts: np.ndarray) -> np.ndarray:
        depths = self.step_of_depth * np.log2(np.maximum(counts.sum(1), 1))
        return np.column_stack([components, depths]).astype(np.float32)

    def _features(self, points: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Returns what the classifier sees: the coordinates, their products, and the odds of simulated neighbours.

        A product is high in a cell that runs two programmes at once.
        """
        standard = np.ascontiguousarray(((points - self.points.mean(0)) / (self.points.std(0) + 1e-9)).T)
        products = [np.clip(axis / 2 * standard[number:], -3, 3) for number, axis in enumerate(standard)]
        return np.vstack([np.ones_like(odds), standard, *products, odds]).T

    def _odds(self, neighbours: np.ndarray, is_counted: np.ndarray | bool = True) -> np.ndarray:
        """Returns the weighted log-odds that a trusted one of each point's neighbours is simulated."""
        is_trusted = self.is_trusted[neighbours] & is_counted
        n_simulated = (self.is_simulated[neighbours] & is_trusted).sum(1)
        return WEIGHT_OF_NEIGHBOURS * special.logit((n_simulated + 1) / (is_trusted.sum(1) + 2)).astype(np.float32)

    def train(self, highest_rate: float) -> np.ndarray:
        """Fits the classifier, and returns the scores of the finder's real cells.

        The second fit is without the first one's suspects, and without the doublets that were simulated from them. A
        deep cell of a rare type hardly differs from its own doublets, which outnumber it.
        """
        neighbours = nearest(self.points, self.points, NEIGHBOURS + 1)
        is_another = neighbours != np.arange(len(neighbours))[:, None]
        features = self._features(self.points, self._odds(neighbours, is_another))
        importance = np.where(self.is_simulated, self.n_real / self.n_drawn, 1)
        first_weights = _logistic_regression(features, self.is_simulated, importance, np.zeros_like(features[0]))

        is_suspect = special.expit(features[: self.n_real] @ first_weights) >= SURELY_A_DOUBLET
        self.is_trusted[self.n_real :] = ~is_suspect[self.pairs].any(1)
        features[:, -1] = self._odds(neighbours, is_another)
        importance[: self.n_real] = ~is_suspect
        self.weights = _logistic_regression(features, self.is_simulated, importance * self.is_trusted, first_weights)

        # A run that was cleaned already has few clear doublets, and its doubtful cells are then single.
        of_real, of_simulated = np.split(features @ self.weights, [self.n_real])
        n_doublets = 2 * np.sum(of_real >= max(np.median(of_simulated), CLEAR))
        rate = min(highest_rate, n_doublets / (self.n_real + CELLS_OF_THE_PRIOR))
        self.weights[0] += np.log(COST_OF_A_MISS * max(LEAST_RATE, rate))
        return special.expit(features[: self.n_real] @ self.weights)

    def scores(self, points: np.ndarray) -> np.ndarray:
        """Returns the scores of more cells of the run."""
        odds = self._odds(nearest(points, self.points, NEIGHBOURS))
        return special.expit(self._features(points, odds) @ self.weights)

    def parents(self, points: np.ndarray) -> np.ndarray:
        """Returns the pairs of real cells whose doublets lie nearest to each point."""
        return self.pairs[nearest(points, self.points[self.n_real :], PAIRS_KEPT)]


def _thinned(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keeps a share of the counts, with a binomial draw's mean and about its variance, in a tenth of its time.

    Rounding at random gives the variance of the first count, and uniform noise that of the others.
    """
    noise, rounding = rng.random((2, *counts.shape), np.float32)
    widths = np.sqrt(np.maximum(counts - 1, 0) * (12 * shares * (1 - shares)))
    return np.floor(counts * shares + widths * (noise - 0.5) + rounding).clip(0)


def _logistic_regression(
    features: np.ndarray, labels: np.ndarray, importance: np.ndarray, first_weights: np.ndarray
) -> np.ndarray:
    """Fits by Newton's method. Importing scikit-learn would take longer than the whole search."""
    weights = first_weights.copy()
    importance = importance.astype(np.float32)
    for _ in range(MOST_NEWTON_STEPS):
        fitted = special.expit(features @ weights)
        scaled = features * np.sqrt(importance * fitted * (1 - fitted))[:, None]
        curvature = scaled.T @ scaled + PENALTY * np.eye(len(weights))
        slope = features.T @ (importance * (labels - fitted)) - PENALTY * weights
        step = np.linalg.solve(curvature, slope)
        weights += step
        if slope @ step / 2 < LAST_GAIN:
            break
    return weights

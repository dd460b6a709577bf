"""Whether a barcode's counts are those of two distinct kinds of cell together.

A deep cell may lie among simulated doublets, but one kind's genes explain it. A cell in transition has the genes of
two kinds, but not the RNA of two cells.
"""

import numpy as np

from lakeloc.cells.quality.embedding import k_means

MOST_KINDS = 30
CELLS_OF_A_KIND = 15
DISTINCT = 1.5
"""How many times their radius apart two kinds must lie. Closer ones are halves of one."""
SHARES = np.array([0.15, 0.3, 0.5, 0.7, 0.85], np.float32)  # of a doublet's counts, from its first cell
COUNTS_OF_THE_PRIOR = 1000  # of the run's mean, for the genes that a small kind has missed
LEAST_GAIN = 10  # in log-likelihood; the best of a thousand mixtures gains 7 by chance
GAIN_PER_COUNT = 0.016  # what a single cell may gain besides, since no cell is quite its kind's mean
LEAST_SIZE = 0.5  # of the usual counts of its two kinds together


class MixtureTest:
    """The kinds of cell in a run, and the profile of each mixture of two."""

    def __init__(self, counts: np.ndarray, points: np.ndarray) -> None:
        """Finds the kinds among some cells that seem single. `counts` are as `embedding.select` returns them."""
        kinds, centres = k_means(points, np.clip(len(points) // CELLS_OF_A_KIND, 1, MOST_KINDS))
        squares = ((points - centres[kinds]) ** 2).sum(1)
        radii = np.sqrt(np.bincount(kinds, squares) / np.bincount(kinds))
        pairs = np.array(np.triu_indices(len(centres)))
        distances = np.linalg.norm(centres[pairs[0]] - centres[pairs[1]], axis=1)
        self.is_distinct = distances > DISTINCT * radii[pairs].mean(0)

        of_kinds = [counts[kinds == kind] for kind in range(len(centres))]
        self.sizes = np.array([np.median(cells.sum(1)) for cells in of_kinds])[pairs].sum(0)
        sums = np.array([cells.sum(0) for cells in of_kinds])
        mean = sums.sum(0) + 0.1
        sums += COUNTS_OF_THE_PRIOR * mean / mean.sum()
        first, second = (sums / sums.sum(1, keepdims=True))[pairs]
        self.log_mixtures = np.log(np.multiply.outer(SHARES, first) + np.multiply.outer(1 - SHARES, second))

    def passes(self, counts: np.ndarray) -> np.ndarray:
        """Marks the barcodes that two distinct kinds explain better than one does, and that are large enough."""
        likelihoods = (counts @ self.log_mixtures.transpose(0, 2, 1)).max(0)
        of_two_kinds = np.where(self.is_distinct, likelihoods, -np.inf)
        gains = of_two_kinds.max(1) - likelihoods[:, ~self.is_distinct].max(1)
        totals = counts.sum(1)
        is_large = totals > LEAST_SIZE * self.sizes[of_two_kinds.argmax(1)]
        return is_large & (gains > LEAST_GAIN + GAIN_PER_COUNT * totals)

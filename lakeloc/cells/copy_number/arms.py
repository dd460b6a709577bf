"""The gains and losses of arms in the pooled counts of some cells, and the evidence that they are real.

The counts are first fitted as a normal cell's, of whatever type. What a type expresses beyond that is scattered over
the genome, whereas a change of copy number moves all the genes of an arm. So the scatter is the measure of chance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from lakeloc.cells.copy_number.genome import Genome

STEPS = 4
RIDGE = 0.1
NEW_STUDY = 2  # a gene varies so many times more in a new study than in those that the programmes are from
LARGEST_PULL = 2.5  # of one gene, in standard deviations

# The states of an arm: unchanged, gained, lost, and moved by a bias of the assay. Changes are natural logarithms.
MEANS = np.array([0, 0.35, -0.45, 0])[:, None]
SPREADS = np.array([0.04, 0.14, 0.12, 0.25])[:, None]
IN_A_CLONE = np.array([0.84, 0.07, 0.07, 0.02])[:, None]
IN_NORMAL_CELLS = np.array([0.9948, 0.0001, 0.0001, 0.005])[:, None]
GC_BIASES = np.linspace(-0.3, 0.3, 13)[:, None, None]  # the slopes that the changes may have on the arms' crowding


def fit_as_normal(counts: np.ndarray, genome: Genome) -> np.ndarray:
    """Returns the counts of the normal cells that are most like a sum of cells, by negative binomial regression."""
    covariates = genome.covariates
    ridge = RIDGE * np.eye(covariates.shape[1], dtype=np.float32)
    expected = np.exp(genome.levels)
    expected *= max(counts.sum(), 1) / expected.sum()
    for _ in range(STEPS):
        residuals, weights = _residuals(counts, expected, genome)
        scaled = covariates * np.sqrt(weights)[:, None]
        step = np.linalg.solve(scaled.T @ scaled + ridge, (weights * residuals) @ covariates)
        expected *= np.exp(covariates @ step)
    return expected


@dataclass(frozen=True)
class ArmChanges:
    """The log ratio of each arm to its level in normal cells, with its standard error."""

    changes: np.ndarray
    errors: np.ndarray
    crowding: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, expected: np.ndarray, genome: Genome) -> "ArmChanges":
        """Averages over each arm how far a sum of cells lies from what `fit_as_normal` expects."""
        residuals, weights = _residuals(counts, expected, genome)
        weight_of_arm = genome.sum_by_arm(weights) + 1e-6
        means = genome.sum_by_arm(weights * residuals) / weight_of_arm
        scatter = np.sum((weights * (residuals - means[genome.arms])) ** 2) / weights.sum()
        changes = np.log1p(np.maximum(means, -0.9))
        return cls(changes - np.median(changes), np.sqrt(scatter / weight_of_arm), genome.crowding)

    def beyond(self, reference: "ArmChanges") -> "ArmChanges":
        """Keeps as much of each change as shows both against normal types and against the sample's reference cells.

        The first rules out a change in the reference, such as a leukaemia's, and the second a bias of the assay.
        """
        from_reference = self.changes - reference.changes
        return replace(self, changes=np.median([np.zeros_like(self.changes), self.changes, from_reference], 0))

    def evidence(self) -> float:
        """Returns the log of how much likelier these changes are in a clone than in normal cells."""
        likelihoods = self._likelihoods()
        as_clone = logsumexp(_log_of_biases(likelihoods, IN_A_CLONE))
        return float(as_clone - logsumexp(_log_of_biases(likelihoods, IN_NORMAL_CELLS)))

    def of_clone(self) -> np.ndarray:
        """Returns the changes without their noise, given that the cells are a clone."""
        likelihoods = self._likelihoods()
        of_states = IN_A_CLONE * likelihoods[np.argmax(_log_of_biases(likelihoods, IN_A_CLONE))]
        return (1 - of_states[0] / of_states.sum(0)) * self.changes

    def _likelihoods(self) -> np.ndarray:
        """Returns GC_BIASES × states × arms."""
        variances = self.errors**2 + SPREADS**2
        distances = self.changes - GC_BIASES * self.crowding - MEANS
        return np.exp(-(distances**2) / variances / 2) / np.sqrt(variances)


def _log_of_biases(likelihoods: np.ndarray, shares_of_states: np.ndarray) -> np.ndarray:
    """Returns the log likelihood of all arms at each of GC_BIASES."""
    return np.log((shares_of_states * likelihoods).sum(1)).sum(1)


def _residuals(counts: np.ndarray, expected: np.ndarray, genome: Genome) -> tuple[np.ndarray, np.ndarray]:
    """Returns each gene's relative excess, within bounds, and its weight."""
    variances = NEW_STUDY * genome.variances + 1 / expected
    return np.minimum(counts / expected - 1, LARGEST_PULL * np.sqrt(variances)), 1 / variances

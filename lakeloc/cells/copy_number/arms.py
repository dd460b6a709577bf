"""The gains and losses of arms in the pooled counts of groups of cells, and the evidence that they are real.

The counts are first fitted as a normal cell's, of whatever type. What a type expresses beyond that is scattered over
the genome, whereas a change of copy number moves all the genes of an arm. So the scatter is the measure of chance.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lakeloc.cells.copy_number.genome import Genome

STEPS = 5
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
    """Returns groups × genes: the counts of the normal cells that are most like each group's sum.

    This is negative binomial regression. One curvature gives all groups their directions, and each its own step length.
    """
    covariates = genome.covariates
    usual = np.exp(genome.levels)
    expected = np.maximum(counts.sum(1, keepdims=True), 1) * (usual / usual.sum())
    shared_weights = _residuals(counts, expected, genome)[1].mean(0)
    scaled = covariates * np.sqrt(shared_weights)[:, None]
    inverse = np.linalg.inv(scaled.T @ scaled + RIDGE * np.eye(covariates.shape[1], dtype=np.float32))
    for _ in range(STEPS):
        residuals, weights = _residuals(counts, expected, genome)
        pulls = weights * residuals
        directions = pulls @ covariates @ inverse @ covariates.T
        lengths = np.vecdot(pulls, directions) / np.vecdot(weights * directions, directions).clip(1e-12)
        expected *= np.exp(lengths[:, None] * directions)
    return expected


@dataclass(frozen=True)
class ArmChanges:
    """Groups × arms: the log ratio of each arm to its level in normal cells, with its standard error."""

    changes: np.ndarray
    errors: np.ndarray
    crowding: np.ndarray
    prior: np.ndarray
    """The chance of each state of an arm in a clone."""

    @classmethod
    def of(cls, counts: np.ndarray, expected: np.ndarray, genome: Genome) -> "ArmChanges":
        """Averages over each arm how far each group's sum lies from what `fit_as_normal` expects."""
        residuals, weights = _residuals(counts, expected, genome)
        weight_of_arm = weights @ genome.on_arms + 1e-6
        means = (weights * residuals) @ genome.on_arms / weight_of_arm
        deviations = weights * (residuals - means @ genome.on_arms.T)
        scatter = (deviations**2).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        changes = np.log1p(np.maximum(means, -0.9))
        changes -= np.median(changes, 1, keepdims=True)
        return cls(changes, np.sqrt(scatter / weight_of_arm), genome.crowding, IN_A_CLONE)

    def beyond(self, reference: "ArmChanges") -> "ArmChanges":
        """Keeps as much of each change as shows both against normal types and against the sample's reference cells.

        The first rules out a change in the reference, such as a leukaemia's, and the second a bias of the assay.
        """
        from_reference = self.changes - reference.changes
        return replace(self, changes=np.median([np.zeros_like(self.changes), self.changes, from_reference], 0))

    def akin_to(self, others: "ArmChanges", is_clone: np.ndarray) -> "ArmChanges":
        """Expects the changes of the clones among other groups, since a tumour's clones share their early ones."""
        if not is_clone.any():
            return self
        return replace(self, prior=(IN_A_CLONE + others._states()[is_clone].mean(0)) / 2)

    def evidence(self) -> np.ndarray:
        """Returns the log of how much likelier each group's changes are in a clone than in normal cells."""
        as_clone = np.logaddexp.reduce(_log_of_biases(self._likelihoods, self.prior), 1)
        return as_clone - np.logaddexp.reduce(_log_of_biases(self._likelihoods, IN_NORMAL_CELLS), 1)

    def of_clones(self) -> np.ndarray:
        """Returns the changes without their noise, given that each group is a clone."""
        return (1 - self._states()[:, 0]) * self.changes

    def _states(self) -> np.ndarray:
        """Returns groups × states × arms: the chance of each state, given that the group is a clone."""
        biases = _log_of_biases(self._likelihoods, self.prior).argmax(1)
        joint = self.prior * self._likelihoods[np.arange(len(biases)), biases]
        return joint / joint.sum(1, keepdims=True)

    @cached_property
    def _likelihoods(self) -> np.ndarray:
        """Groups × GC_BIASES × states × arms."""
        variances = self.errors[:, None, None] ** 2 + SPREADS**2
        distances = self.changes[:, None, None] - GC_BIASES * self.crowding - MEANS
        return np.exp(-(distances**2) / variances / 2) / np.sqrt(variances)


def _log_of_biases(likelihoods: np.ndarray, shares_of_states: np.ndarray) -> np.ndarray:
    """Returns groups × GC_BIASES: the log likelihood of all arms."""
    return np.log((shares_of_states * likelihoods).sum(2)).sum(2)


def _residuals(counts: np.ndarray, expected: np.ndarray, genome: Genome) -> tuple[np.ndarray, np.ndarray]:
    """Returns each gene's relative excess, within bounds, and its weight."""
    variances = NEW_STUDY * genome.variances + 1 / expected
    return np.minimum(counts / expected - 1, LARGEST_PULL * np.sqrt(variances)), 1 / variances

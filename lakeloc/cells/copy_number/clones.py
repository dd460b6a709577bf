"""The clones of one sample, and the chance that each of its cells belongs to one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from lakeloc.cells.copy_number.arms import ArmChanges, fit_as_normal
from lakeloc.cells.copy_number.genome import Genome
from lakeloc.cells.copy_number.groups import Grouping, sum_by_group
from lakeloc.tabular.sampling import evenly_spaced

FEWEST_GENES = 2000
FEWEST_CELLS = 10
SMALLEST_CLONE = 5  # a normal cell too can lose a chromosome, but does not pass that on to many
CELLS_AT_ONCE = 2000
MOST_REFERENCE_CELLS = 300
EVIDENCE_OF_A_CLONE = 7  # odds of 1,000 to 1, which no single arm can reach
GROUPS_IN_A_POOL = 3
SURE_CHANCE = 0.9  # a shallow cell among both kinds is a toss-up, and keeps its normal name
EM_STEPS = 30

TOO_FEW_GENES = f"that takes {FEWEST_GENES:,} commonly expressed genes, and fewer were measured"
TOO_FEW_CELLS = "there are too few good cells"
NO_SOLID_TISSUE = "nearly all cells are of blood or vessels, whose cancers lakeloc cannot tell"
NO_REFERENCE = f"that takes {FEWEST_CELLS} immune or endothelial cells to compare the others with"

ReadCells = Callable[[np.ndarray], sparse.csr_matrix]
"""Returns the linear values of a sample's barcodes at some positions, which ascend."""


class CannotJudge(Exception):
    """Says why a sample's malignant cells cannot be told."""


@dataclass(frozen=True)
class Survey:
    """The changes of copy number in the groups of one sample's cells, without its reference cells."""

    genome: Genome
    grouping: Grouping
    cells: np.ndarray
    """The positions of the cells that the groups were made of."""
    groups: np.ndarray
    changes: np.ndarray
    """Groups × arms: the log ratios to normal cells."""
    clones: np.ndarray
    """Clones × arms: the changes that are beyond doubt."""

    @classmethod
    def of(cls, read: ReadCells, good_cells: np.ndarray, genome: Genome) -> "Survey":
        """Surveys up to CELLS_AT_ONCE of a sample's cells. Raises CannotJudge."""
        if len(genome.arms) < FEWEST_GENES:
            raise CannotJudge(TOO_FEW_GENES)
        if len(good_cells) < 2 * FEWEST_CELLS:
            raise CannotJudge(TOO_FEW_CELLS)
        drawn = np.sort(np.random.default_rng(0).permutation(good_cells)[:CELLS_AT_ONCE])
        values = read(drawn)
        is_reference = genome.is_reference(values)
        if np.sum(~is_reference) < FEWEST_CELLS:
            raise CannotJudge(NO_SOLID_TISSUE)
        if np.sum(is_reference) < FEWEST_CELLS:
            raise CannotJudge(NO_REFERENCE)

        counts = genome.counts(values[~is_reference])
        grouping, groups = Grouping.fit(counts)
        reference_cells = evenly_spaced(np.flatnonzero(is_reference), MOST_REFERENCE_CELLS)
        of_reference = genome.counts(values[reference_cells]).sum(0).A1
        sums = np.vstack([sum_by_group(counts, groups), of_reference])
        expected = fit_as_normal(sums, genome)
        reference = ArmChanges.of(sums[-1:], expected[-1:], genome)
        sums = sums[:-1]
        expected = expected[:-1]

        sizes = np.bincount(groups)
        alone = ArmChanges.of(sums, expected, genome).beyond(reference)
        is_clone = (sizes >= SMALLEST_CLONE) & (alone.evidence() > EVIDENCE_OF_A_CLONE)

        # Shallow groups may show a change only together. A clone stays out of the pools, which it would carry along.
        pools = grouping.neighbourhoods(np.flatnonzero(~is_clone), GROUPS_IN_A_POOL)
        pooled = ArmChanges.of(pools @ sums, pools @ expected, genome).beyond(reference).akin_to(alone, is_clone)
        is_pooled_clone = (pools @ sizes >= SMALLEST_CLONE) & (pooled.evidence() > EVIDENCE_OF_A_CLONE)
        clones = np.concatenate([alone.of_clones()[is_clone], pooled.of_clones()[is_pooled_clone]])
        return cls(genome, grouping, drawn[~is_reference], groups, alone.changes, clones)


def find_malignant(read: ReadCells, good_cells: np.ndarray, genome: Genome) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each of a sample's good cells is malignant, and its score. Raises CannotJudge.

    The score is the root mean square of the log2 changes of each clone, times the cell's chance to be of it.
    """
    survey = Survey.of(read, good_cells, genome)
    n_cells = len(good_cells)
    clones = survey.clones
    chances, scores = np.zeros((2, n_cells))
    if not len(clones):
        return chances > 0, scores

    groups = np.full(n_cells, -1)
    by_arm = np.zeros((n_cells, len(genome.arm_names)), np.float32)
    for start in range(0, n_cells, CELLS_AT_ONCE):
        values = read(good_cells[start : start + CELLS_AT_ONCE])
        others = np.flatnonzero(~genome.is_reference(values))
        counts = genome.counts(values[others])
        groups[start + others] = survey.grouping(counts)
        by_arm[start + others] = genome.counts_by_arm(counts)

    sizes_of_changes = np.sqrt(np.mean(clones[:, genome.arms] ** 2, 1)) / np.log(2)
    for group in np.unique(groups[groups >= 0]):
        members = groups == group
        of_clones = _chances_in_a_mixture(_log_likelihood_ratios(by_arm[members], survey.changes[group], clones))
        chances[members] = of_clones.sum(1)
        scores[members] = of_clones @ sizes_of_changes
    return chances > SURE_CHANCE, scores


def _log_likelihood_ratios(by_arm: np.ndarray, own_changes: np.ndarray, clones: np.ndarray) -> np.ndarray:
    """Returns cells × clones for one group: how much better each clone's changes explain a cell's arms than none."""
    totals = by_arm.sum(1, keepdims=True)
    shares = (by_arm.sum(0) + 1e-9) / (by_arm.sum() + 1e-9)
    expected = totals * shares + 1e-9
    dispersion = max(np.median(np.mean((by_arm - expected) ** 2 / expected, 1)), 0.5)

    unchanged = shares * np.exp(-own_changes)
    log_scales = np.log(np.exp(clones) @ unchanged / unchanged.sum())
    return (by_arm @ clones.T - totals * log_scales) / dispersion


def _chances_in_a_mixture(log_ratios: np.ndarray) -> np.ndarray:
    """Returns cells × clones: each cell's chances, at the shares of clones and normal cells that fit its group best."""
    likelihoods = softmax(np.pad(log_ratios, ((0, 0), (1, 0))), 1)
    shares = np.append(1, np.full(log_ratios.shape[1], 1 / log_ratios.shape[1]))
    for _ in range(EM_STEPS):
        shares *= (1 / (likelihoods @ shares)) @ likelihoods / len(likelihoods)
    return (likelihoods * shares / (likelihoods @ shares)[:, None])[:, 1:]

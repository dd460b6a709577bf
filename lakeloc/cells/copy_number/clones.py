"""The clones of one sample, and the chance that each of its cells belongs to one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from lakeloc.cells.copy_number.arms import ArmChanges, fit_as_normal
from lakeloc.cells.copy_number.genome import Genome
from lakeloc.cells.copy_number.groups import Grouping, members_of

FEWEST_GENES = 2000
FEWEST_CELLS = 10
SMALLEST_CLONE = 5  # a normal cell too can lose a chromosome, but does not pass that on to many
CELLS_AT_ONCE = 3000
EVIDENCE_OF_A_CLONE = 7  # odds of 1,000 to 1, which no single arm can reach
GROUPS_IN_A_POOL = (1, 3)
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
    profiles: np.ndarray
    """Groups × common genes: the mean counts."""
    changes: np.ndarray
    """Groups × arms: the log ratios to normal cells."""
    clones: np.ndarray
    """Clones × arms: the changes that are beyond doubt."""

    @classmethod
    def of(cls, read: ReadCells, good_cells: np.ndarray, genome: Genome) -> "Survey":
        """Surveys some thousands of a sample's cells. Raises CannotJudge."""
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

        counts = genome.counts(values)
        of_reference = is_reference.astype(np.float32) @ counts
        reference = ArmChanges.of(of_reference, fit_as_normal(of_reference, genome), genome)
        counts = counts[~is_reference]
        grouping, groups = Grouping.fit(counts)
        sizes = np.bincount(groups)
        sums = (members_of(groups) @ counts).toarray()
        expected = np.array([fit_as_normal(of_group, genome) for of_group in sums])

        def changes_of(pool: np.ndarray) -> ArmChanges:
            return ArmChanges.of(sums[pool].sum(0), expected[pool].sum(0), genome).beyond(reference)

        # Shallow groups may show a change only together. A clone stays out of later pools, which it would carry along.
        clones = []
        doubtful = np.arange(len(sizes))
        for size in GROUPS_IN_A_POOL:
            for pool in grouping.neighbourhoods(doubtful, size):
                changes = changes_of(pool)
                if sizes[pool].sum() >= SMALLEST_CLONE and changes.evidence() > EVIDENCE_OF_A_CLONE:
                    clones.append(changes.of_clone())
                    doubtful = np.setdiff1d(doubtful, pool)
        own_changes = np.array([changes_of(pool).changes for pool in np.arange(len(sizes))[:, None]])
        return cls(genome, grouping, drawn[~is_reference], groups, sums / sizes[:, None], own_changes, np.array(clones))

    def counts_by_arm(self, counts: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
        """Returns cells × arms. A gene weighs less where it is high, since its bursts would outweigh its arm."""
        weights = 1 / (1 + self.profiles)
        weighted = counts.data * weights[np.repeat(groups, np.diff(counts.indptr)), counts.indices]
        on_arms = (weighted, self.genome.arms[counts.indices], counts.indptr)
        return sparse.csr_matrix(on_arms, (len(groups), len(self.genome.arm_names))).toarray()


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

    groups = np.empty(n_cells, int)
    by_arm = np.empty((n_cells, len(genome.arm_names)))
    for start in range(0, n_cells, CELLS_AT_ONCE):
        chunk = slice(start, start + CELLS_AT_ONCE)
        values = read(good_cells[chunk])
        counts = genome.counts(values)
        nearest = survey.grouping(counts)
        by_arm[chunk] = survey.counts_by_arm(counts, nearest)
        groups[chunk] = np.where(genome.is_reference(values), -1, nearest)

    sizes_of_changes = np.sqrt(np.mean(clones[:, genome.arms] ** 2, 1)) / np.log(2)
    for group in np.unique(groups[groups >= 0]):
        members = groups == group
        of_clones = _chances_in_a_mixture(_log_likelihood_ratios(by_arm[members], survey.changes[group], clones))
        chances[members] = of_clones.sum(1)
        scores[members] = of_clones @ sizes_of_changes
    return chances > 0.5, scores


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
        chances = likelihoods * shares
        chances /= chances.sum(1, keepdims=True)
        shares = chances.mean(0)
    return chances[:, 1:]

"""What an atlas's studies agree on for each type, which genes mark it, and how each study departs from the rest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.store.blocks import MEASURED, measured_genes, sparse_columns, sparse_matrix
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.cells.training.atlas.groups import Groups
from lakeloc.cells.training.profiles import round_robin_genes

LOG_SCALE = 2e4
WHOLE_TRANSCRIPTOME = 0.5
"""A study that measured this share of the genes of the widest one has seen most of each cell."""
FEWEST_TYPES_OF_A_BIAS = 3
BIAS_FLOOR = 0.3
VARIANCE_FLOOR = 0.1
HIGH_AMONG_OTHERS = 0.8
SCALE_OF_ANY_GENE = 0.25
SCALE_OF_A_MARKER = 0.5
SCALE_AGAINST_SIBLINGS = 0.7


def sums_by_group(read: Callable[[Any], pa.Table], chosen: Any) -> pa.Table:
    """Reads some rows, and returns a row for each of their groups, with the sum of its cells' shares of each gene."""
    block = read(chosen)
    values = sparse_matrix(block)
    groups, members = np.unique(block["label"].to_numpy(), return_inverse=True)
    inverse_totals = 1 / np.maximum(values.sum(1).A1, 1e-12)
    averaging = sparse.csr_matrix((inverse_totals.astype(np.float32), (members, np.arange(len(members)))))
    columns = {"group": groups, "n_rows": np.bincount(members), MEASURED: block[MEASURED].take([0] * len(groups))}
    return pa.table(columns | sparse_columns("share", averaging @ values))


@dataclass(frozen=True)
class Consensus:
    """Each type's mean in each study that has it, on a logarithmic scale, and the mean of those means."""

    tree: TypeTree
    studies: np.ndarray
    types: np.ndarray
    logs: np.ndarray
    measured: np.ndarray
    """These four have a row for each pair of a study and one of its types."""
    type_logs: np.ndarray
    """Types × genes."""

    @classmethod
    def of(cls, groups: Groups, sums: Iterable[pa.Table], n_genes: int) -> "Consensus":
        """Averages the groups' sums within each study and type, and then over the studies."""
        (studies, types), pair_of_group = np.unique([groups.studies, groups.types], axis=1, return_inverse=True)
        shares = np.zeros((len(types), n_genes), np.float32)
        n_rows = np.zeros_like(shares)
        for block in sums:
            pairs = pair_of_group.ravel()[block["group"].to_numpy()]
            np.add.at(shares, pairs, sparse_matrix(block, "share").toarray())
            np.add.at(n_rows, pairs, np.outer(block["n_rows"], measured_genes(block)))
        shares /= np.maximum(n_rows, 1)
        measured = n_rows > 0

        # A panel's genes make up all of its cells, and only a part of the others'. The whole studies say which part.
        is_whole = _is_whole_transcriptome(measured)
        whole_logs = _type_means(groups.tree, types[is_whole], _to_logs(shares[is_whole]), measured[is_whole])
        whole_shares = _to_shares(whole_logs)[types]
        parts = (whole_shares * measured).sum(1) / np.maximum(whole_shares.sum(1), 1e-12)
        logs = _to_logs(shares * np.where(is_whole, 1, parts)[:, None])
        return cls(groups.tree, studies, types, logs, measured, _type_means(groups.tree, types, logs, measured))

    def profiles(self, genes: np.ndarray) -> np.ndarray:
        """Returns each type's share of a whole cell for the genes at these positions."""
        return _to_shares(self.type_logs[:, genes])

    def markers(self, most: int) -> np.ndarray:
        """Returns the positions of the genes that set each type apart from all others, and from its siblings.

        A gene counts for less the more the studies of one type disagree on it, and the fewer have measured it.
        """
        residuals = (self.logs - self.type_logs[self.types]) * self.measured
        spread = np.sqrt((residuals**2).sum(0) / np.maximum(self.measured.sum(0), 1) + VARIANCE_FLOOR)
        covers = self.tree.covers
        scores = []
        for position, above_siblings in enumerate(self._above_siblings):
            n_studies = np.maximum(self.measured[self.types == position].sum(0), 0.5)
            trust = n_studies / (n_studies + 1) / spread
            unrelated = ~(covers[position] | covers[:, position])
            if unrelated.any():
                others = np.quantile(self.type_logs[unrelated], HIGH_AMONG_OTHERS, axis=0)
                scores.append((self.type_logs[position] - others) * trust)
            if above_siblings.any():
                scores.append(above_siblings * trust)
        ranked = round_robin_genes(np.stack(scores))
        return ranked[self.logs.max(0)[ranked] > 0][: most or None]

    @cached_property
    def _above_siblings(self) -> np.ndarray:
        """Types × genes: how far a type stands above the other types under its parent, if there are any."""
        covers = self.tree.covers
        differences = np.zeros_like(self.type_logs)
        for position, name in enumerate(self.tree.types):
            for parent in self.tree.broader_types(name)[:1]:
                siblings = covers[parent] & ~covers[position] & ~covers[:, position]
                if siblings.any():
                    differences[position] = self.type_logs[position] - self.type_logs[siblings].mean(0)
        return differences

    def weight_scales(self, genes: np.ndarray) -> np.ndarray:
        """Returns types × genes: how fast each weight may grow.

        A type is so learned from its own markers, and less from the many genes that happen to fit its few studies.
        """
        logs = self.type_logs[:, genes]
        above_most = (logs - np.median(logs, axis=0)).clip(0)
        above_siblings = self._above_siblings[:, genes].clip(0)
        return SCALE_OF_ANY_GENE + SCALE_OF_A_MARKER * above_most + SCALE_AGAINST_SIBLINGS * above_siblings

    def study_biases(self, genes: np.ndarray) -> np.ndarray:
        """Returns a row of zeros, and then each whole-transcriptome study's log ratios to the consensus."""
        levels = np.expm1(self.logs[:, genes]) + BIAS_FLOOR
        usual_levels = np.expm1(self.type_logs[:, genes])[self.types] + BIAS_FLOOR
        log_ratios = np.log(levels / usual_levels) * self.measured[:, genes]
        is_whole = _is_whole_transcriptome(self.measured)
        biases = [np.zeros(len(genes))]
        for study in np.unique(self.studies):
            rows = is_whole & (self.studies == study)
            if rows.sum() >= FEWEST_TYPES_OF_A_BIAS:
                biases.append(log_ratios[rows].mean(0))
        return np.stack(biases).astype(np.float32)


def _is_whole_transcriptome(measured: np.ndarray) -> np.ndarray:
    n_genes = measured.sum(1)
    return n_genes >= WHOLE_TRANSCRIPTOME * n_genes.max()


def _to_logs(shares: np.ndarray) -> np.ndarray:
    return np.log1p(LOG_SCALE * shares).astype(np.float32)


def _to_shares(logs: np.ndarray) -> np.ndarray:
    return (np.expm1(logs) / LOG_SCALE).astype(np.float32)


def _type_means(tree: TypeTree, types: np.ndarray, logs: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Averages the rows of each type. A gene that no study of a type has is taken from its nearest relatives."""

    def means_of(members: np.ndarray) -> np.ndarray:
        n_studies = members.astype(np.float32) @ measured.astype(np.float32)
        return np.where(n_studies > 0, members @ (logs * measured) / np.maximum(n_studies, 1), np.nan)

    means = means_of(np.arange(len(tree.types))[:, None] == types)
    family_means = means_of(tree.covers[:, types])
    typical = np.ma.median(np.ma.masked_invalid(family_means), axis=0).filled(0)
    for position, name in enumerate(tree.types):
        for fallback in [*family_means[[position, *tree.broader_types(name)]], typical]:
            means[position] = np.where(np.isnan(means[position]), fallback, means[position])
    return means

"""Zeros that mean "not measured", as an outer join of sparse matrices or a common list of genes leaves them.

Every cell expresses the housekeeping genes. Cells that have some of them often, and many others never, were not
measured on those others. Their zeros in other genes are then in doubt too.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.biology.gene_tables import housekeeping_ranks
from lakeloc.cells.biology.genes import Genes

FEWEST_CELLS = 6
MOST_GROUPS = 1000
FEWEST_ABSENT = 5
SHARE_ABSENT = 0.05
TIMES_MORE_ABSENT_THAN_RARE = 4
RARE = 2  # cells. Where genes are missed by chance, many others are just barely found
NEAR_THE_RAREST = 1.2  # in a file that repeats its cells, no gene is found just once
NAMES_OF_TYPES = re.compile("type|label|annot|class|cluster|leiden|louvain|ontology|snn_res", re.IGNORECASE)
AS_GOOD_AS_THE_BEST = 0.9
SHARE_THAT_MAY_DIFFER = 0.1
SHARE_OF_A_NEARLY_WHOLE_ASSAY = 0.2
"""An assay that lacks fewer of the housekeeping genes, such as the ribosomal, has likely seen the silent genes."""

Range = tuple[sparse.csr_matrix, pd.DataFrame]
"""The values and the metadata of some cells."""


def _is_padded(detections: np.ndarray) -> np.ndarray:
    """Marks the groups that lack more housekeeping genes than chance explains.

    The last axis has each gene's number of cells, highest gene first. Few or shallow cells can tell only of those.
    """
    return np.any([_has_too_many_absent(detections[..., :n_genes]) for n_genes in (100, 300, None)], axis=0)


def _has_too_many_absent(detections: np.ndarray) -> np.ndarray:
    n_genes = detections.shape[-1]
    is_present = detections > 0
    n_present = is_present.sum(-1)
    n_absent = n_genes - n_present
    rarest = detections.min(-1, where=is_present, initial=detections.max(), keepdims=True)
    n_rare = np.sum(is_present & (detections <= np.maximum(RARE, NEAR_THE_RAREST * rarest)), axis=-1)
    has_both = (n_absent >= max(FEWEST_ABSENT, SHARE_ABSENT * n_genes)) & (n_present >= FEWEST_ABSENT)
    return has_both & (n_rare * TIMES_MORE_ABSENT_THAN_RARE < np.minimum(n_absent, n_present - n_rare))


def _groups_of(obs: pd.DataFrame, column: str | None) -> np.ndarray:
    return obs[column].astype(str).to_numpy() if column else np.full(len(obs), "")


def _detections(values: sparse.csr_matrix, groups: np.ndarray) -> dict[str, np.ndarray]:
    """Counts, for each group, the cells that have each gene."""
    names, codes = np.unique(groups, return_inverse=True)
    detections = {}
    for code, name in enumerate(names.tolist()):
        members = values if len(names) == 1 else values[codes == code]
        detections[name] = np.bincount(members.indices[members.data > 0], minlength=values.shape[1])
    return detections


@dataclass(frozen=True)
class Padding:
    """The genes that some cells of a file were really measured on."""

    column: str | None
    """The column of the metadata that tells the assays apart, if there are several."""
    assay_of_group: dict[str, int]
    measured: list[np.ndarray]
    """For each assay that lacks some genes, the positions of those that it has."""

    @classmethod
    def find(cls, genes: Genes, read_sample: Callable[[], Range], whole_file: Iterable[Range]) -> "Padding | None":
        """Looks at some cells, and reads the whole file only if those seem padded."""
        ranks = np.array([housekeeping_ranks().get(key, -1) for key in genes.keys])
        housekeeping = np.argsort(ranks, kind="stable")[np.sum(ranks < 0) :]
        if len(housekeeping) < 2 * FEWEST_ABSENT:
            return None
        values, obs = read_sample()
        values = values[:, housekeeping]
        if np.isnan(values.data).any():  # such a file says itself what was not measured
            return None

        is_detected = (values > 0).toarray().astype(np.int16)
        columns = [None, *_grouping_columns(obs)]
        padded_zeros = {column: _count_padded_zeros(is_detected, obs, column) for column in columns}
        most = max(padded_zeros.values())
        if not most:
            return None
        column = next(column for column, n_zeros in padded_zeros.items() if n_zeros >= AS_GOOD_AS_THE_BEST * most)

        detections: dict[str, np.ndarray] = {}
        for matrix, frame in whole_file:
            for group, counts in _detections(matrix, _groups_of(frame, column)).items():
                detections[group] = detections.get(group, 0) + counts
            if len(detections) > MOST_GROUPS:
                return None
        return cls._of_detections(column, detections, housekeeping)

    @classmethod
    def _of_detections(
        cls, column: str | None, detections: dict[str, np.ndarray], housekeeping: np.ndarray
    ) -> "Padding | None":
        """Pools the groups that lack the same housekeeping genes, since a small one misses more genes by chance."""
        is_silent_in_all = ~np.any(list(detections.values()), axis=0)
        is_silent_in_all[housekeeping] = False
        assay_of_group: dict[str, int] = {}
        measured: list[np.ndarray] = []
        for group in sorted(detections, key=lambda name: -detections[name].sum()):
            if group in assay_of_group or not _is_padded(detections[group][housekeeping]):
                continue
            absent = housekeeping[detections[group][housekeeping] == 0]
            members = [
                other
                for other, counts in detections.items()
                if other not in assay_of_group and np.mean(counts[absent] > 0) <= SHARE_THAT_MAY_DIFFER
            ]
            assay_of_group |= dict.fromkeys(members, len(measured))
            is_measured = np.any([detections[member] for member in members], axis=0)
            if len(absent) < SHARE_OF_A_NEARLY_WHOLE_ASSAY * len(housekeeping):
                is_measured |= is_silent_in_all
            measured.append(np.flatnonzero(is_measured))
        return cls(column, assay_of_group, measured) if measured else None

    def group_rows(self, obs: pd.DataFrame) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """Returns the rows of each assay among some cells, with its genes, or None if it has all."""
        assays = np.array([self.assay_of_group.get(group, -1) for group in _groups_of(obs, self.column)])
        return [
            (np.flatnonzero(assays == assay), self.measured[assay] if assay >= 0 else None)
            for assay in pd.unique(assays)
        ]

    def note(self, n_genes: int) -> str:
        """Says what was found, for the line on the file."""
        cells = f"{len(self.assay_of_group):,} value(s) of {self.column}" if self.column else "its cells"
        n_unmeasured = n_genes - min(map(len, self.measured))
        return f"for {cells}, up to {n_unmeasured:,} genes hold only the zeros of padding, and count as unmeasured"


def _grouping_columns(obs: pd.DataFrame) -> list[str]:
    """Returns the columns that could tell assays apart, those with the fewest values first."""
    candidates = obs.loc[:, [not NAMES_OF_TYPES.search(str(name)) for name in obs]]
    n_values = candidates.select_dtypes(exclude="floating").nunique()
    return list(n_values[(n_values > 1) & (n_values <= len(obs) / FEWEST_CELLS)].sort_values(kind="stable").index)


def _count_padded_zeros(is_detected: np.ndarray, obs: pd.DataFrame, column: str | None) -> int:
    """Counts the absences of housekeeping genes that a column's groups show to be padding."""
    codes = pd.factorize(obs[column], use_na_sentinel=False)[0] if column else np.zeros(len(obs), int)
    members = sparse.csr_matrix((np.ones(len(codes), is_detected.dtype), (codes, np.arange(len(codes)))))
    detections = members @ is_detected
    n_absences = np.bincount(codes) * np.sum(detections == 0, axis=1)
    return int(n_absences[_is_padded(detections)].sum())

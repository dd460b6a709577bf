"""The tissue of some cells: how it is inferred, and what it means for the types that they can be given."""

from dataclasses import dataclass

import numpy as np

from lakeloc.cells.taxonomy.cell_types import Occurrence, TissueTable
from lakeloc.cells.taxonomy.tree import TypeTree, column_sums
from lakeloc.errors import InputError

TISSUE_COLUMN = "tissue"
SURE_VOTE = 0.7
FEWEST_VOTES = 5
FEWEST_OF_A_SECOND_TYPE = 2
SHARE_OF_ALL_CELLS = 0.01
SHARE_OF_THE_LINEAGE = 0.3  # a model names a few cells of any epithelium after some organ
SHARE_OF_ALL_VOTES = 0.75
AS_GOOD_AS_THE_BEST = 0.9
ODDS_OF_A_FOREIGN_TYPE = 0.05
ODDS_OF_AN_OWN_TYPE = 10  # an atlas learns from the whole body, in which an organ's own types are rare
TIE_BREAK = 1e-12


@dataclass(frozen=True)
class Tissues:
    """Where some cells come from, as far as that is known."""

    names: tuple[str, ...] = ()
    """The cells are from one of these. Several are listed if their types do not tell them apart."""
    is_mixture: bool = False
    """Whether the cells are from all of the tissues instead."""

    def __str__(self) -> str:
        *others, last = self.names or ("",)
        conjunction = "and" if self.is_mixture else "or"
        return f"{', '.join(others)} {conjunction} {last}" if others else last

    def allows(self, occurrence: Occurrence) -> bool:
        """Whether a cell from here may be named after a type that occurs there."""
        if not occurrence.tissues:
            return True
        if self.is_mixture:
            return not occurrence.tissues.isdisjoint(self.names)
        return bool(self.names) and occurrence.tissues.issuperset(self.names)

    def rules_out(self, occurrence: Occurrence) -> bool:
        """Whether a type is surely another tissue's. A mere variant, such as a Kupffer cell, is like its kin here."""
        is_one_tissue = bool(self.names) and not self.is_mixture
        return is_one_tissue and occurrence.tells_tissue and occurrence.tissues.isdisjoint(self.names)


def occurrences_of(tree: TypeTree, table: TissueTable) -> list[Occurrence]:
    """Returns where each of a model's types occurs."""
    return [table.occurrence(tree.ids.get(name)) for name in tree.types]


class TissueFilter:
    """Moves the probability of each type that cannot be named in a tissue to its nearest broader type that can."""

    def __init__(self, tree: TypeTree, table: TissueTable, tissues: Tissues) -> None:
        occurrences = occurrences_of(tree, table)
        self.is_allowed = np.array([tissues.allows(occurrence) for occurrence in occurrences])
        if not self.is_allowed.any():
            raise InputError(f"None of the model's types occurs in {tissues or 'every tissue'}. Choose another model.")

        self.odds = np.ones(len(tree.types), np.float32)
        if tree.is_atlas:  # a narrower model may lack the right type, and must not be pushed elsewhere
            self.odds[[tissues.rules_out(occurrence) for occurrence in occurrences]] = ODDS_OF_A_FOREIGN_TYPE
            self.odds[self.is_allowed & [bool(occurrence.tissues) for occurrence in occurrences]] = ODDS_OF_AN_OWN_TYPE
        roots, self.lineages = np.unique(tree.lineages, return_inverse=True)
        self.members = self.lineages[:, None] == np.arange(len(roots))

        self.moves = np.zeros((len(tree.types), len(tree.types)), np.float32)
        for position, name in enumerate(tree.types):
            allowed = [other for other in (position, *tree.broader_types(name)) if self.is_allowed[other]]
            self.moves[position, allowed[:1]] = 1

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        weighted = probabilities * self.odds
        # Each lineage keeps its sum: a carcinoma that is like another organ's is no less epithelial for that.
        before, after = (column_sums(each, self.members) for each in (probabilities, weighted))
        weighted *= (before / np.maximum(after, TIE_BREAK))[:, self.lineages]
        moved = column_sums(weighted, self.moves)
        return moved + np.float32(TIE_BREAK) * self.is_allowed


def infer_tissues(tree: TypeTree, table: TissueTable, probabilities: np.ndarray) -> Tissues:
    """Finds the tissues whose own types are clearly among a sample of cells. There may be none."""
    voters = _voters(tree, table, probabilities)
    if not voters:
        return Tissues()
    summed = tree.summed(probabilities)
    lineages = tree.lineages[summed.argmax(1)]
    abstains = ~np.any(list(voters.values()), axis=0)
    fewest = max(FEWEST_VOTES, SHARE_OF_ALL_CELLS * len(probabilities))

    def is_evident(votes: np.ndarray) -> bool:
        if votes.sum() < fewest:
            return False
        main_lineage = lineages == np.bincount(lineages[votes]).argmax()
        return bool(votes[main_lineage].sum() >= SHARE_OF_THE_LINEAGE * (votes | abstains)[main_lineage].sum())

    is_seen = (summed >= SURE_VOTE).sum(0) >= FEWEST_OF_A_SECOND_TYPE
    evident = [tissue for tissue, votes in voters.items() if is_evident(votes)]
    evident = [tissue for tissue in evident if _has_several_types(tree, table, tissue, is_seen)]
    evident.sort(key=lambda tissue: -voters[tissue].sum())
    if not evident:
        return Tissues()

    most_votes = voters[evident[0]].sum()
    all_votes = np.any([voters[tissue] for tissue in evident], axis=0).sum()
    if most_votes >= SHARE_OF_ALL_VOTES * all_votes:
        tied = [tissue for tissue in evident if voters[tissue].sum() >= AS_GOOD_AS_THE_BEST * most_votes]
        return Tissues(tuple(sorted(tied)))

    mixed = []
    explained = np.zeros(len(probabilities), bool)
    for tissue in evident:
        if is_evident(voters[tissue] & ~explained):
            mixed.append(tissue)
            explained |= voters[tissue]
    return Tissues(tuple(sorted(mixed)), is_mixture=len(mixed) > 1)


def _has_several_types(tree: TypeTree, table: TissueTable, tissue: str, is_seen: np.ndarray) -> bool:
    """Whether two of an organ's own types are seen, unless only one can tell it. An embryo is like oocytes alone."""
    occurrences = occurrences_of(tree, table)
    is_own = np.array([tissue in occurrence.tissues for occurrence in occurrences])
    is_telling = is_own & [occurrence.tells_tissue for occurrence in occurrences]

    def count_finest(is_counted: np.ndarray) -> int:
        return int(np.sum(tree.covers[np.ix_(is_counted, is_counted)].sum(1) == 1))

    return count_finest(is_own & is_seen) >= min(2, count_finest(is_telling))


def _voters(tree: TypeTree, table: TissueTable, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Marks, for each tissue, the cells that are surely of a type that tells it."""
    telling: dict[str, np.ndarray] = {}
    for position, occurrence in enumerate(occurrences_of(tree, table)):
        if occurrence.tells_tissue:
            for tissue in sorted(occurrence.tissues):
                telling[tissue] = telling.get(tissue, False) | tree.covers[position]
    return {tissue: probabilities[:, types].sum(1) >= SURE_VOTE for tissue, types in telling.items()}

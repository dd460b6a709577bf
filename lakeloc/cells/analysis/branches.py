"""What `compare` tests where some types lie under others: each with all under it, so that they are no rivals."""

from collections import defaultdict
from collections.abc import Sequence

from lakeloc.cells.analysis.counting import TypeCounter
from lakeloc.cells.analysis.levels import TOO_COARSE
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.taxonomy.lineages import LINEAGE_OF_ROOT, is_kind_of


class Branches:
    """The counted names as a tree: a branch is a type with all the types under it, or a whole lineage."""

    def __init__(self, counter: TypeCounter, names: Sequence[str]) -> None:
        self.counter = counter
        self.members = {name: [name] for name in names}
        self.lineages: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self.lineages[counter.broad_type_of(name)].append(name)

        # To a model that is not nested, a coarse type is the cells that are none of the finer ones: a true rival.
        is_nested = not counter.card or counter.card.nested
        if is_nested or counter.level or counter.column == "resolved_type":
            for kin in self.lineages.values():
                for name in kin:
                    self.members[name] += [other for other in kin if self._lies_under(other, name)]
        self.has_subtypes = any(len(members) > 1 for members in self.members.values())
        self.is_flat = not self.has_subtypes and TOO_COARSE not in names
        if self.has_subtypes and not counter.level:
            self._add_lineages()

    def _lies_under(self, name: str, broader: str) -> bool:
        """Two names of one term are what a study tells apart, so neither lies under the other."""
        terms = self.counter.term_of(name), self.counter.term_of(broader)
        return terms[0] != terms[1] and is_kind_of(*terms)

    def _add_lineages(self) -> None:
        """Adds each lineage that no type covers. It also gives its name to a root with subtypes, such as leukocyte."""
        for lineage, kin in self.lineages.items():
            top = next((name for name in kin if len(self.members[name]) == len(kin)), None)
            if not top:
                self.members[lineage] = kin
            elif len(kin) > 1 and self.counter.term_of(top) in LINEAGE_OF_ROOT:
                self.members[lineage] = self.members.pop(top)

    def notes(self) -> dict[str, str]:
        """Returns the sentence on the tree, if some types lie under others."""
        return {"tree": "Each type was tested together with all the types under it."} if self.has_subtypes else {}

    def moved_by_depth(self) -> list[str]:
        """Returns the branches that a cell leaves for a broader one when it has fewer counts."""
        if self.is_flat:
            return []
        if level := self.counter.level:
            return [name for name in self.members if name != UNKNOWN and level.ids.get(name) not in LINEAGE_OF_ROOT]
        whole_lineages = list(map(set, self.lineages.values()))
        return [name for name, members in self.members.items() if set(members) not in whole_lineages]

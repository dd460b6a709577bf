"""A model's types as a tree: which of them lie under which, and the terms of the ontology above them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lakeloc.cells.model.settings import CellSettings
from lakeloc.cells.taxonomy import cell_types, ontology

MORE_LIKELY_THAN_NOT = 0.5
SHARE_OF_THE_KNOWN = 0.9


def column_sums(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Returns `values @ members`. In a dense product, a cell's last digit would depend on the cells beside it.

    The result lies in memory column by column. Values that do so too need no copy, and whole columns are quick to take.
    """
    from scipy import sparse  # reading a card must not load it

    return values @ sparse.csc_matrix(members, dtype=np.float32)


def _rows_of(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns `table[positions]`, column by column in memory."""
    return table.T.take(positions, 1).T


def _first_highest(values: np.ndarray) -> np.ndarray:
    """Returns `values.argmax(1)`, which would first copy values that lie column by column."""
    countdown = np.arange(values.shape[1], 0, -1, dtype=np.int16)
    is_highest = ~(values < values.max(1, keepdims=True))  # all of a row with NaN
    return values.shape[1] - (is_highest * countdown).max(1).astype(int)


@dataclass(frozen=True)
class Node:
    """A name that a cell can be resolved to."""

    name: str
    id: str | None
    members: tuple[int, ...]
    """The positions of the types that are this, or a kind of it."""

    @property
    def lineage(self) -> list[str]:
        if not self.id:
            return [self.name]
        return [ontology.name_of(term) for term in ontology.lineage(self.id)]


@dataclass(frozen=True)
class Calls:
    """What a model says of some cells. Each array has a value for each cell."""

    best: np.ndarray
    """A position among the types."""
    second: np.ndarray
    """The likeliest type that is neither above nor under the best."""
    confidence: np.ndarray
    second_confidence: np.ndarray
    is_unknown: np.ndarray
    node: np.ndarray
    """The position among the nodes of the resolved type, or -1."""
    node_confidence: np.ndarray


@dataclass(frozen=True)
class TypeTree:
    """A model's types, related as their terms are in the ontology, or for an atlas as its `parents` say."""

    types: Sequence[str]
    ids: Mapping[str, str]
    nested: bool
    """Whether a coarse type stands for its descendants too, or else for the cells that are none of them."""
    parents: dict[str, str] | None = None
    """In an atlas, the one broader type of each type that has any."""
    subtype_above: float = CellSettings.subtype_above
    """In an atlas, the share of its parent's probability that a subtype must hold to be named."""

    @classmethod
    def of_atlas(cls, types: Sequence[str], ids: Mapping[str, str]) -> "TypeTree":
        """Puts each type under the finest of the others that the shipped table of types has above it."""
        type_of_term = {term_id: name for name, term_id in ids.items()}
        parents = {}
        for name in types:
            terms = cell_types.broader_terms(ids.get(name), type_of_term)
            broader = [type_of_term[term] for term in terms if term in type_of_term]
            if broader:
                parents[name] = broader[0]
        return cls(types, ids, True, parents)

    @property
    def is_atlas(self) -> bool:
        """Whether a call goes only as far down as the evidence does, so that it is the resolved type too."""
        return self.parents is not None

    def broader_types(self, name: str) -> list[int]:
        """Returns the positions of the types of which this one is a kind, finest first."""
        if self.parents is not None:
            parent = self.parents.get(name)
            return [self.types.index(parent), *self.broader_types(parent)] if parent else []
        if name not in self.ids:
            return []
        ancestors = ontology.finest_first(ontology.ancestry(self.ids[name]) - {self.ids[name]})
        terms = [self.ids.get(other) for other in self.types]
        return [position for ancestor in ancestors for position, term in enumerate(terms) if term == ancestor]

    @cached_property
    def covers(self) -> np.ndarray:
        """Types × types: whether a cell with the row's label may be of the column's type."""
        covers = np.eye(len(self.types), dtype=bool)
        if self.nested:
            for position, name in enumerate(self.types):
                covers[self.broader_types(name), position] = True
        return covers

    @cached_property
    def lineages(self) -> np.ndarray:
        """The position of the broadest type above each type, which is the type itself if there is none."""
        return np.array([[position, *self.broader_types(name)][-1] for position, name in enumerate(self.types)])

    @cached_property
    def nodes(self) -> list[Node]:
        """The names to resolve to: an atlas's own types, or else the terms above the types."""
        if not self.is_atlas:
            return self._terms_above_types()
        members = (tuple(np.flatnonzero(row).tolist()) for row in self.covers)
        return [Node(name, self.ids.get(name), positions) for name, positions in zip(self.types, members, strict=True)]

    def _terms_above_types(self) -> list[Node]:
        """Returns them finest first. Of the terms with the same types under them, the deepest is one."""
        members: dict[str, list[int]] = {}
        without_term = []
        for position, name in enumerate(self.types):
            term_id = self.ids.get(name)
            if term_id in ontology.terms():
                for term in ontology.lineage(term_id):
                    members.setdefault(term, []).append(position)
            else:
                without_term.append(Node(name, None, (position,)))

        deepest: dict[tuple[int, ...], str] = {}
        for term in ontology.finest_first(members):
            deepest.setdefault(tuple(members[term]), term)
        with_term = [Node(ontology.name_of(term), term, positions) for positions, term in deepest.items()]
        return sorted(without_term + with_term, key=lambda node: len(node.members))

    @cached_property
    def membership(self) -> np.ndarray:
        """Types × nodes: 1 where the type lies under the node."""
        table = np.zeros((len(self.types), len(self.nodes)), np.float32)
        for position, node in enumerate(self.nodes):
            table[list(node.members), position] = 1
        return table

    def summed(self, probabilities: np.ndarray) -> np.ndarray:
        """Adds to each type's probability those of the types under it."""
        if self.nested:
            probabilities = column_sums(probabilities, self.covers.T)
        return np.minimum(probabilities, 1)

    def best_types(self, summed: np.ndarray, threshold: float = 0) -> np.ndarray:
        """Goes from each cell's likeliest coarse type down as far as one type is more likely than not."""
        if self.is_atlas:
            return self._descend(summed, threshold)
        best = summed.argmax(1)
        if not self.nested:
            return best
        is_likely = summed >= MORE_LIKELY_THAN_NOT * summed.max(1, keepdims=True)
        depths = self.covers.sum(0)
        return np.where(self.covers[best] & is_likely, depths, 0).argmax(1)

    def _descend(self, summed: np.ndarray, threshold: float) -> np.ndarray:
        """Goes from each cell's likeliest lineage down while one type holds most of its parent and the threshold."""
        parents = [[*self.broader_types(name), position][0] for position, name in enumerate(self.types)]
        lineage = self.lineages[_first_highest(summed)]
        # An unknown cell passes the threshold nowhere, and still gets its best guess.
        floor = np.where(summed.max(1, keepdims=True) >= threshold, threshold, 0)
        fails = (summed < self.subtype_above * summed[:, parents]) | (summed < floor)
        is_cut_off = column_sums(fails.astype(np.float32), self.covers) > 0
        depths = self.covers.sum(0, np.int8)
        return _first_highest((_rows_of(self.covers, lineage) & ~is_cut_off) * depths)

    def _resolve(self, probabilities: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns each cell's finest node whose probability passes the threshold, or -1; and that probability.

        With few genes the threshold is low, so a node must also leave little to the types outside it.
        """
        # CellTypist judges each type on its own. Two likely ones share the cell, which gets what they have in common.
        probabilities = probabilities / np.maximum(probabilities.sum(1, keepdims=True), 1)
        summed = np.minimum(probabilities @ self.membership, 1)
        needed = np.maximum(threshold, SHARE_OF_THE_KNOWN * probabilities.sum(1))
        sizes = self.membership.sum(0)
        best = np.where(summed >= needed[:, None], summed / 2 - sizes, -np.inf).argmax(1)
        confidence = summed[np.arange(len(best)), best]
        return np.where(confidence >= needed, best, -1), confidence

    def calls(self, probabilities: np.ndarray, threshold: float = 0) -> Calls:
        """Turns cells × types of probabilities into the calls. Cells under the threshold are unknown."""
        summed = self.summed(probabilities)
        best = self.best_types(summed, threshold)
        is_related = _rows_of(self.covers | self.covers.T, best)
        second = _first_highest(np.where(is_related, -1, summed))
        cells = np.arange(len(best))
        confidence = summed[cells, best]
        if self.is_atlas:
            node = np.where(confidence >= threshold, best, -1)
            node_confidence = confidence
        else:
            node, node_confidence = self._resolve(probabilities, threshold)
        return Calls(
            best=best,
            second=second,
            confidence=confidence,
            second_confidence=summed[cells, second],
            is_unknown=summed.max(1) < threshold,
            node=node,
            node_confidence=node_confidence,
        )

"""A model with and without its second stage. The types that only the second stage names come last on the card."""

from dataclasses import replace

import pyarrow as pa

from lakeloc.cells.model.second_stage import SPLITS
from lakeloc.cells.store.records import CellCard
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.lake.models.stored import StoredModel


def first_stage(model: StoredModel[CellCard]) -> StoredModel[CellCard]:
    """Returns the model as its network alone, which is the part that training changes."""
    card = model.card
    if SPLITS not in card.tables:
        return model
    labels = card.labels[: len(model.arrays()["linear.bias"])]
    tables = [name for name in card.tables if name != SPLITS]
    return replace(model, card=_with_types(card, labels, card.label_ids).model_copy(update={"tables": tables}))


def splits_of(model: StoredModel[CellCard]) -> pa.Table | None:
    """Returns the table of a model's second stage, if it has one."""
    return model.table(SPLITS) if SPLITS in model.card.tables else None


def with_subtypes(card: CellCard, splits: pa.Table) -> CellCard:
    """Returns the card of a first stage, with the types that these splits add to it."""
    terms = dict.fromkeys(splits["outcomes"].combine_chunks().flatten().to_pylist())
    added = {ontology.name_of(term): term for term in terms if term not in card.label_ids.values()}
    return _with_types(card, list(dict.fromkeys([*card.labels, *added])), card.label_ids | added)


def _with_types(card: CellCard, labels: list[str], ids: dict[str, str]) -> CellCard:
    tree = TypeTree.of_atlas(labels, {name: ids[name] for name in labels if name in ids})
    return card.model_copy(update={"labels": labels, "label_ids": dict(tree.ids), "parents": tree.parents})

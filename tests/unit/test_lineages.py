"""The lineages, and which term is a kind of which."""

import pytest

from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.lineages import broad_type, finest_above, is_kind_of, lineage_of
from lakeloc.lake.models.stored import StoredModel, ready_made


def term(name):
    return ontology.match(name)[0]


@pytest.mark.parametrize("atlas", ["human-atlas", "mouse-atlas"])
def test_a_cell_keeps_its_lineage_however_broad_its_name_gets(atlas):
    card = StoredModel.at(ready_made()[atlas]).card
    lineages = {name: lineage_of(card.label_ids[name]) for name in card.labels}
    assert all(lineages.values())
    assert all(lineages[name] == lineages[parent] for name, parent in card.parents.items())


def test_a_type_outside_the_lineages_is_its_own_broad_type():
    assert broad_type("Tregs", term("regulatory T cell")) == "immune"
    assert broad_type("clone A", None) == "clone A"
    assert broad_type("blood", term("hematopoietic cell")) == "blood"


@pytest.mark.parametrize(
    "finer, broader, expected",
    [
        ("T cell", "T cell", True),
        ("T cell", "leukocyte", True),
        ("leukocyte", "T cell", False),
        ("pericyte", "stromal cell", True),  # by the table of types alone
        ("smooth muscle cell", "muscle cell", True),  # by the ontology alone
        ("pancreatic D cell", "neuron", False),  # in spite of the ontology
    ],
)
def test_a_kind_is_one_that_a_biologist_would_accept(finer, broader, expected):
    assert is_kind_of(term(finer), term(broader)) == expected


def test_the_finest_of_several_broader_terms_is_found():
    candidates = [term("stromal cell"), term("mural cell"), term("T cell")]
    assert finest_above(term("pericyte"), candidates) == term("mural cell")
    assert finest_above(term("hepatocyte"), candidates) is None

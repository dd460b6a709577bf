"""Judging a call by its lineage: usable, true but coarser, flagged, or confidently wrong. It is model-labelled."""

from functools import cache

from lakeloc.cells.store.vocabulary import LEFT_OUT, read_terms
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.pipelines.jobfile import SHIPPED

USABLE = "usable"
COARSER = "coarser"
FLAGGED = "flagged"
WRONG = "wrong"

# A term counts under the first that has it, since the ontology makes microglia glial and ependyma epithelial too.
LINEAGES = {
    "T or NK": ["T cell", "innate lymphoid cell"],
    "B or plasma": ["lymphocyte of B lineage"],
    "myeloid": ["myeloid leukocyte", "mononuclear phagocyte"],
    "progenitor or erythroid": ["hematopoietic precursor cell", "erythroid lineage cell", "megakaryocyte"],
    "endothelial": ["endothelial cell"],
    "adipocyte": ["adipocyte"],
    "stromal": ["stromal cell", "mural cell", "smooth muscle cell", "myofibroblast cell"],
    "glial": ["glial cell"],
    "epithelial": ["epithelial cell", "basal cell"],
    "neuron": ["neuron"],
}
MORE_TRUE_TERMS = {
    "ILC": "innate lymphoid cell",
    "Mono prog.": "monocyte",
    "malignant_93": "glial cell",
    "malignant_97": "glial cell",
    "malignant_MGH36": "glial cell",
    "malignant_MGH53": "glial cell",
    "T CD4 naive": "T cell",
    "T CD4 memory": "T cell",
    "T CD8 naive": "T cell",
    "T CD8 memory": "T cell",
    "tumor 5": "epithelial cell",
    "tumor 9": "epithelial cell",
    "tumor 12": "epithelial cell",
}
ALSO_RIGHT = {
    "Gran/Mono prog.": "myeloid",
    "Mono prog.": "progenitor or erythroid",
    "Neutro prog.": "progenitor or erythroid",
}
"""Committed progenitors lie between two lineages."""
NOT_SCORED = {"Ambiguous", "neutrophil", "mDC", "pDC"}
"""MERFISH's undecided cells, and the CosMx labels that fail their own markers."""


def term_id(name):
    return ontology.match(name)[0]


@cache
def lineage_of(term):
    ancestry = ontology.ancestry(term)
    return next((name for name, roots in LINEAGES.items() if not ancestry.isdisjoint(map(term_id, roots))), None)


@cache
def true_term(label):
    """Returns the term that a study's label means, or None if the label is not scored."""
    if label in NOT_SCORED:
        return None
    if label in MORE_TRUE_TERMS:
        return term_id(MORE_TRUE_TERMS[label])
    term = read_terms(str(SHIPPED / "terms/whole-body.csv")).get(label) or term_id(label)
    return None if term == LEFT_OUT else term


@cache
def verdict(label, call, tissue):
    """Judges one call, which is a term's id, or None for a flagged cell."""
    if call is None:
        return FLAGGED
    truth = true_term(label)
    in_lineage = lineage_of(call) and lineage_of(call) in (lineage_of(truth), ALSO_RIGHT.get(label))
    if in_lineage and TissueTable.read().occurrence(call).includes(tissue):
        return USABLE
    return COARSER if call in ontology.ancestry(truth) else WRONG

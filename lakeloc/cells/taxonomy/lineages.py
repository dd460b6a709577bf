"""How terms are related: which is a kind of which, and the one lineage in which each lies."""

from collections.abc import Iterable
from functools import cache
from itertools import takewhile

from lakeloc.cells.taxonomy import cell_types, ontology

HEMATOPOIETIC_CELL = "CL:0000988"
LINEAGE_OF_ROOT = {
    "CL:0000738": "immune",  # leukocyte
    "CL:0000763": "immune",  # myeloid cell, by which authors mean no red cells
    "CL:0008001": "hematopoietic precursor",
    "CL:0000764": "erythroid",
    "CL:0000556": "megakaryocytic",
    "CL:0000233": "megakaryocytic",  # platelet
    "CL:0000066": "epithelial",
    "CL:0000077": "mesothelial",
    "CL:0000115": "endothelial",
    "CL:0000499": "stromal",  # with mural and smooth muscle cells, which few counts do not tell from fibroblasts
    "CL:0008019": "stromal",  # mesenchymal cell
    "CL:0000134": "stromal",  # mesenchymal stem cell
    "CL:0000186": "stromal",  # myofibroblast
    "CL:0000136": "stromal",  # adipocyte
    "CL:0000187": "muscle",
    "CL:0000594": "muscle",  # satellite cell
    "CL:0002319": "neural",
    "CL:0000540": "neural",  # neuron
    "CL:0000125": "neural",  # glial cell
    "CL:0011020": "neural",  # neural progenitor cell
    "CL:0000148": "melanocytic",
    "CL:0000586": "germ",
    "CL:0000007": "embryonic",  # early embryonic cell
    "CL:0002248": "embryonic",  # pluripotent stem cell, which the ontology calls somatic
}
"""An atlas gives a cell with fewer counts a broader name, up to one of these roots and never past it."""
GROUPS_OF_TYPES = {
    *LINEAGE_OF_ROOT,
    "CL:0000542",  # lymphocyte
    "CL:0000945",  # lymphocyte of B lineage
    "CL:0000766",  # myeloid leukocyte
    "CL:0000094",  # granulocyte
    "CL:0000164",  # enteroendocrine cell
    "CL:0008024",  # pancreatic endocrine cell
    "CL:0002563",  # intestinal epithelial cell
    "CL:0002518",  # kidney epithelial cell
}
"""The terms whose kinds count as types of their own, and not as subtypes of one."""


@cache
def is_kind_of(term_id: str | None, broader_id: str | None) -> bool:
    """Whether a term is the broader one or lies under it, by the ontology or by the table of types."""
    if not term_id or not broader_id or broader_id in ontology.UNINFORMATIVE:
        return False
    if lineage_of(term_id) == "epithelial" and lineage_of(broader_id) not in (None, "epithelial"):
        return False  # the ontology makes a delta cell a neuron, and a Sertoli cell mesothelial
    return any(broader_id in ontology.ancestry(term) for term in [term_id, *cell_types.broader_terms(term_id)])


def are_kin(term_id: str | None, other_id: str | None) -> bool:
    """Whether one of two terms is a kind of the other."""
    return is_kind_of(term_id, other_id) or is_kind_of(other_id, term_id)


def finest_above(term_id: str | None, candidates: Iterable[str]) -> str | None:
    """Returns the finest of the candidates that a term is a kind of, which may be the term itself."""
    above = ontology.finest_first(candidate for candidate in candidates if is_kind_of(term_id, candidate))
    return max(above, key=lambda term: sum(is_kind_of(term, other) for other in above), default=None)


@cache
def lineage_of(term_id: str | None) -> str | None:
    """Returns the name of a term's lineage, or None for a term that is above the lineages or in none of them."""
    terms = [term_id, *cell_types.broader_terms(term_id, LINEAGE_OF_ROOT)]
    return next((LINEAGE_OF_ROOT[term] for term in terms if term in LINEAGE_OF_ROOT), None)


def broad_type(name: str, term_id: str | None) -> str:
    """Returns the lineage of a type. One that has no term, or lies in no lineage, is its own broad type."""
    return lineage_of(term_id) or name


def main_type(term_id: str) -> str | None:
    """Returns the name of the type that a term is a subtype of, such as T cell. A group of types has none."""
    terms = takewhile(lambda term: term not in GROUPS_OF_TYPES, [term_id, *cell_types.broader_terms(term_id)])
    names = [ontology.name_of(term) for term in terms if cell_types.is_listed(term) and lineage_of(term)]
    return names[-1] if names else None

"""`--level`: counting cells under chosen terms of the ontology, such as T cell and monocyte."""

from collections.abc import Sequence

from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.taxonomy import cell_types, ontology
from lakeloc.errors import InputError

OTHER = "other"
SHARE_OF_KINDS = 0.1
"""The ontology has odd terms under almost any two types, so one or two shared kinds do not make them overlap."""


class Level:
    """The terms that a user wants cells counted under."""

    def __init__(self, typed: Sequence[str], types: Sequence[str] = ()) -> None:
        """Reads terms by id, name or usual label, or any of the `types` that have no term. Commas separate them."""
        self.ids: dict[str, str | None] = {}
        pieces = [piece for text in typed for piece in text.split(",") if piece.strip()]
        tissue = ontology.tissue_of([*types, *map(str.strip, pieces)])
        while pieces:
            for n_pieces in range(len(pieces), 0, -1):  # a term's own name may hold commas
                text = ",".join(pieces[:n_pieces]).strip()
                term_id = ontology.match(text, tissue)[0]
                if term_id or text in types:
                    break
            else:
                raise InputError(f"--level: {text!r} is no term of the Cell Ontology. Give a name or an id.")
            self.ids[ontology.name_of(term_id) if term_id else text] = term_id
            pieces = pieces[n_pieces:]

    def place(self, name: str | None, term_id: str | None) -> str:
        """Returns the finest of the terms that a type lies under. A type that only may lie under one is unknown."""
        if name is None:
            return UNKNOWN
        if not term_id:
            return name if name in self.ids else OTHER
        terms = [term for term in self.ids.values() if term]
        for ancestor in ontology.lineage(term_id):
            if ancestor in terms:
                return ontology.name_of(ancestor)
        return UNKNOWN if any(_may_lie_under(term_id, term) for term in terms) else OTHER


def _may_lie_under(resolved: str, term: str) -> bool:
    """Whether a cell that is known only to be of the resolved type could be a kind of the term."""
    if resolved in ontology.ancestry(term):
        return True
    if resolved in cell_types.broader_terms(term) or term in cell_types.broader_terms(resolved):
        return True
    kinds = [kind for kind in ontology.terms() if resolved in ontology.ancestry(kind)]
    n_shared = sum(term in ontology.ancestry(kind) for kind in kinds)
    return n_shared > 0 and n_shared >= SHARE_OF_KINDS * len(kinds)

"""`--level`: counting cells under chosen terms of the ontology, such as T cell and monocyte."""

from collections.abc import Sequence

from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.lineages import finest_above, is_kind_of
from lakeloc.errors import InputError

OTHER = "other"
TOO_COARSE = "too coarse"
"""The name of the cells whose type is known, and may or may not lie under one of the terms."""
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

    def place(self, name: str, term_id: str | None) -> str:
        """Returns the finest of the terms that a type lies under, or else TOO_COARSE or OTHER."""
        if not term_id:
            return name if name in (*self.ids, UNKNOWN) else OTHER
        terms = [term for term in self.ids.values() if term]
        if broader := finest_above(term_id, terms):
            return ontology.name_of(broader)
        kinds = [kind for kind in ontology.terms() if is_kind_of(kind, term_id)]
        return TOO_COARSE if any(_overlaps(kinds, term) for term in terms) else OTHER


def _overlaps(kinds: Sequence[str], term: str) -> bool:
    """Whether a cell that is known only to be one of these kinds could be a kind of the term."""
    n_shared = sum(is_kind_of(kind, term) for kind in kinds)
    return term in kinds or n_shared > SHARE_OF_KINDS * len(kinds)

"""The functions that `lakeloc query` adds to SQL."""

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.taxonomy import lineages, ontology
from lakeloc.errors import InputError


def is_a(term_ids: pa.ChunkedArray, broader: pa.ChunkedArray) -> pa.Array:
    """Tells for each id whether its term is the broader one, or lies under it. That is given by name or by id."""
    distinct = pc.unique(term_ids)
    positions = pc.index_in(term_ids, distinct)
    answers = pa.repeat(False, len(term_ids))
    for typed in pc.unique(broader).to_pylist():
        broader_id = ontology.match(typed)[0]
        if not broader_id:
            raise InputError(f"is_a: {typed!r} is no term of the Cell Ontology. Give a name or an id.")
        is_under = pa.array([lineages.is_kind_of(term_id, broader_id) for term_id in distinct.to_pylist()])
        answers = pc.if_else(pc.equal(broader, typed), is_under.take(positions), answers)
    return answers

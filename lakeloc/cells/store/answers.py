"""From a model's best guess to the study's answer. Each column adds one step to the one before it.

best_guess → cell_type (quality, the flag and malignancy) → final_type (corrections) → broad_type (its lineage)
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.labels import MALIGNANT, MALIGNANT_ID, UNKNOWN, is_ok
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CORRECTED_BY_NAME, CORRECTION
from lakeloc.cells.taxonomy.lineages import broad_type, is_kind_of, lineage_of

WAS_REVIEWED = "was_reviewed"
"""The column that marks the corrections which were made with this very model's calls in view."""


def with_answers(calls: pa.Table, term_ids: Mapping[str, str]) -> pa.Table:
    """Adds `cell_type` and `final_type` with their ids, `is_corrected` and `broad_type` to a model's calls.

    `term_ids` has the term of each correction that has one.
    """
    is_good = pc.and_(is_ok(calls), calls["best_guess"].is_valid())
    cell_type = pc.if_else(is_good, pc.if_else(calls["is_unknown"], UNKNOWN, calls["best_guess"]), None)
    cell_type_id = pc.if_else(pc.and_not(is_good, calls["is_unknown"]), calls["best_guess_id"], None)
    is_malignant = pc.and_(is_good, calls["is_malignant"].fill_null(False))
    cell_type = pc.if_else(is_malignant, MALIGNANT, cell_type)
    cell_type_id = pc.if_else(is_malignant, MALIGNANT_ID, cell_type_id)

    correction_id = map_distinct(term_ids.get, pa.string(), calls[CORRECTION])
    is_finer = map_distinct(_is_finer, pa.bool_(), cell_type_id, correction_id)
    keeps_its_call = pc.and_not(is_finer, calls[WAS_REVIEWED])
    is_a_cell = pc.or_(is_good, calls[CORRECTED_BY_NAME].is_valid())
    is_corrected = pc.and_not(pc.and_(calls[CORRECTION].is_valid(), is_a_cell), keeps_its_call)

    final_type = pc.if_else(is_corrected, calls[CORRECTION], cell_type)
    final_type_id = pc.if_else(is_corrected, correction_id, cell_type_id)
    sure_id = pc.if_else(is_corrected, None, calls["resolved_type_id"])
    answers = {
        "cell_type": cell_type,
        "cell_type_id": cell_type_id,
        "final_type": final_type,
        "final_type_id": final_type_id,
        "is_corrected": is_corrected,
        "broad_type": map_distinct(_broad_type, pa.string(), final_type, final_type_id, sure_id),
    }
    return with_columns(calls, answers)


def _is_finer(call_id: str | None, correction_id: str | None) -> bool:
    return call_id != correction_id and is_kind_of(call_id, correction_id)


def _broad_type(final_type: str | None, term_id: str | None, sure_id: str | None) -> str | None:
    """Returns a cell's lineage. An unknown cell has one if the model is sure of a term that lies within it."""
    if final_type == UNKNOWN:
        return lineage_of(sure_id) or UNKNOWN
    return final_type and broad_type(final_type, term_id)


def map_distinct(function: Callable[..., Any], kind: pa.DataType, *columns: pa.ChunkedArray) -> pa.ChunkedArray:
    """Applies a function to each row of some columns of text, and calls it once for each distinct row."""
    join = partial(pc.binary_join_element_wise, null_handling="replace")
    keys = join(*columns, "\x1f").combine_chunks().dictionary_encode().indices
    first_rows = np.unique(keys, return_index=True)[1]
    arguments = (column.take(first_rows).to_pylist() for column in columns)
    return pa.chunked_array([pa.array(map(function, *arguments), kind).take(keys)])

"""The migration of `cell_predictions` from formats 1 to 3, in which `cell_type` held the best guess."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.answers import WAS_REVIEWED, with_answers
from lakeloc.cells.store.labels import samples_of_part
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CORRECTED_BY_NAME, CORRECTION, PREDICTIONS
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.root import Lake


def upgrader(lake: Lake, reference: str) -> Callable[[pa.Table], pa.Table]:
    """Returns the function that gives today's columns to old predictions of a version of a dataset."""
    dataset: Dataset[Any] = Dataset.open(lake, reference)
    manifest = dataset.manifest
    encoded = (samples_of_part(dataset, part).dictionary_encode() for part in manifest.parts)
    samples = pa.chunked_array(chunk for column in encoded for chunk in column.chunks).combine_chunks()
    term_ids = manifest.term_ids()

    def upgrade(rows: pa.Table) -> pa.Table:
        if "best_guess" in rows.column_names:
            return rows
        rows = PREDICTIONS.conform(rows)
        calls = {
            "sample": samples.take(rows["row"]),
            "best_guess": rows["cell_type"],
            "best_guess_id": rows["cell_type_id"],
            CORRECTION: pc.if_else(rows["is_corrected"], rows["final_type"], None),
            CORRECTED_BY_NAME: pa.nulls(rows.num_rows),
            WAS_REVIEWED: pa.repeat(True, rows.num_rows),
        }
        rows = with_answers(with_columns(rows, calls), term_ids)
        return with_columns(rows, {"voted_type": pc.if_else(rows["cell_type"].is_valid(), rows["voted_type"], None)})

    return upgrade

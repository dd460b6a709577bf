"""A finer model's calls on some cells, merged into a study's result."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.predictor import CALLS
from lakeloc.cells.store.answers import map_distinct
from lakeloc.cells.store.labels import MALIGNANT, UNKNOWN
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.taxonomy.lineages import broad_type, is_kind_of
from lakeloc.results.predictions import Predictions

MERGED = [*CALLS, "lineage", "cell_type", "cell_type_id"]


def merged_rows(study: Predictions[CellManifest], finer: Predictions[CellManifest]) -> Iterator[pa.Table]:
    """Yields the study's rows, with the finer model's call wherever that says more.

    A cell keeps its call if the finer one is unknown or broader. It keeps its quality, and any correction.
    """
    calls = finer.read(columns=["row", *MERGED])
    calls = calls.filter(pc.invert(pc.is_in(calls["cell_type"], pa.array([UNKNOWN, MALIGNANT, None])))).combine_chunks()
    position_of_row = np.full(study.dataset.manifest.n_rows, -1)
    position_of_row[calls["row"].to_numpy()] = np.arange(len(calls))

    for rows in study.batches():
        positions = position_of_row[rows["row"].to_numpy()]
        new = calls.take(pa.array(positions, mask=positions < 0))
        is_broader = map_distinct(_is_broader, pa.bool_(), new["cell_type_id"], rows["cell_type_id"])
        may_change = pc.and_(new["row"].is_valid(), pc.not_equal(rows["cell_type"], MALIGNANT).fill_null(False))
        is_taken = pc.and_not(may_change, is_broader)
        changes = {name: pc.if_else(is_taken, new[name], rows[name]) for name in MERGED}

        is_final = pc.and_not(is_taken, rows["is_corrected"])
        lineages = map_distinct(broad_type, pa.string(), new["cell_type"], new["cell_type_id"])
        changes["final_type"] = pc.if_else(is_final, new["cell_type"], rows["final_type"])
        changes["final_type_id"] = pc.if_else(is_final, new["cell_type_id"], rows["final_type_id"])
        changes["broad_type"] = pc.if_else(is_final, lineages, rows["broad_type"])
        yield with_columns(rows, changes)


def _is_broader(new_id: str | None, old_id: str | None) -> bool:
    return new_id != old_id and is_kind_of(old_id, new_id)

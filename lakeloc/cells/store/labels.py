"""Where each stored cell's label came from: its file, or a user's correction. And which cells count."""

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.records import CORRECTED_LABEL, CORRECTION, FILE_LABEL, CellManifest, CellPart
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import LABEL, Dataset, read_index
from lakeloc.lake.root import Lake
from lakeloc.storage.parquet import read_parquet

UNKNOWN = "unknown"
"""The correction of a cell whose label the user has taken away, and the name that flagged cells are counted under."""
MALIGNANT = "malignant cell"
MALIGNANT_ID = "CL:0001064"


def is_ok(rows: pa.Table) -> pa.ChunkedArray:
    """Marks the predictions whose quality is `ok`. Rows whose quality was not judged count as such."""
    return pc.equal(rows["quality"], "ok").fill_null(True)


def is_good_cell(rows: pa.Table) -> pa.ChunkedArray:
    """Marks the predictions that count: those with a final type."""
    return rows["final_type"].is_valid()


def samples_of_part(dataset: Dataset[CellManifest], part: CellPart) -> pa.ChunkedArray:
    """Returns the sample of each cell of a part."""
    column = dataset.manifest.sample_column or SAMPLE
    return read_index(dataset.lake, part, [column])[column].fill_null(dataset.manifest.sample_of(part))


def label_origins(lake: Lake, part: CellPart, index: pa.Table | None = None) -> dict[str, pa.ChunkedArray]:
    """Returns the columns CORRECTION and FILE_LABEL for a whole part. `index` spares reading its labels again."""
    if part.has_corrections:
        stored = read_index(lake, part, [CORRECTION, FILE_LABEL])
        return {CORRECTION: stored[CORRECTION], FILE_LABEL: stored[FILE_LABEL]}

    labels = (read_index(lake, part, [LABEL]) if index is None else index)[LABEL]
    file_labels = _labels_before_format_3(lake, part) if CORRECTED_LABEL in part.amended else None
    if file_labels is None:
        return {CORRECTION: pa.chunked_array([pa.nulls(len(labels), pa.string())]), FILE_LABEL: labels}
    is_changed = pc.not_equal(labels.fill_null(UNKNOWN), file_labels.fill_null(UNKNOWN))
    return {CORRECTION: pc.if_else(is_changed, labels.fill_null(UNKNOWN), None), FILE_LABEL: file_labels}


def _labels_before_format_3(lake: Lake, part: CellPart) -> pa.ChunkedArray | None:
    """Format 2 wrote corrections over the labels. The index that the part was stored with tells which they are."""
    first_index = f"{part.path.removesuffix('.zarr')}.parquet"
    return read_parquet(lake.url(first_index), [LABEL])[LABEL] if lake.exists(first_index) else None

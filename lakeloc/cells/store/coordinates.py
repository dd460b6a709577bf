"""Where spatial platforms keep each cell's place in its section."""

from lakeloc.cells.store.parts import has_embedding
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.lake.records.datasets import Dataset, match_column, read_index

EMBEDDINGS = ("spatial", "X_spatial")
COORDINATE_COLUMNS = (
    ("x_centroid", "y_centroid"),  # Xenium
    ("CenterX_global_px", "CenterY_global_px"),  # CosMx
    ("center_x", "center_y"),  # MERSCOPE
    ("pxl_col_in_fullres", "pxl_row_in_fullres"),  # Visium
)


def is_spatial(dataset: Dataset[CellManifest], part: CellPart) -> bool:
    """Whether a part's cells have coordinates, or a field of view."""
    if any(has_embedding(dataset.lake, part, key) for key in EMBEDDINGS):
        return True
    names = ["fov", *(x for x, _ in COORDINATE_COLUMNS)]
    matches = (match_column(name, dataset.manifest.columns) for name in names)
    columns = [column for column in matches if column]
    if not columns:
        return False
    return any(column.null_count < part.n_rows for column in read_index(dataset.lake, part, columns).columns)

"""Predictions as the columns that an AnnData's `obs`, or R, can hold."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CellManifest

EXPORTED = (
    "final_type",
    "broad_type",
    "is_corrected",
    "cell_type",
    "cell_type_id",
    "best_guess",
    "best_guess_id",
    "confidence",
    "is_unknown",
    "second_type",
    "second_confidence",
    "voted_type",
    "resolved_type",
    "resolved_type_id",
    "resolved_confidence",
    "sample",
    "quality",
    "doublet_score",
    "doublet_types",
    "is_malignant",
    "cnv_score",
)


def with_joined_doublet_types(rows: pa.Table) -> pa.Table:
    """Returns predictions with a doublet's two types as one text, since AnnData and R keep no lists in a column."""
    return with_columns(rows, {"doublet_types": pc.binary_join(rows["doublet_types"], " + ")})


def with_metrics(rows: pa.Table, manifest: CellManifest) -> pa.Table:
    """Returns predictions without `obs_numbers`, and with a column for each metric that the files lack themselves."""
    metrics = {name: pc.map_lookup(rows["obs_numbers"], name, "first") for name in manifest.computed_columns()}
    return with_columns(rows.drop_columns("obs_numbers"), metrics)


def as_obs_frame(rows: pa.Table) -> pd.DataFrame:
    """Returns predictions as a data frame that can be joined onto `obs` and saved."""
    frame = with_joined_doublet_types(rows).to_pandas().astype({"is_malignant": "boolean"})
    # AnnData cannot save a text column that is all None.
    empty = [name for name, column in frame.items() if column.dtype.kind == "O" and column.isna().all()]
    return frame.astype(dict.fromkeys(empty, "category"))

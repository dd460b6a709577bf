"""The tables' columns. A released table gains none without a migration: files that differ break a glob."""

import pyarrow as pa

from lakeloc.lake.root import FORMAT_VERSION

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()
TEXTS, TEXT_MAP, SCORES = pa.list_(TEXT), pa.map_(TEXT, TEXT), pa.map_(TEXT, REAL)
PATCHES = pa.list_(pa.struct({"x": WHOLE, "y": WHOLE, "size": WHOLE, "score": REAL}))
MOMENT = pa.timestamp("us", tz="UTC")
FORMAT_KEY = b"lakeloc.format_version"


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={FORMAT_KEY: str(FORMAT_VERSION)})


def _result(**columns: pa.DataType) -> pa.Schema:
    """`dataset` and `model` are in the path only: Spark and Athena refuse a column that is in both."""
    return _schema(**columns, run=TEXT, dataset_version=WHOLE, model_version=WHOLE)


RESULTS = {
    "cell_predictions": _result(
        row=WHOLE, cell_id=TEXT, source=TEXT, split=TEXT, cell_type=TEXT, cell_type_id=TEXT, confidence=REAL,
        is_unknown=pa.bool_(), second_type=TEXT, second_confidence=REAL, voted_type=TEXT, true_type=TEXT, obs=TEXT_MAP,
    ),
    "image_predictions": _result(
        row=WHOLE, image_id=TEXT, protein=TEXT, tissue=TEXT, split=TEXT, locations=TEXTS, scores=SCORES,
        stained_fraction=REAL, is_unknown=pa.bool_(), patches=PATCHES, true_locations=TEXTS, meta=TEXT_MAP,
    ),
    "protein_predictions": _result(
        protein=TEXT, meta=TEXT_MAP, split=TEXT, n_images=WHOLE, locations=TEXTS, scores=SCORES, true_locations=TEXTS,
    ),
    "metrics": _result(split=TEXT, level=TEXT, branch=TEXT, label=TEXT, metric=TEXT, value=REAL, support=WHOLE),
    "confusion": _result(split=TEXT, level=TEXT, branch=TEXT, true_label=TEXT, predicted_label=TEXT, n=WHOLE),
    "markers": _result(label=TEXT, gene=TEXT, rank=WHOLE, score=REAL),
    "curves": _result(stage=TEXT, step=WHOLE, split=TEXT, metric=TEXT, value=REAL),
    "sweeps": _result(settings=TEXT_MAP, metric=TEXT, mean=REAL, sd=REAL, n=WHOLE),
}  # fmt: skip

RUNS = _schema(
    run=TEXT, attempt=TEXT, parent_run=TEXT, kind=TEXT, status=TEXT, dataset=TEXT, dataset_version=WHOLE, model=TEXT,
    model_version=WHOLE, source=TEXT, spec=TEXT, lakeloc_version=TEXT, started_at=MOMENT, finished_at=MOMENT,
    n_rows=WHOLE, species=TEXT, genes_found=WHOLE, genes_expected=WHOLE, unknown_fraction=REAL, warnings=TEXTS,
    error=TEXT,
)  # fmt: skip


def with_partitions(table: str) -> pa.Schema:
    """A table as its readers see it."""
    return RUNS if table == "runs" else RESULTS[table].append(pa.field("dataset", TEXT)).append(pa.field("model", TEXT))

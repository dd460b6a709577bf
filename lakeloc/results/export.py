"""Predictions as Parquet, CSV or AnnData, and a model as a folder."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.models import CARD, WEIGHTS, StoredModel
from lakeloc.lake.schemas import with_partitions
from lakeloc.results.predictions import Predictions
from lakeloc.results.spreadsheet import write_csv


def export_predictions(predictions: Predictions, target: str, onto: str | None) -> None:
    suffix = Path(target).suffix.lower()
    if suffix not in (".parquet", ".csv", ".h5ad") or (onto and suffix != ".h5ad"):
        raise InputError(f"{target}: give --to a name that ends in .h5ad{'' if onto else ', .csv or .parquet'}.")
    if target in (onto, *predictions.dataset.manifest["sources"]):
        raise InputError(f"{target} is your own file, which lakeloc never changes. Give --to another name.")
    with storage.creating(target) as draft:
        if suffix == ".parquet":
            with pq.ParquetWriter(draft, with_partitions(predictions.table)) as writer:
                for rows in _with_names(predictions):
                    writer.write_table(rows)
        elif suffix == ".csv":
            with open(draft, "w", encoding="utf-8", newline="") as file:
                write_csv(_flat(predictions), file)
        else:
            from lakeloc.results import annotated

            predictions.require_cells("AnnData")
            if onto:
                annotated.write_onto(predictions, onto, draft)
            else:
                annotated.write_dataset(predictions, draft)


def _with_names(predictions: Predictions) -> Iterator[pa.Table]:
    for rows in predictions.batches():
        for column in ("dataset", "model"):
            rows = rows.append_column(column, pa.repeat(getattr(predictions.publication, column), rows.num_rows))
        yield rows


def _flat(predictions: Predictions) -> Iterator[pa.Table]:
    if predictions.dataset.family != "cells":
        yield from _with_names(predictions)
        return
    from lakeloc.results.annotated import cell_names

    names = pa.array(cell_names(predictions.dataset)["name"])  # R wants distinct row names, in the first column
    for rows in _with_names(predictions):
        yield rows.drop_columns("obs").add_column(0, "cell", names.take(rows["row"]))


def export_model(model: StoredModel, folder: str) -> None:
    """Everything but the splits, which mean nothing away from the model's dataset."""
    if Path(folder).suffix.lower() in (".parquet", ".csv", ".h5ad"):
        raise InputError(
            f"To write predictions to {folder}, "
            f"name the dataset: lakeloc export DATASET --model {model.name} --to FILE."
        )
    if storage.files(folder):
        raise InputError(f"{folder} is not empty. Give --to a new folder.")
    for name in [WEIGHTS, *(f"{table}.parquet" for table in model.card["tables"]), CARD]:
        with storage.creating(f"{folder}/{name}") as draft:
            draft.write_bytes(storage.read(f"{model.folder}/{name}"))

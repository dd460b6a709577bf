"""Predictions as a file, and a model as a folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.models.stored import CARD, README, WEIGHTS, StoredModel
from lakeloc.results.model_card import readme, scores_in_readme
from lakeloc.results.predictions import Predictions
from lakeloc.results.spreadsheet import csv_pieces

REPORT_SUFFIXES = (".html", ".htm", ".pdf")


@dataclass(frozen=True)
class ExportOptions:
    """The options of `lakeloc export` for predictions."""

    onto: str | None = None
    """The user's own file, of which the export is then a copy."""
    one_scale: bool = False
    verbatim: bool = False
    slide: str | None = None
    where: Sequence[str] = ()


@dataclass(frozen=True)
class Writer:
    """One format of an export."""

    write: Callable[[Predictions[Any], Path, ExportOptions], None]
    holds_the_data: bool = False
    """Whether the file has the data too, and so can be a copy of the user's own with the predictions added."""


def write_rows_as_csv(rows: Iterable[pa.Table], path: Path, options: ExportOptions) -> None:
    with open(path, "wb") as file:
        file.writelines(csv_pieces(rows, verbatim=options.verbatim))


def _write_csv(predictions: Predictions[Any], path: Path, options: ExportOptions) -> None:
    write_rows_as_csv(predictions.with_partitions(), path, options)


def _write_parquet(predictions: Predictions[Any], path: Path, options: ExportOptions) -> None:
    with pq.ParquetWriter(path, predictions.table.with_partitions) as writer:
        for rows in predictions.with_partitions():
            writer.write_table(rows)


COMMON_WRITERS = {".csv": Writer(_write_csv), ".parquet": Writer(_write_parquet)}


def export_model(model: StoredModel[Any], folder: str, scores: str = "") -> None:
    """Copies a model to a new folder, with a README. The splits stay behind: they mean nothing without the dataset."""
    if storage.files(folder):
        raise InputError(f"{folder} is not empty. Give --to a new folder.")

    table_files = [f"{table}.parquet" for table in model.card.tables]
    for name in [WEIGHTS, *table_files, CARD]:
        with storage.creating(f"{folder}/{name}") as draft:
            draft.write_bytes(model.read(name))

    with storage.creating(f"{folder}/{README}") as draft:
        scores = scores or "\n".join(scores_in_readme(model))
        draft.write_bytes(readme(model.card, scores).encode())

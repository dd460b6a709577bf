"""Predictions as a file, and a model as a folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from lakeloc.contracts import InputError, short_list
from lakeloc.families import families, family
from lakeloc.lake import storage
from lakeloc.lake.models import CARD, README, WEIGHTS, StoredModel
from lakeloc.results import delta
from lakeloc.results.model_card import readme, scores_in_readme
from lakeloc.results.predictions import Predictions
from lakeloc.results.spreadsheet import write_csv

REPORT_SUFFIXES = (".html", ".htm")


def export_formats() -> dict[str, str | None]:
    """Each suffix, with the family that it is for if it is not for all."""
    own = {suffix: each.name for each in families() for suffix in each.export_suffixes}
    return own | dict.fromkeys([".csv", ".parquet", delta.SUFFIX])


def require_new_file(target: str, own_files: Sequence[str]) -> None:
    def is_same(url: str) -> bool:  # through a link, or in another letter case
        return all(map(os.path.exists, (url, target))) and os.path.samefile(url, target)

    if target in own_files or any(map(is_same, own_files)):
        raise InputError(f"{target} is your own file, which lakeloc never changes. Give --to another name.")


@dataclass(frozen=True)
class ExportOptions:
    onto: str | None = None
    """The user's own file, of which the export is then a copy."""
    one_scale: bool = False
    verbatim: bool = False
    slide: str | None = None


def export_predictions(predictions: Predictions[Any], target: str, options: ExportOptions) -> None:
    suffix, kind, onto = Path(target).suffix.lower(), family(predictions.dataset.manifest.family), options.onto
    if options.one_scale and (onto or suffix not in kind.onto_suffixes):
        raise InputError("--one-scale changes the values in an h5ad file, and never in a copy of your own.")
    formats = {
        ending: owner
        for ending, owner in export_formats().items()
        if not onto or (owner and ending in family(owner).onto_suffixes)
    }
    if suffix not in formats:
        raise InputError(f"{target}: give --to a name that ends in one of: {short_list(formats)}.")
    predictions.require_family(formats[suffix] or kind.name, suffix)
    require_new_file(target, [*filter(None, [onto]), *predictions.dataset.manifest.sources])
    if suffix == delta.SUFFIX:
        delta.write_delta(predictions, target)
        return
    with storage.creating(target) as draft:
        if suffix == ".parquet":
            with pq.ParquetWriter(draft, predictions.table.with_partitions) as writer:
                for rows in predictions.with_partitions():
                    writer.write_table(rows)
        elif suffix == ".csv":
            with open(draft, "w", encoding="utf-8", newline="") as file:
                write_csv(kind.csv_rows(predictions), file, verbatim=options.verbatim)
        else:
            kind.export(predictions, draft, options)


def export_model(model: StoredModel[Any], folder: str, scores: str = "") -> None:
    """Everything but the splits, which mean nothing away from the model's dataset."""
    if Path(folder).suffix.lower() in export_formats():
        command = f"lakeloc export DATASET --model {model.card.name} --to FILE"
        raise InputError(f"To write predictions to {folder}, name the dataset: {command}.")
    if storage.files(folder):
        raise InputError(f"{folder} is not empty. Give --to a new folder.")
    for name in [WEIGHTS, *(f"{table}.parquet" for table in model.card.tables), CARD]:
        with storage.creating(f"{folder}/{name}") as draft:
            draft.write_bytes(model.read(name))
    with storage.creating(f"{folder}/{README}") as draft:
        draft.write_bytes(readme(model.card, scores or "\n".join(scores_in_readme(model))).encode())

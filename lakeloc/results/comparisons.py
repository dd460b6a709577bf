"""The published comparison of a result."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakeloc.lake.parquet import read_parquet
from lakeloc.lake.records import Footer
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import RunRow
from lakeloc.lake.schemas import COMPARED_SAMPLES, COMPARISONS
from lakeloc.lake.tables import current_path, history_folder, read_footer
from lakeloc.results.predictions import Predictions


@dataclass(frozen=True)
class PublishedComparison:
    effects: pa.Table
    samples: pa.Table
    footer: Footer


def effects_of_run(lake: Lake, row: RunRow) -> pa.Table:
    path = f"{history_folder(COMPARISONS.name, str(row.dataset), str(row.model))}/{row.run}.parquet"
    return read_parquet(lake.url(path)).drop_columns(["run", "dataset_version", "model_version"])


def current_comparison(predictions: Predictions[Any]) -> PublishedComparison | None:
    lake, own = predictions.dataset.lake, predictions.publication
    footer = read_footer(lake, current_path(COMPARISONS.name, own.dataset, own.model))
    if not footer or footer.follows != own.run:
        return None
    effects, samples = (
        read_parquet(lake.url(own.history_path(each.name, footer.run))) for each in (COMPARISONS, COMPARED_SAMPLES)
    )
    return PublishedComparison(effects, samples, footer)

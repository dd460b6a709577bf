"""The published comparison of a result."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.commits.tables import current_path, history_folder, read_footer
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.schemas import COMPARED_SAMPLES, COMPARISONS
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.storage.parquet import read_parquet


@dataclass(frozen=True)
class PublishedComparison:
    """The tables `comparisons` and `comparison_samples` of one run of `compare`, with its footer."""

    effects: pa.Table
    samples: pa.Table
    footer: Footer


def effects_of_run(lake: Lake, row: RunRow) -> pa.Table:
    """Reads the `comparisons` table of one run of `compare`, without the columns that name the run."""
    folder = history_folder(COMPARISONS.name, str(row.dataset), str(row.model))
    effects = read_parquet(lake.url(f"{folder}/{row.run}.parquet"))
    return effects.drop_columns(["run", "dataset_version", "model_version"])


def current_comparison(predictions: Predictions[Any]) -> PublishedComparison | None:
    """Reads the current comparison, or returns None if there is none of these very predictions."""
    lake = predictions.dataset.lake
    publication = predictions.publication
    footer = read_footer(lake, current_path(COMPARISONS.name, publication.dataset, publication.model))
    if not footer or footer.follows != publication.run:
        return None

    effects = read_parquet(lake.url(publication.history_path(COMPARISONS.name, footer.run)))
    samples = read_parquet(lake.url(publication.history_path(COMPARED_SAMPLES.name, footer.run)))
    return PublishedComparison(COMPARISONS.conform(effects), samples, footer)

"""The sheet on which a user checks the labels cluster by cluster, and which `relabel` then reads."""

import pyarrow as pa

from lakeloc.cells.analysis.clusters import MOST_CLUSTERS, clusters_in_columns, summarise, usual_clusters
from lakeloc.cells.ingest.corrections import MODEL_COLUMN
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import InputError, short_list
from lakeloc.results.predictions import Predictions

CELLS_SAMPLED = 30_000
SHOWN = ("cells", "type", "certainty", "unknown", "calls", "markers")


def review_sheet(predictions: Predictions[CellManifest], by: str | None) -> pa.Table:
    """Returns a row for each cluster, the least certain first, with an empty column for the user's new label.

    `relabel` passes over the columns that start with `lakeloc_`.
    """
    predictions.require_family("cells", "A sheet to review")
    dataset = predictions.dataset
    clusters = clusters_in_columns(predictions, dataset.columns(by, "--by")) if by else usual_clusters(predictions)
    if not clusters:
        remedy = f"Give --by one of: {short_list(dataset.manifest.columns, 30)}; or annotate with --vote-by auto."
        raise InputError(f"Which column has the clusters? {remedy}")
    n_clusters = len(clusters.keys)
    if not 0 < n_clusters <= MOST_CLUSTERS:
        remedy = f"Give --by columns with 1 to {MOST_CLUSTERS:,}."
        raise InputError(f"{short_list(clusters.keys)} gives {n_clusters:,} clusters. {remedy}")

    summaries = summarise(predictions, clusters, CELLS_SAMPLED)
    shown = [*SHOWN, "corrected_to"] if any(summary["corrected_to"] for summary in summaries) else SHOWN
    sheet = []
    for key, summary in zip(clusters.keys.to_dict("records"), summaries, strict=True):
        sheet.append(key | {f"lakeloc_{name}": summary[name] for name in shown})
    table = pa.Table.from_pylist(sheet).sort_by("lakeloc_certainty")
    table = table.append_column(MODEL_COLUMN, pa.repeat(predictions.publication.model, table.num_rows))
    return table.append_column("new_label", pa.nulls(table.num_rows, pa.string()))

"""The sheet on which a user checks the labels cluster by cluster, and which `relabel` then reads."""

import pyarrow as pa

from lakeloc.cells.analysis.clusters import MOST_CLUSTERS, clusters_in_columns, summarise
from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.ingest.cluster_keys import AUTO_CLUSTER
from lakeloc.cells.ingest.corrections import MODEL_COLUMN
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import InputError, short_list
from lakeloc.results.predictions import Predictions

SHOWN = ("cells", "type", "is_novel", "certainty", "unknown", "calls", "markers")


def review_sheet(predictions: Predictions[CellManifest], by: str | None) -> pa.Table:
    """Returns a row for each cluster, those that need a look first, with an empty column for the user's new label.

    `relabel` passes over the columns that start with `lakeloc_`.
    """
    predictions.require_family("cells", "A sheet to review")
    dataset = predictions.dataset
    study = StudyMap(predictions)
    if not len(study.rows):
        raise InputError(f"{dataset} has no good cell to review. To keep every barcode, annotate with --no-quality.")
    clusters = clusters_in_columns(dataset, dataset.columns(by, "--by"), study.rows) if by else study.clusters
    n_clusters = len(clusters.keys)
    if not 0 < n_clusters <= MOST_CLUSTERS:
        remedy = f"Give --by columns with 1 to {MOST_CLUSTERS:,}."
        raise InputError(f"{short_list(clusters.keys)} gives {n_clusters:,} clusters. {remedy}")

    summaries = summarise(predictions, clusters)
    shown = [*SHOWN, "corrected_to"] if any(summary["corrected_to"] for summary in summaries) else SHOWN
    keys = clusters.keys.to_dict("records")
    sheet = []
    for summary in summaries:
        name_in_report = {"lakeloc_cluster": summary["name"]} if AUTO_CLUSTER in clusters.keys else {}
        facts = {f"lakeloc_{column}": summary[column] for column in shown}
        sheet.append(keys[summary["number"]] | name_in_report | facts)
    table = pa.Table.from_pylist(sheet)
    table = table.append_column(MODEL_COLUMN, pa.repeat(predictions.publication.model, table.num_rows))
    return table.append_column("new_label", pa.nulls(table.num_rows, pa.string()))


def automatic_keys(predictions: Predictions[CellManifest]) -> pa.Table:
    """Returns the `row` of each cell in a result's automatic clusters, with its cluster's `key` in a sheet."""
    clusters = StudyMap(predictions).clusters
    keys = clusters.keys.reindex(columns=[AUTO_CLUSTER], fill_value="")[AUTO_CLUSTER]
    return pa.table({"row": clusters.rows, "key": pa.DictionaryArray.from_arrays(clusters.numbers, pa.array(keys))})

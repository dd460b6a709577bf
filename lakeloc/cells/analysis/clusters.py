"""A dataset's clusters, each with its calls, its markers and its samples: for the sheet to review, and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.ingest.automatic_clusters import AUTO_CLUSTER, cluster_name
from lakeloc.cells.store.blocks import read_block
from lakeloc.cells.store.labels import UNKNOWN, is_good_cell
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.training.profiles import Profiles, sums_by_type
from lakeloc.evaluation.splits import capped_sample
from lakeloc.lake.records.datasets import match_column, rows_by_part
from lakeloc.results.predictions import Predictions
from lakeloc.spec import AUTO

CLUSTER_COLUMNS = ("leiden", "seurat_clusters", "louvain", "cluster", "clusters")
MOST_CLUSTERS = 1000
MARKERS_SHOWN = 8
SHARES_SHOWN = 3


@dataclass(frozen=True)
class Clusters:
    """Which cluster each of some cells is in."""

    keys: pd.DataFrame
    """A row for each cluster, with the values that name it."""
    rows: np.ndarray
    """The cells' rows in the dataset."""
    numbers: np.ndarray
    """Each of those cells' position in `keys`."""

    @classmethod
    def of(cls, keys_of_cells: pd.DataFrame, rows: np.ndarray) -> "Clusters":
        """Groups cells by their keys. A cell that lacks one is in no cluster."""
        has_key = keys_of_cells.notna().all(axis=1).to_numpy()
        groups = keys_of_cells[has_key].groupby(list(keys_of_cells), observed=True)
        keys = groups.size().index.to_frame(index=False).astype(object)
        return cls(keys, rows[has_key], groups.ngroup().to_numpy())

    @property
    def names(self) -> list[str]:
        return [" / ".join(key) for key in self.keys.itertuples(index=False)]


def clusters_in_columns(predictions: Predictions[CellManifest], columns: list[str]) -> Clusters:
    """Returns the clusters that these columns of the metadata name together."""
    calls = predictions.read(columns=["row", "final_type"])
    rows = calls.filter(is_good_cell(calls))["row"]
    return Clusters.of(predictions.dataset.categories(columns).take(rows).to_pandas(), rows.to_numpy())


def usual_clusters(predictions: Predictions[CellManifest]) -> Clusters | None:
    """Returns the clusters that the annotation voted by, or else those in a column with a usual name, if any."""
    dataset = predictions.dataset
    manifest = dataset.manifest
    job = predictions.options()
    voted_by = job.get("vote_by")
    if voted_by == AUTO and not match_column(AUTO, manifest.columns):
        calls = predictions.read(columns=["row", "final_type", "cluster"]).drop_null().to_pandas()
        if len(calls):  # format 2 did not keep them
            names = calls["cluster"].astype("category").map(lambda number: cluster_name(number, predictions.footer.run))
            return Clusters.of(pd.DataFrame({AUTO_CLUSTER: names}), calls["row"].to_numpy())
        voted_by = None

    usual_names = (match_column(name, manifest.columns) for name in CLUSTER_COLUMNS)
    named = voted_by or next(filter(None, usual_names), None)
    if not named:
        return None
    columns = dataset.columns(named, "--by")
    # Cluster 0 of one file is seldom cluster 0 of the next, so the sample is a part of its name.
    if len(manifest.files) > 1 and not job.get("shared_clusters") and manifest.run_column:
        columns = [manifest.run_column, *columns]
    return clusters_in_columns(predictions, list(dict.fromkeys(columns)))


def summarise(predictions: Predictions[CellManifest], clusters: Clusters, cells_sampled: int) -> list[dict[str, Any]]:
    """Returns what there is to know of each cluster, in the order of their keys. Markers come from a sample."""
    calls = predictions.read(columns=["row", "sample", "cell_type", "final_type", "is_corrected", "confidence"])
    cells = calls.to_pandas(strings_to_categorical=True).set_index("row").loc[clusters.rows]
    markers = _markers(predictions, clusters, cells_sampled)
    return [_summary(members) | {"markers": markers[number]} for number, members in cells.groupby(clusters.numbers)]


def _summary(cells: pd.DataFrame) -> dict[str, Any]:
    calls = cells["cell_type"].astype(object).fillna(UNKNOWN)  # a cell may count by its correction alone
    commonest = calls.value_counts().index[0]
    confidence_in_commonest = cells["confidence"] * (calls == commonest) * (commonest != UNKNOWN)
    return {
        "cells": len(cells),
        "type": commonest,
        "certainty": round(confidence_in_commonest.mean(), 2),
        "unknown": round((calls == UNKNOWN).mean(), 2),
        "calls": _largest_shares(calls),
        "corrected_to": _largest_shares(cells["final_type"].where(cells["is_corrected"])),
        "samples": _largest_shares(cells["sample"]),
    }


def _largest_shares(values: pd.Series) -> str:
    """Lists the commonest values, each with its share of all rows."""
    shares = values.value_counts() / len(values)
    return "; ".join(f"{name} {share:.0%}" for name, share in shares[shares > 0].head(SHARES_SHOWN).items())


def _markers(predictions: Predictions[CellManifest], clusters: Clusters, cells_sampled: int) -> list[str]:
    """Returns for each cluster the genes that stand out in a sample of the user's own cells, as one text."""
    dataset = predictions.dataset
    genes = GeneLists(dataset).genes
    cluster_of_row = dataset.codes(clusters.rows, clusters.numbers)
    sample = capped_sample(clusters.rows, cluster_of_row, cells_sampled, np.random.default_rng(0))

    n_clusters = len(clusters.keys)
    profiles = Profiles(n_clusters, len(genes))
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(sample, cluster_of_row[sample])):
        profiles.add(sums_by_type(read_block(dataset.lake, genes, chosen), n_clusters))

    markers = []
    for scores in profiles.marker_scores():
        best = np.argsort(-scores)[:MARKERS_SHOWN]
        markers.append(" ".join(genes.symbols[gene] for gene in best if scores[gene] > 0))
    return markers

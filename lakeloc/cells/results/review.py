"""The sheet on which a user checks the labels cluster by cluster, and which `relabel` then reads."""

import numpy as np
import pyarrow as pa

from lakeloc.cells.results.gene_lists import GeneLists
from lakeloc.cells.store.blocks import read_block
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.training.profiles import Profiles, sums_by_type
from lakeloc.contracts import InputError, short_list
from lakeloc.evaluation.splits import capped_sample
from lakeloc.lake.datasets import match_column, rows_by_part
from lakeloc.results.predictions import Predictions

CLUSTER_COLUMNS = ("leiden", "seurat_clusters", "louvain", "cluster", "clusters")
MOST_CLUSTERS, CELLS_SAMPLED, MARKERS_SHOWN = 1000, 30_000, 8


def _cluster_columns(predictions: Predictions[CellManifest], by: str | None) -> list[str]:
    """Cluster 0 of one file is seldom cluster 0 of the next, so the sample is a part of its name."""
    manifest, job = predictions.dataset.manifest, predictions.options()
    if by:
        return predictions.dataset.columns(by, "--by")
    voted = job.get("vote_by") if job.get("vote_by") != "auto" else None
    if not (
        named := voted or next(filter(None, (match_column(name, manifest.columns) for name in CLUSTER_COLUMNS)), None)
    ):
        raise InputError(f"Which column has the clusters? Give --by one of: {short_list(manifest.columns, 30)}.")
    apart = len(manifest.files) > 1 and not job.get("shared_clusters") and manifest.sample_column
    return list(dict.fromkeys([*([apart] if apart else []), *predictions.dataset.columns(named, "--by")]))


def _markers(predictions: Predictions[CellManifest], rows: np.ndarray, clusters: np.ndarray) -> list[str]:
    """The genes that stand out in each cluster, in the user's own cells."""
    dataset, genes = predictions.dataset, GeneLists(predictions.dataset).genes
    codes, profiles = dataset.codes(rows, clusters), Profiles(clusters.max() + 1, len(genes))
    sample = capped_sample(rows, codes, CELLS_SAMPLED, np.random.default_rng(0))
    for own in rows_by_part(dataset.manifest.parts, dataset.codes(sample, codes[sample])):
        profiles.add(sums_by_type(read_block(dataset.lake, genes, own), len(profiles.n_cells)))
    return [
        " ".join(genes.symbols[gene] for gene in np.argsort(-scores)[:MARKERS_SHOWN] if scores[gene] > 0)
        for scores in profiles.marker_scores()
    ]


def review_sheet(predictions: Predictions[CellManifest], by: str | None) -> pa.Table:
    """The least certain clusters come first. `relabel` passes over the columns that start with `lakeloc_`."""
    predictions.require_family("cells", "A sheet to review")
    columns = _cluster_columns(predictions, by)
    calls = predictions.read(columns=["row", "cell_type", "confidence", "is_unknown"]).drop_null()
    keys = predictions.dataset.categories(columns).take(calls["row"]).to_pandas()
    cells = calls.to_pandas().assign(cluster=keys.groupby(columns, observed=True).ngroup()).query("cluster >= 0")
    if not 0 < (n_clusters := cells["cluster"].nunique()) <= MOST_CLUSTERS:
        raise InputError(
            f"{short_list(columns)} gives {n_clusters:,} clusters. Give --by columns with 1 to {MOST_CLUSTERS:,}."
        )
    markers, sheet = _markers(predictions, cells["row"].to_numpy(), cells["cluster"].to_numpy(int)), []
    for number, own in cells.groupby("cluster"):
        shares = own["cell_type"].value_counts(normalize=True)
        found = {
            "cells": len(own),
            "type": shares.index[0],
            "certainty": round((own["confidence"] * (own["cell_type"] == shares.index[0])).mean(), 2),
            "unknown": round(own["is_unknown"].mean(), 2),
            "calls": "; ".join(f"{name} {share:.0%}" for name, share in shares.head(3).items()),
            "markers": markers[int(number)],
        }
        sheet.append(keys.loc[own.index[0]].to_dict() | {f"lakeloc_{key}": value for key, value in found.items()})
    table = pa.Table.from_pylist(sheet).sort_by("lakeloc_certainty")
    return table.append_column("new_label", pa.nulls(table.num_rows, pa.string()))

"""The report's map of the cells, with its clusters and their markers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.analysis.clusters import summarise
from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.report.colourings import Colouring, gene_maps, map_figure, place_names
from lakeloc.cells.report.interactive_map import interactive_map
from lakeloc.cells.report.markers import UNIT, Markers
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import Dataset
from lakeloc.results.predictions import Predictions

MOST_VALUES_OF_A_CONDITION = 40
MOST_COLUMNS = 20
TYPES_IN_DOTS = 16
MARKERS_OF_A_CLUSTER = 2


def map_section(
    predictions: Predictions[CellManifest],
    calls: pd.DataFrame,
    colours: Mapping[str, str],
    models_markers: Mapping[str, list[str]],
    genes: Sequence[str],
) -> dict[str, Any] | None:
    """Returns the map in all its forms, the clusters and the dot plot, or None if no cell has a point."""
    dataset = predictions.dataset
    study_map = StudyMap(predictions)
    drawn = np.random.default_rng(0).permutation(study_map.drawn)  # so that no sample lies on top
    drawn = drawn[np.isfinite(study_map.points[drawn]).all(axis=1)]
    if not len(drawn):
        return None
    points = study_map.points[drawn].astype(float)
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    rows = study_map.rows[drawn]
    cells = calls.loc[rows].assign(cluster=study_map.clusters.of_rows(rows))

    clusters = summarise(predictions, study_map.clusters)
    novel = {f"{UNKNOWN} ({cluster['name']})": cluster for cluster in clusters if cluster["is_novel"]}
    names = cells["final_type"].astype(object)
    for name, cluster in novel.items():
        names[cells["cluster"] == cluster["name"]] = name
    groups = [
        replace(Colouring.of_groups("type", cells["final_type"], colours), labels=place_names(points, names)),
        replace(Colouring.of_groups("cluster", cells["cluster"]), labels=place_names(points, cells["cluster"])),
        Colouring.of_groups(SAMPLE, cells[SAMPLE]),
    ]
    others = [Colouring.of_groups(name, values) for name, values in _conditions(dataset, rows).items()]
    others.append(Colouring.of_levels("confidence", cells["confidence"].to_numpy(), "confidence"))

    commonest = names[~names.isin([UNKNOWN, *novel])].value_counts().index[:TYPES_IN_DOTS]
    # The model has no markers for these populations, for malignant cells, or for a user's own name.
    own_markers = {cluster["name"]: cluster["markers"].split() for cluster in clusters}
    candidates = {}
    for name in [*list(novel)[:TYPES_IN_DOTS], *(name for name in colours if name in commonest)]:
        main_cluster = cells["cluster"][names == name].mode().get(0)
        candidates[name] = models_markers.get(name) or own_markers.get(main_cluster, [])
    of_clusters = [gene for of_cluster in own_markers.values() for gene in of_cluster[:MARKERS_OF_A_CLUSTER]]
    markers = Markers.read(dataset, names, genes, candidates, of_clusters)
    by_gene = [Colouring.of_levels(gene, levels.to_numpy(), UNIT) for gene, levels in markers.levels.items()]
    saved = [groups[0], *(group for group in groups[1:] if len(group.names) > 1)]
    return {
        "n_cells": len(rows),
        "method": study_map.method,
        "interactive": partial(interactive_map, points, groups + others, sorted(by_gene, key=lambda gene: gene.title)),
        "figures": {group.title: map_figure(points, group) for group in saved},
        "genes": gene_maps(points, by_gene[: markers.n_asked_for]) if genes else None,
        "dots": markers.dot_plot(names, [*candidates, UNKNOWN]),
        "clusters": clusters,
        "grouped_by": study_map.clusters.method,
        "novel": list(novel.values()),
    }


def _conditions(dataset: Dataset[CellManifest], rows: np.ndarray) -> dict[str, pd.Series]:
    """Returns some rows of the metadata's columns that have few enough values to be conditions."""
    manifest = dataset.manifest
    columns = [name for name in manifest.map_columns if name not in (SAMPLE, "cluster", manifest.sample_column)]
    table = dataset.categories(columns).take(rows).to_pandas() if columns else pd.DataFrame()
    kept = [name for name in columns if 2 <= table[name].nunique() <= MOST_VALUES_OF_A_CONDITION]
    return {name: table[name] for name in kept[:MOST_COLUMNS]}

"""A dataset's clusters, each with its calls, its markers and its samples: for the sheet to review, and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.ingest.cluster_keys import AUTO_CLUSTER, key_columns
from lakeloc.cells.store.blocks import read_block
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.taxonomy.lineages import main_type
from lakeloc.cells.training.profiles import Profiles, sums_by_type
from lakeloc.evaluation.splits import capped_sample
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.results.predictions import Predictions

MOST_CLUSTERS = 1000
CELLS_FOR_MARKERS = 10_000
MARKERS_SHOWN = 8
SHARES_SHOWN = 3
SHARE_THAT_NAMES = 2 / 3
FEWEST_CELLS_OF_A_POPULATION = 10
FEWEST_CLEAR_MARKERS = 3
CLEAR_MARKER = 0.75
"""The score from which a gene is clearly a cluster's own, in pooled standard deviations."""
HOUSEKEEPING = r"(?i)MT-|RP[LS]P?\d+[AXYL]?\d?$|MALAT1$|NEAT1$"
"""The genes that stand out in damaged or shallow cells of any type."""


@dataclass(frozen=True)
class Clusters:
    """Which cluster each of some cells is in."""

    keys: pd.DataFrame
    """A row for each cluster, with the values that name it in a sheet."""
    rows: np.ndarray
    """The cells' rows in the dataset."""
    numbers: np.ndarray
    """Each of those cells' position in `keys`."""
    names: list[str]
    """What the report and the exports call each cluster."""
    method: str
    """The words for what the cells were grouped by: their columns, or an algorithm."""

    @classmethod
    def numbered(cls, numbers: np.ndarray, rows: np.ndarray, tag: str, method: str) -> "Clusters":
        """Returns clusters that lakeloc has found. A sheet names them with a tag, which says whose they are."""
        distinct, positions = np.unique(numbers, return_inverse=True)
        names = [f"c{number}" for number in distinct]  # a spreadsheet leaves this form as it is
        return cls(pd.DataFrame({AUTO_CLUSTER: [f"{name}_{tag}" for name in names]}), rows, positions, names, method)

    def of_rows(self, rows: np.ndarray) -> pd.Categorical:
        """Returns the name of the cluster of each of some rows of the dataset, where it has one."""
        positions = pd.Index(self.rows).get_indexer(rows)
        numbers = np.append(self.numbers, -1)[positions]  # a row in no cluster takes the last
        distinct_names = pd.unique(pd.Series(self.names, dtype=object))
        return pd.Categorical(self.names, distinct_names).take(numbers, allow_fill=True)


def clusters_in_columns(dataset: Dataset[CellManifest], columns: list[str], rows: np.ndarray) -> Clusters:
    """Groups some rows by these columns of the metadata together. A cell that lacks a value is in no cluster."""
    cells = key_columns(dataset, columns).iloc[rows]
    has_key = cells.notna().all(axis=1).to_numpy()
    groups = cells[has_key].groupby(columns, observed=True)
    keys = groups.size().index.to_frame(index=False).astype(object)
    names = [" / ".join(key) for key in keys.itertuples(index=False)]
    return Clusters(keys, rows[has_key], groups.ngroup().to_numpy(), names, " / ".join(columns))


def summarise(predictions: Predictions[CellManifest], clusters: Clusters) -> list[dict[str, Any]]:
    """Returns what there is to know of each cluster, in the order in which to review them.

    Populations that the model lacks come first, with `is_novel` set: they are mostly unknown, and have clear markers
    of their own. The least certain clusters follow. `number` is a cluster's position in `clusters.keys`.
    """
    cells = _read_calls(predictions).loc[clusters.rows]
    markers = _markers(predictions.dataset, clusters)
    summaries = []
    for number, members in cells.groupby(clusters.numbers):
        summary = _summary(members)
        scores = markers[number]
        n_clear = (scores[~scores.index.str.match(HOUSEKEEPING)] >= CLEAR_MARKER).sum()
        is_coherent = len(members) >= FEWEST_CELLS_OF_A_POPULATION and n_clear >= FEWEST_CLEAR_MARKERS
        is_unnamed = (members["final_type"] == UNKNOWN).mean() > 0.5 and summary["certainty"] < 0.5
        facts = {"markers": " ".join(scores.index), "is_novel": bool(is_coherent and is_unnamed)}
        summaries.append({"number": number, "name": clusters.names[number]} | summary | facts)
    return sorted(summaries, key=lambda summary: (not summary["is_novel"], summary["certainty"], -summary["unknown"]))


def _read_calls(predictions: Predictions[CellManifest]) -> pd.DataFrame:
    """Reads the calls by row, with each cell's `main_type`, such as T cell, and its confidence in that."""
    names = ["row", "sample", "cell_type", "cell_type_id", "final_type", "is_corrected", "resolved_type_id"]
    calls = predictions.read(columns=[*names, "confidence", "resolved_confidence"])
    cells = calls.to_pandas(strings_to_categorical=True).set_index("row")
    cells["cell_type"] = cells["cell_type"].astype(object).fillna(UNKNOWN)  # a cell may count by its correction alone

    # A cell that is unknown between two subtypes has been resolved to the type above them.
    of_call, of_resolved = (
        cells[name].map(main_type, na_action="ignore").astype(object) for name in ("cell_type_id", "resolved_type_id")
    )
    is_called = cells["cell_type"] != UNKNOWN
    main = of_call.where(of_call.notna(), cells["cell_type"]).where(is_called, of_resolved)
    resolved_confidence = cells["resolved_confidence"].where(of_resolved == main)
    return cells.assign(main_type=main, confidence=np.fmax(cells["confidence"], resolved_confidence))


def _summary(cells: pd.DataFrame) -> dict[str, Any]:
    """Sums up a cluster. One that is split among the subtypes of a type is named after that type, and sure of it."""
    calls = cells["cell_type"].value_counts(normalize=True)
    certainties = cells.groupby("main_type")["confidence"].sum() / len(cells)
    certainty = certainties.max() if len(certainties) else 0.0
    is_split = calls.iloc[0] < SHARE_THAT_NAMES and certainty > max(calls.iloc[0], 0.5)
    return {
        "cells": len(cells),
        "type": certainties.idxmax() if is_split else calls.index[0],
        "certainty": round(certainty, 2),
        "unknown": round(calls.get(UNKNOWN, 0.0), 2),
        "calls": _largest_shares(cells["cell_type"]),
        "corrected_to": _largest_shares(cells["final_type"].where(cells["is_corrected"])),
        "samples": _largest_shares(cells["sample"]),
    }


def _largest_shares(values: pd.Series) -> str:
    """Lists the commonest values, each with its share of all rows."""
    shares = values.value_counts() / len(values)
    return "; ".join(f"{name} {share:.0%}" for name, share in shares[shares > 0].head(SHARES_SHOWN).items())


def _markers(dataset: Dataset[CellManifest], clusters: Clusters) -> list[pd.Series]:
    """Returns for each cluster the genes that stand out in a sample of the user's own cells, with their scores."""
    genes = GeneLists(dataset).genes
    n_clusters = len(clusters.keys)
    cluster_of_row = dataset.codes(clusters.rows, clusters.numbers)
    n_sampled = max(CELLS_FOR_MARKERS, 30 * n_clusters)
    sample = capped_sample(clusters.rows, cluster_of_row, n_sampled, np.random.default_rng(0))

    profiles = Profiles(n_clusters, len(genes))
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(sample, cluster_of_row[sample])):
        profiles.add(sums_by_type(read_block(dataset.lake, genes, chosen), n_clusters))

    symbols = pd.Index(genes.symbols, object)
    of_clusters = (pd.Series(scores, symbols)[scores > 0] for scores in profiles.marker_scores())
    return [scores.sort_values(ascending=False, kind="stable").head(MARKERS_SHOWN) for scores in of_clusters]

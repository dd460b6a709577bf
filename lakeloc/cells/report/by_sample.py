"""Each sample beside the others, and which of them stands apart."""

from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.metrics import METRIC_COLUMNS, read_metrics
from lakeloc.cells.store.records import CellManifest
from lakeloc.lake.records.datasets import Dataset, dataset_rows, rows_by_part

MOST_SAMPLES = 200
QUANTILES = {"lowest": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "highest": 1}
CELLS_OF_A_SAMPLE = 1000
METRIC_TITLES = {"depth": "counts in a cell", "genes": "genes in a cell", "pct_mt": "% mitochondrial"}
FEWEST_TO_JUDGE = 3

# How far from the median sample an outlier lies, at the least.
MORE_UNKNOWN = 0.15
OTHER_COMPOSITION = 0.3
TIMES_SHALLOWER = 2.5
TIMES_FEWER_MODEL_GENES = 1.5
SPREADS = 3  # a sample must also lie this many times as far from the middle as the typical one does


def read_sample_metrics(dataset: Dataset[CellManifest], samples: pd.Series, genes: Genes) -> pd.DataFrame:
    """Returns the metrics of some cells of each sample, and how many of the model's `genes` their files have.

    `samples` has the sample of each good cell, by its row.
    """
    shuffled = samples.sample(frac=1, random_state=0)
    drawn = shuffled.groupby(shuffled, observed=True).head(CELLS_OF_A_SAMPLE)
    sources_of_counts = {file.source for file in dataset.manifest.files if file.values == "counts"}
    genes_found: dict[str, int] = {}
    frames = [pd.DataFrame(columns=[*METRIC_TITLES, "genes_found"], dtype=float)]
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(drawn.index.to_numpy())):
        part = chosen.part
        if part.gene_list not in genes_found:
            genes_found[part.gene_list] = len(set(store.read_genes(dataset.lake, part).positions_in(genes)) - {-1})
        metrics = read_metrics(dataset.lake, chosen, part.source in sources_of_counts).select(METRIC_COLUMNS)
        frame = metrics.rename_columns(list(METRIC_TITLES)).to_pandas().set_axis(dataset_rows([chosen]))
        frames.append(frame.assign(genes_found=genes_found[part.gene_list]))
    return pd.concat(frames).assign(sample=drawn.astype(object))


def _is_outlier(distances: pd.Series, least: float) -> pd.Series:
    """Marks the samples whose distance from the median is over `least`, and far over the typical distance."""
    return distances > max(least, SPREADS * distances.dropna().abs().median())


def _outliers_by_reason(table: pd.DataFrame, proportions: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns a mask of the samples for each way in which one can stand apart, as the report words it."""
    excess_unknown = table["unknown"] - table["unknown"].median()
    composition_distance = (proportions - proportions.median()).abs().sum(axis=1) / 2
    logs = np.log(table[["depth", "genes", "genes_found"]].clip(1))

    def is_lower(column: str, times: float) -> pd.Series:
        return _is_outlier(logs[column].dropna().median() - logs[column], np.log(times))

    return {
        "has more unknown cells": _is_outlier(excess_unknown, MORE_UNKNOWN),
        "has other shares of the types": _is_outlier(composition_distance, OTHER_COMPOSITION),
        "has fewer counts": is_lower("depth", TIMES_SHALLOWER),
        "has fewer genes in a cell": is_lower("genes", TIMES_SHALLOWER),
        "has fewer of the model's genes": is_lower("genes_found", TIMES_FEWER_MODEL_GENES),
    }


def samples_section(counts: pd.DataFrame, metrics: pd.DataFrame) -> dict[str, Any] | None:
    """Returns the table of samples from their `counts` of each type, or None for one. Very many are summarised."""
    if len(counts) < 2:
        return None
    proportions = counts.div(counts.sum(axis=1), axis=0)
    table = metrics.groupby("sample").median().reindex(counts.index)
    table = table.assign(cells=counts.sum(axis=1), unknown=proportions[UNKNOWN])
    outliers = _outliers_by_reason(table, proportions) if len(table) >= FEWEST_TO_JUDGE else {}

    rows = _records(table)
    for row in rows:
        row["outlier_reasons"] = [reason for reason, mask in outliers.items() if mask[row["name"]]]
    is_summary = len(rows) > MOST_SAMPLES
    if is_summary:
        quantiles = table.quantile(list(QUANTILES.values())).set_axis(list(QUANTILES))
        rows = _records(quantiles) + [row for row in rows if row["outlier_reasons"]][:MOST_SAMPLES]
    return {"rows": rows, "n_samples": len(table), "is_summary": is_summary}


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns a table's rows with their names, and with None for a missing value."""
    return table.astype(object).where(table.notna(), None).assign(name=table.index).to_dict("records")

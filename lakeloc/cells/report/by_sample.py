"""Each sample beside the others, and which of them stands apart."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.analysis.composition import composition
from lakeloc.cells.analysis.counting import TypeCounter
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.labels import UNKNOWN, is_good_cell
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import rows_by_part
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.sampling import evenly_spaced
from lakeloc.tabular.text import factorize

MOST_SAMPLES = 200
QUANTILES = {"lowest": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "highest": 1}
CELLS_OF_A_SAMPLE = 300
FEWEST_TO_JUDGE = 3

# How far from the median sample an outlier lies, at the least.
MORE_UNKNOWN = 0.15
OTHER_COMPOSITION = 0.3
TIMES_SHALLOWER = 2.5
TIMES_FEWER_MODEL_GENES = 1.5
SPREADS = 3  # a sample must also lie this many times as far from the middle as the typical one does


def _cell_medians(cells: sparse.csr_matrix, in_sample: np.ndarray, are_counts: bool) -> tuple[float, float]:
    """Returns the median counts and the median number of genes in some of a sample's cells that are not empty."""
    rows = np.flatnonzero(in_sample & (np.diff(cells.indptr) > 0))
    subset = cells[evenly_spaced(rows, CELLS_OF_A_SAMPLE)].astype(np.float64)
    depth = pd.Series(subset.sum(1).A1).median() if are_counts else np.nan
    n_genes = pd.Series(np.diff(subset.indptr)).median()
    return depth, n_genes


def _sequencing_depths(predictions: Predictions[CellManifest], genes: Genes) -> pd.DataFrame:
    """Returns each sample's median counts and genes in a cell, and how many of the model's `genes` its file has.

    The medians are of some cells in the first part of each sample.
    """
    dataset = predictions.dataset
    annotated = predictions.read(columns=["row", SAMPLE, "final_type"])
    good = annotated.filter(is_good_cell(annotated))
    codes, names = factorize(good[SAMPLE])
    sample_of_row = np.full(dataset.manifest.n_rows, -1, np.int32)
    sample_of_row[good["row"].to_numpy()] = codes
    sources_of_counts = {file.source for file in dataset.manifest.files if file.values == "counts"}

    depths = {}
    for chosen in rows_by_part(dataset.manifest.parts, sample_of_row):
        new_samples = [code for code in np.unique(chosen.codes) if names[code] not in depths]
        if not new_samples:
            continue
        cells = store.read_cells(dataset.lake, chosen.part, chosen.rows).matrix
        positions = store.read_genes(dataset.lake, chosen.part).positions_in(genes)
        n_model_genes = len(set(positions.tolist()) - {-1})
        for code in new_samples:
            depth, n_genes = _cell_medians(cells, chosen.codes == code, chosen.part.source in sources_of_counts)
            depths[names[code]] = (depth, n_genes, n_model_genes)
    return pd.DataFrame(depths.values(), index=list(depths), columns=["depth", "genes", "genes_found"])


def _is_outlier(distances: pd.Series, least: float) -> pd.Series:
    """Marks the samples whose distance from the median is over `least`, and far over the typical distance."""
    return distances > max(least, SPREADS * distances.abs().median())


def _outliers_by_reason(table: pd.DataFrame, proportions: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns a mask of the samples for each way in which one can stand apart, as the report words it."""
    excess_unknown = table["unknown"] - table["unknown"].median()
    composition_distance = (proportions - proportions.median()).abs().sum(axis=1) / 2
    logs = np.log(table[["depth", "genes", "genes_found"]].clip(1))

    def is_lower(column: str, times: float) -> pd.Series:
        return _is_outlier(logs[column].median() - logs[column], np.log(times))

    return {
        "has more unknown cells": _is_outlier(excess_unknown, MORE_UNKNOWN),
        "has other shares of the types": _is_outlier(composition_distance, OTHER_COMPOSITION),
        "has fewer counts": is_lower("depth", TIMES_SHALLOWER),
        "has fewer genes in a cell": is_lower("genes", TIMES_SHALLOWER),
        "has fewer of the model's genes": is_lower("genes_found", TIMES_FEWER_MODEL_GENES),
    }


def samples_section(predictions: Predictions[CellManifest], genes: Genes) -> dict[str, Any] | None:
    """Returns the report's table of samples, or None if there is only one. Very many are summarised."""
    counts = composition(TypeCounter(predictions), [SAMPLE]).to_pandas()
    counts = counts.set_axis(["sample", *counts.columns[1:]], axis=1)
    proportions = counts.pivot(index="sample", columns="cell_type", values="fraction")
    if len(proportions) < 2:
        return None

    table = _sequencing_depths(predictions, genes).loc[proportions.index]
    table = table.assign(cells=counts.groupby("sample")["n"].sum(), unknown=proportions[UNKNOWN])
    outliers = _outliers_by_reason(table, proportions) if len(table) >= FEWEST_TO_JUDGE else {}

    rows = []
    for name, row in _records(table).items():
        reasons = [reason for reason, mask in outliers.items() if mask[name]]
        rows.append(row | {"name": name, "shares": proportions.loc[name].to_dict(), "outlier_reasons": reasons})
    is_summary = len(rows) > MOST_SAMPLES
    if is_summary:
        rows = _quantile_rows(table, proportions) + [row for row in rows if row["outlier_reasons"]][:MOST_SAMPLES]
    column = predictions.dataset.manifest.sample_column or SAMPLE
    return {"column": column, "rows": rows, "n_samples": len(table), "is_summary": is_summary}


def _records(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Returns a table's rows by their names, with None for a missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("index")


def _quantile_rows(table: pd.DataFrame, proportions: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns a row for each quantile of the samples' figures. The median's row shows the mean composition."""
    quantiles = table.quantile(list(QUANTILES.values())).set_axis(list(QUANTILES))
    rows: list[dict[str, Any]] = []
    for name, row in _records(quantiles).items():
        shares = proportions.mean().to_dict() if name == "median" else {}
        rows.append(row | {"name": name, "shares": shares, "outlier_reasons": []})
    return rows

"""Predictions added to an h5ad file, as columns of its `obs`. Its other columns are neither read nor rewritten."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from anndata.io import write_elem

from lakeloc import console
from lakeloc.cells.analysis.counting import count_corrected
from lakeloc.cells.store.frames import EXPORTED, with_joined_doublet_types, with_metrics
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import Predictions


def add_predictions(file: h5py.File, predictions: Predictions[CellManifest], rows: np.ndarray, **facts: str) -> None:
    """Adds the predictions to an open file's `obs`, and their provenance with any other `facts` to its `uns`.

    `rows` has each cell's row in the dataset, or -1.
    """
    obs = file["obs"]
    prefix = _free_prefix(obs)
    calls = _read_calls(predictions, rows).add_prefix(f"{prefix}_")
    for name, column in calls.items():
        write_elem(obs, name, column.values)
    obs.attrs["column-order"] = np.array([*obs.attrs.get("column-order", []), *calls], h5py.string_dtype())

    if "uns" not in file:
        write_elem(file, "uns", {})
    write_elem(file["uns"], prefix, predictions.provenance() | facts)

    n_corrected = count_corrected(predictions)
    corrections = f", with the corrections of {n_corrected:,} cells" if n_corrected else ""
    console.say(f"The labels are in obs['{prefix}_final_type']{corrections}")
    quality = f"{prefix}_quality"
    if quality in calls and (calls[quality].dropna() != "ok").any():
        console.say(f"Barcodes that are no good cells have none, and obs['{quality}'] says why")


def _free_prefix(obs: h5py.Group) -> str:
    """Returns the first of lakeloc, lakeloc2, ... under which `obs` has no column of predictions yet."""
    prefix = "lakeloc"
    number = 1
    while any(f"{prefix}_{name}" in obs for name in EXPORTED):
        number += 1
        prefix = f"lakeloc{number}"
    return prefix


def _read_calls(predictions: Predictions[CellManifest], rows: np.ndarray) -> pd.DataFrame:
    """Reads the columns that hold anything, for these rows. Each batch's text becomes categories, to spare memory."""
    batches = []
    for stored in predictions.batches(["row", *EXPORTED, "obs_numbers"]):
        batch = with_joined_doublet_types(with_metrics(stored, predictions.dataset.manifest))
        columns = [column.dictionary_encode() if column.type == pa.string() else column for column in batch.columns]
        batches.append(pa.table(columns, batch.column_names))

    calls = pa.concat_tables(batches).to_pandas().set_index("row")
    calls = calls.dropna(axis=1, how="all").reindex(rows)
    for flag in calls.columns.intersection(["is_unknown", "is_corrected", "is_malignant"]):
        calls[flag] = calls[flag].astype("boolean" if calls[flag].hasnans else bool)
    return calls

"""Predictions added to an h5ad file, as columns of its `obs`. Its other columns are neither read nor rewritten."""

import h5py
import numpy as np
from anndata.io import write_elem

from lakeloc import console
from lakeloc.cells.analysis.counting import count_corrected
from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.export.calls import CLUSTER, calls_frame, map_frame
from lakeloc.cells.store.frames import EXPORTED
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import Predictions


def add_predictions(file: h5py.File, predictions: Predictions[CellManifest], rows: np.ndarray, **facts: str) -> None:
    """Adds the predictions and the map to an open file, and their provenance with any other `facts` to its `uns`.

    `rows` has each cell's row in the dataset, or -1.
    """
    obs = file["obs"]
    prefix = _free_prefix(obs)
    study = StudyMap(predictions)
    on_map = map_frame(study, rows)
    calls = calls_frame(predictions, rows).assign(cluster=on_map.pop(CLUSTER).array).add_prefix(f"{prefix}_")
    for name, column in calls.items():
        write_elem(obs, name, column.values)
    obs.attrs["column-order"] = np.array([*obs.attrs.get("column-order", []), *calls], h5py.string_dtype())

    for group in {"obsm", "uns"} - set(file):
        write_elem(file, group, {})
    map_key = study.own_map
    if not map_key or map_key not in file["obsm"]:
        map_key = map_key or (f"X_{prefix}_umap" if "X_umap" in file["obsm"] else "X_umap")
        write_elem(file["obsm"], map_key, on_map.to_numpy(np.float32))
    write_elem(file["uns"], prefix, predictions.provenance() | {"map": map_key} | facts)

    n_corrected = count_corrected(predictions)
    corrections = f", with the corrections of {n_corrected:,} cells" if n_corrected else ""
    console.say(f"The labels are in obs['{prefix}_final_type']{corrections}")
    console.say(f"The clusters are in obs['{prefix}_{CLUSTER}'], and the map in obsm['{map_key}']")
    quality = f"{prefix}_quality"
    if quality in calls and (calls[quality].dropna() != "ok").any():
        console.say(f"Barcodes that are no good cells have none, and obs['{quality}'] says why")


def _free_prefix(obs: h5py.Group) -> str:
    """Returns the first of lakeloc, lakeloc2, ... under which `obs` has no column of predictions yet."""
    prefix = "lakeloc"
    number = 1
    while any(f"{prefix}_{name}" in obs for name in (*EXPORTED, CLUSTER)):
        number += 1
        prefix = f"lakeloc{number}"
    return prefix

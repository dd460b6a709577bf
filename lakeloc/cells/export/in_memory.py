"""Predictions added to the caller's own AnnData."""

import warnings
from typing import Any

from lakeloc.cells.annotating.in_process import order_in_files
from lakeloc.cells.export.calls import calls_frame
from lakeloc.cells.export.matching import dataset_rows
from lakeloc.cells.export.metadata import named_cells
from lakeloc.cells.ingest.in_memory import UNS_KEY, added_columns
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import OWN_PREFIX, Predictions


def add_to_obs(adata: Any, predictions: Predictions[CellManifest]) -> None:
    """Puts the predictions into `obs`, in place of any that were put there before, and their provenance into `uns`."""
    dataset = predictions.dataset
    if dataset.manifest.n_rows == adata.n_obs and not dataset.manifest.appended:
        rows = order_in_files(dataset)
    else:
        rows = dataset_rows(adata.obs, named_cells(dataset).to_pandas(), "the AnnData")
    calls = calls_frame(predictions, rows).add_prefix(OWN_PREFIX)

    with warnings.catch_warnings(action="ignore"):  # a view becomes a copy, as it does in scanpy
        adata.obs = adata.obs.drop(columns=added_columns(adata)).assign(**{name: calls[name].array for name in calls})
    adata.uns[UNS_KEY] = predictions.provenance() | {"columns": list(calls)}

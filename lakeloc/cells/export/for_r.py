"""Predictions as an R data.frame, which Seurat's AddMetaData takes as it is."""

from pathlib import Path

import pandas as pd

from lakeloc.cells.export.metadata import cell_names
from lakeloc.cells.store.frames import EXPORTED, with_joined_doublet_types, with_metrics
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import Predictions


def write_table(predictions: Predictions[CellManifest], path: Path) -> None:
    """Writes the predictions to an .rds file, with the cells' names as the row names."""
    import rdata

    calls = with_metrics(predictions.read(columns=["row", *EXPORTED, "obs_numbers"]), predictions.dataset.manifest)
    table = with_joined_doublet_types(calls).to_pandas().astype({"is_malignant": "boolean"})
    table = table.dropna(axis=1, how="all")
    rows = table.pop("row")
    names = cell_names(predictions.dataset)["name"].to_numpy()[rows]

    text_columns = [name for name in table.columns if table[name].dtype.kind == "O"]
    table = table.astype(dict.fromkeys(text_columns, "string[python]"))  # rdata cannot write Arrow's strings
    rdata.write_rds(path, table.add_prefix("lakeloc_").set_axis(pd.Index(names, object)))

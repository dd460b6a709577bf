"""Predictions as an R data.frame, which Seurat's AddMetaData takes as it is."""

from pathlib import Path

import pandas as pd

from lakeloc.cells.results.h5ad import COLUMNS
from lakeloc.cells.results.metadata import cell_names
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import Predictions


def write_table(predictions: Predictions[CellManifest], path: Path) -> None:
    import rdata

    found = predictions.read(columns=["row", *COLUMNS]).to_pandas().dropna(axis=1, how="all")
    names = cell_names(predictions.dataset)["name"].to_numpy()[found.pop("row")]
    found = found.astype({name: "string" for name in found.columns if found[name].dtype.kind == "O"})
    rdata.write_rds(path, found.add_prefix("lakeloc_").set_axis(pd.Index(names, object)))

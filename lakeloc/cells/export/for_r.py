"""Predictions as an R data.frame, which Seurat's AddMetaData takes as it is."""

from pathlib import Path

import numpy as np
import pandas as pd

from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.export.calls import calls_frame, map_frame
from lakeloc.cells.export.metadata import cell_names, concatenate_obs, with_later_columns
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import OWN_PREFIX, Predictions


def write_table(predictions: Predictions[CellManifest], path: Path) -> None:
    """Writes the predictions, the map and the metadata to an .rds file, with the cells' names as the row names.

    Text becomes factors, since rdata takes a minute for a million strings.
    """
    import rdata

    dataset = predictions.dataset
    lake = dataset.lake
    rows = predictions.read(columns=["row"])["row"].to_numpy()
    own = calls_frame(predictions, rows).join(map_frame(StudyMap(predictions), rows)).add_prefix(OWN_PREFIX)

    of_parts = []
    for part in dataset.manifest.parts:
        of_parts.append(with_later_columns(lake, part, store.read_anndata_part(lake, part, with_values=False).obs))
    obs = store.storable(concatenate_obs(of_parts, dataset.manifest.table_columns)).iloc[rows]
    obs = obs.rename(columns=lambda name: f"obs_{name}" if name in own else name)

    columns = {name: _for_r(column).array for name, column in [*own.items(), *obs.items()]}
    rdata.write_rds(path, pd.DataFrame(columns, pd.Index(cell_names(dataset)["name"].to_numpy()[rows], object)))


def _for_r(column: pd.Series) -> pd.Series:
    """Returns a column in a type that R has. Its factors are of text, and its integers of 32 bits."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(pd.Index(column.cat.categories.map(str), object))
    if column.dtype.kind == "b":
        return column.astype("boolean")
    if column.dtype.kind not in "iuf":
        return column.astype("string[python]")
    numbers = pd.Series(column.to_numpy(float, na_value=np.nan))
    fits = column.dtype.kind != "f" and numbers.abs().fillna(0).max() < 2**31
    return numbers.astype("Int32") if fits else numbers

"""Predictions as an R data.frame, which Seurat's AddMetaData takes as it is."""

from pathlib import Path

import pandas as pd

from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.export.calls import calls_frame, map_frame
from lakeloc.cells.export.metadata import concatenate_obs, named_cells, with_later_columns
from lakeloc.cells.export.rds_file import write_frame
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import OWN_PREFIX, Predictions


def write_table(predictions: Predictions[CellManifest], path: Path) -> None:
    """Writes the predictions, the map and the metadata to an .rds file, with the cells' names as the row names."""
    dataset = predictions.dataset
    lake = dataset.lake
    rows = predictions.read(columns=["row"])["row"].to_numpy()
    calls = calls_frame(predictions, rows)
    own = calls.join(map_frame(StudyMap(predictions), rows)).add_prefix(OWN_PREFIX)

    of_parts = []
    for part in dataset.manifest.parts:
        of_parts.append(with_later_columns(lake, part, store.read_anndata_part(lake, part, with_values=False).obs))
    obs = store.storable(concatenate_obs(of_parts, dataset.manifest.table_columns)).iloc[rows]
    obs = obs.rename(columns=lambda name: f"obs_{name}" if name in own else name)

    names = named_cells(dataset)["name"].to_numpy()[rows]
    write_frame(pd.concat([own, obs], axis=1).set_axis(names), path, not_factors=calls.add_prefix(OWN_PREFIX))

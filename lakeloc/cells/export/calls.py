"""A result's own columns, as the exports and a notebook have them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.export.metadata import cell_names, named_cells
from lakeloc.cells.store.frames import EXPORTED, as_obs_frame, with_joined_doublet_types
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import read_index
from lakeloc.results.predictions import OWN_PREFIX, Predictions

CLUSTER = "cluster"


def _with_metrics(predictions: Predictions[CellManifest], columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yields batches of these columns, and of each metric that the files lack themselves.

    The metrics come from the dataset, since `obs_numbers` also holds every number of the metadata.
    """
    dataset = predictions.dataset
    names = dataset.manifest.computed_columns()
    as_numbers = pa.schema(dict.fromkeys(names, pa.float64()))
    of_parts = (read_index(dataset.lake, part, names).cast(as_numbers) for part in dataset.manifest.parts)
    metrics = pa.concat_tables(of_parts).combine_chunks()
    for rows in predictions.batches(columns):
        yield with_columns(rows, {name: metrics[name].take(rows["row"]) for name in names})


def calls_frame(predictions: Predictions[CellManifest], rows: np.ndarray) -> pd.DataFrame:
    """Reads the columns that hold anything, for these rows. Each batch's text becomes categories, to spare memory."""
    batches = []
    for batch in map(with_joined_doublet_types, _with_metrics(predictions, ["row", *EXPORTED])):
        columns = [column.dictionary_encode() if column.type == pa.string() else column for column in batch.columns]
        batches.append(pa.table(columns, batch.column_names))

    calls = pa.concat_tables(batches).to_pandas().set_index("row")
    calls = calls.dropna(axis=1, how="all").reindex(rows)
    for flag in calls.columns.intersection(["is_unknown", "is_corrected", "is_malignant"]):
        calls[flag] = calls[flag].astype("boolean" if calls[flag].hasnans else bool)
    return calls


def map_frame(study: StudyMap, rows: np.ndarray) -> pd.DataFrame:
    """Returns the cluster and the two coordinates of each of these rows. Only good cells have them."""
    name = "tsne" if study.own_map == "X_tsne" else "umap"
    points = pd.DataFrame(study.points, study.rows, [f"{name}_1", f"{name}_2"]).reindex(rows)
    points.insert(0, CLUSTER, study.clusters.of_rows(rows))
    return points


def csv_rows(predictions: Predictions[CellManifest], study: StudyMap) -> Iterator[pa.Table]:
    """Yields the predictions in batches, as the CSV has them.

    The first column has distinct names, which R wants as row names. The map follows the predictions if it is there
    already, and the metadata comes last, each column as its own.
    """
    dataset = predictions.dataset
    manifest = dataset.manifest
    names = named_cells(dataset)["name"]
    by_row = {}
    if study.is_ready:
        on_map = map_frame(study, np.arange(manifest.n_rows)).add_prefix(OWN_PREFIX)
        by_row = {name: pa.array(column) for name, column in on_map.items()}

    own = [name for name in predictions.table.schema.names if name not in ("obs", "obs_numbers")]
    partitions = {"dataset": predictions.publication.dataset, "model": predictions.publication.model}
    taken = {"cell", *own, *partitions, *manifest.computed_columns(), *by_row}
    metadata = dataset.categories([name for name in manifest.columns if name != SAMPLE])
    for name, column in zip(metadata.column_names, metadata.columns, strict=True):
        while name in taken:
            name = f"obs_{name}"
        taken.add(name)
        by_row[name] = column

    for rows in _with_metrics(predictions, own):
        constants = {name: pa.repeat(value, rows.num_rows) for name, value in partitions.items()}
        columns = {"cell": names.take(rows["row"])} | {name: rows[name] for name in own} | constants
        columns |= {name: rows[name] for name in manifest.computed_columns()}
        yield pa.table(columns | {name: column.take(rows["row"]) for name, column in by_row.items()})


def predictions_frame(predictions: Predictions[CellManifest]) -> pd.DataFrame:
    """Returns the predictions indexed by the cells' names, in a form that can be joined onto `obs` and saved."""
    left_out = ("obs", "obs_numbers", "lineage", "run", "dataset_version", "model_version")
    columns = [name for name in predictions.table.schema.names if name not in left_out]
    frame = as_obs_frame(pa.concat_tables(_with_metrics(predictions, columns)))
    return frame.set_axis(cell_names(predictions.dataset)["name"].to_numpy()[frame["row"]])

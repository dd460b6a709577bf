"""A result's own columns, as the exports and a notebook have them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.export.metadata import named_cells
from lakeloc.cells.store.frames import EXPORTED, as_obs_frame, with_joined_doublet_types
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CELL_ID, CellManifest
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.results.predictions import OWN_PREFIX, Predictions

CLUSTER = "cluster"


def _metadata_reader(dataset: Dataset[CellManifest], columns: Sequence[str]) -> Callable[[pa.ChunkedArray], pa.Table]:
    """Returns a function that reads these columns for a batch's rows. Only the parts at hand are in memory."""
    parts = dataset.manifest.parts
    starts = np.cumsum([0, *(part.n_rows for part in parts[:-1])])

    @lru_cache(1)  # the next batch starts in the last part of this one
    def read_part(number: int) -> pa.Table:
        return read_index(dataset.lake, parts[number], [CELL_ID, *columns])

    def read(rows: pa.ChunkedArray) -> pa.Table:
        ends = [pc.min(rows).as_py() or 0, pc.max(rows).as_py() or 0]
        first, last = np.searchsorted(starts, ends, side="right") - 1
        return pa.concat_tables(map(read_part, range(first, last + 1))).take(pc.subtract(rows, starts[first]))

    return read


def _with_metrics(
    predictions: Predictions[CellManifest], columns: Sequence[str], metadata: Mapping[str, str] = {}
) -> Iterator[pa.Table]:
    """Yields batches of these columns, of each metric that the files lack themselves, and of some metadata, renamed.

    The metrics come from the dataset, since `obs_numbers` also holds every number of the metadata.
    """
    metrics = predictions.dataset.manifest.computed_columns()
    read_metadata = _metadata_reader(predictions.dataset, [*metrics, *metadata])
    for rows in predictions.batches(columns):
        index = read_metadata(rows["row"])
        numbers = {name: index[name].cast(pa.float64()) for name in metrics}
        yield with_columns(rows, numbers | {header: index[name] for name, header in metadata.items()})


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
    headers = {name: name for name in manifest.columns if name != SAMPLE}
    for name in headers:
        while headers[name] in taken:
            headers[name] = f"obs_{headers[name]}"
        taken.add(headers[name])

    order = ["cell", *own, *partitions, *manifest.computed_columns(), *by_row, *headers.values()]
    for rows in _with_metrics(predictions, own, headers):
        constants = {name: pa.repeat(value, rows.num_rows) for name, value in partitions.items()}
        others = {name: column.take(rows["row"]) for name, column in ({"cell": names} | by_row).items()}
        yield with_columns(rows, constants | others).select(order)


def predictions_frame(predictions: Predictions[CellManifest]) -> pd.DataFrame:
    """Returns the predictions indexed by the cells' names, in a form that can be joined onto `obs` and saved."""
    left_out = ("obs", "obs_numbers", "lineage", "run", "dataset_version", "model_version")
    columns = [name for name in predictions.table.schema.names if name not in left_out]
    frame = as_obs_frame(pa.concat_tables(_with_metrics(predictions, columns)))
    return frame.set_axis(named_cells(predictions.dataset)["name"].to_numpy()[frame["row"]])

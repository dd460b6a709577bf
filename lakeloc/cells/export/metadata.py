"""The cells' names and metadata, as the exports have them."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc.cells.store import parts as store
from lakeloc.cells.store.frames import as_obs_frame, with_metrics
from lakeloc.cells.store.records import CELL_ID, CellManifest, CellPart
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import infer_dtype


def cell_names(dataset: Dataset[CellManifest]) -> pd.DataFrame:
    """Returns each cell's id, its sample and a unique name: the id, or `sample_id` as Seurat merges them."""
    sample_column = dataset.manifest.sample_column or SAMPLE
    indexes = (read_index(dataset.lake, part, [CELL_ID, sample_column]).to_pandas() for part in dataset.manifest.parts)
    cells = pd.concat(indexes, ignore_index=True).set_axis(["id", "sample"], axis=1)

    names = cells["id"]
    if not names.is_unique:
        names = (cells["sample"] + "_").fillna("") + cells["id"]
    if not names.is_unique:
        names = names + "_" + cells.index.astype(str)
    return cells.assign(name=names)


def csv_rows(predictions: Predictions[CellManifest]) -> Iterator[pa.Table]:
    """Yields the predictions in batches, as the CSV has them.

    The first column has distinct names, which R wants as row names. The metadata comes last, each column as its own.
    """
    dataset = predictions.dataset
    names = pa.array(cell_names(dataset)["name"])
    metadata = dataset.categories([CELL_ID, *(name for name in dataset.manifest.columns if name != SAMPLE)])

    for rows in predictions.with_partitions():
        batch_metadata = metadata.take(rows["row"]).drop_columns(CELL_ID)
        rows = with_metrics(rows.drop_columns("obs"), dataset.manifest).add_column(0, "cell", names.take(rows["row"]))
        for name, column in zip(batch_metadata.column_names, batch_metadata.columns, strict=True):
            while name in rows.column_names:
                name = f"obs_{name}"
            rows = rows.append_column(name, column.cast(pa.string()))
        yield rows


def predictions_frame(predictions: Predictions[CellManifest]) -> pd.DataFrame:
    """Returns the predictions indexed by the cells' names, in a form that can be joined onto `obs` and saved."""
    left_out = ("obs", "lineage", "run", "dataset_version", "model_version")
    columns = [name for name in predictions.table.schema.names if name not in left_out]
    frame = as_obs_frame(with_metrics(predictions.read(columns=columns), predictions.dataset.manifest))
    return frame.set_axis(cell_names(predictions.dataset)["name"].to_numpy()[frame["row"]])


def with_later_columns(lake: Lake, part: CellPart, obs: pd.DataFrame) -> pd.DataFrame:
    """Returns a part's stored `obs` with the columns that were added or corrected after it was written."""
    added = [name for name in part.constants | part.copied_columns if store.storable_key(name) not in obs]
    later = added + part.amended
    index = read_index(lake, part, later) if later else None
    columns = {store.storable_key(name): index[name].to_numpy() for name in later} if index else {}
    return obs.assign(**columns)


def concatenate_obs(frames: list[pd.DataFrame], from_tables: list[str]) -> pd.DataFrame:
    """Puts the parts' `obs` one below the other, and gives each column the type that it had.

    The columns `from_tables` were read as text, so their type is inferred.
    """
    with warnings.catch_warnings(action="ignore"):  # pandas, on the types of columns that a part lacks
        obs = pd.concat(frames, ignore_index=True)

    text_columns = {store.storable_key(name) for name in from_tables}
    for name in obs:
        dtypes = [frame[name].dtype for frame in frames if name in frame]
        if name in text_columns:
            obs[name] = infer_dtype(obs[name].astype(object).map(_as_text, na_action="ignore"))
        elif all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
            categories = pd.unique(np.concatenate([dtype.categories.to_numpy() for dtype in dtypes]))
            is_ordered = all(dtype.ordered for dtype in dtypes)
            obs[name] = pd.Categorical(obs[name], categories, ordered=is_ordered)
        elif obs[name].dtype.kind != dtypes[0].kind and len({dtype.kind for dtype in dtypes}) == 1:
            obs[name] = obs[name].convert_dtypes()  # booleans or whole numbers that some files lack
    return obs


def _as_text(value: object) -> str:
    """Returns a value as text, and a whole number without its `.0`."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)

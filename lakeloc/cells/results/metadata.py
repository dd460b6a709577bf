"""The cells' names and metadata, as the exports have them."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CELL_ID, CellManifest, CellPart
from lakeloc.lake.datasets import Dataset, read_index
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import typed


def cell_names(dataset: Dataset[CellManifest]) -> pd.DataFrame:
    """Each cell's id, sample and a name that no other has: the id, or `sample_id` as Seurat merges them."""
    sample = dataset.manifest.sample_column or "sample"
    parts = (read_index(dataset.lake, part, [CELL_ID, sample]).to_pandas() for part in dataset.manifest.parts)
    cells = pd.concat(parts, ignore_index=True).set_axis(["id", "sample"], axis=1)
    names = cells["id"] if cells["id"].is_unique else (cells["sample"] + "_").fillna("") + cells["id"]
    return cells.assign(name=names if names.is_unique else names + "_" + cells.index.astype(str))


def csv_rows(predictions: Predictions[CellManifest]) -> Iterator[pa.Table]:
    """R wants distinct row names in the first column. The metadata comes last, each column as its own."""
    dataset = predictions.dataset
    names, metadata = pa.array(cell_names(dataset)["name"]), dataset.categories([CELL_ID, *dataset.manifest.columns])
    for rows in predictions.with_partitions():
        own = metadata.take(rows["row"]).drop_columns(CELL_ID)
        rows = rows.drop_columns(["obs", "obs_numbers"]).add_column(0, "cell", names.take(rows["row"]))
        for name, column in zip(own.column_names, own.columns, strict=True):
            while name in rows.column_names:
                name = f"obs_{name}"
            rows = rows.append_column(name, column.cast(pa.string()))
        yield rows


def with_later_columns(lake: Lake, part: CellPart, obs: pd.DataFrame) -> pd.DataFrame:
    """A part's own `obs`, with what was laid over it since."""
    later = [name for name in part.constants if store.storable_key(name) not in obs] + part.amended
    index = read_index(lake, part, later) if later else None
    return obs.assign(**{store.storable_key(name): index[name].to_numpy() for name in later if index})


def joined(frames: list[pd.DataFrame], from_tables: list[str]) -> pd.DataFrame:
    """One below the other, and each column of the type that it had. Those `from_tables` were read as text."""
    with warnings.catch_warnings(action="ignore"):  # pandas, on the types of columns that a part lacks
        obs = pd.concat(frames, ignore_index=True)
    for name in obs:
        kinds = [frame[name].dtype for frame in frames if name in frame]
        if name in map(store.storable_key, from_tables):
            obs[name] = typed(obs[name].astype(object).map(_as_text, na_action="ignore"))
        elif all(isinstance(kind, pd.CategoricalDtype) for kind in kinds):
            categories = pd.unique(np.concatenate([kind.categories.to_numpy() for kind in kinds]))
            obs[name] = pd.Categorical(obs[name], categories, ordered=all(kind.ordered for kind in kinds))
        elif obs[name].dtype.kind != kinds[0].kind and len({kind.kind for kind in kinds}) == 1:
            obs[name] = obs[name].convert_dtypes()  # booleans or whole numbers that some files lack
    return obs


def _as_text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

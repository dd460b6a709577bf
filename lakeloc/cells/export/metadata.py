"""The cells' names and metadata, as the exports have them."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CELL_ID, CellManifest, CellPart
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.lake.root import Lake
from lakeloc.tabular.text import infer_dtype


def named_cells(dataset: Dataset[CellManifest]) -> pa.Table:
    """Returns each cell's id, its sample and a unique name: the id, or `sample_id` as Seurat merges them."""
    sample_column = dataset.manifest.sample_column or SAMPLE
    indexes = (read_index(dataset.lake, part, [CELL_ID, sample_column]) for part in dataset.manifest.parts)
    cells = pa.concat_tables(indexes).rename_columns(["id", "sample"]).combine_chunks()

    names = cells["id"]
    if len(names.unique()) < len(names):
        names = pc.binary_join_element_wise(cells["sample"], names, "_", null_handling="skip")
        if len(names.unique()) < len(names):
            names = pc.binary_join_element_wise(names, pa.array(np.arange(len(names))).cast(pa.string()), "_")
    return cells.append_column("name", names)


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

"""Predictions added to a copy of the very file that was labelled, a batch at a time. Its `obs` is never read whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from anndata.io import write_elem

from lakeloc.cells.formats.anndata_file import LazyFrame
from lakeloc.cells.store.elements import encoding
from lakeloc.cells.store.frames import with_joined_doublet_types
from lakeloc.cells.store.records import CELL_ID, CellManifest
from lakeloc.lake.datasets import read_index
from lakeloc.results.predictions import Predictions

Distinct = dict[str, pa.Array | None]
"""For each column that holds anything: its texts in the order in which they come, or None for numbers and flags."""


def has_a_call_for_each_cell(file: h5py.File, predictions: Predictions[CellManifest]) -> bool:
    """Whether the file's cells are the dataset's, in the same order, and all were labelled."""
    dataset = predictions.dataset
    obs = LazyFrame(file, "obs")
    if not obs.length == dataset.manifest.n_rows == predictions.footer.row.n_rows:
        return False
    start = 0
    for part in dataset.manifest.parts:
        in_file = np.asarray(obs.index(slice(start, start + part.n_rows)), object)
        if not np.array_equal(in_file, read_index(dataset.lake, part, [CELL_ID])[CELL_ID]):
            return False
        start += part.n_rows
    return True


def distinct_calls(predictions: Predictions[CellManifest], columns: Sequence[str]) -> Distinct:
    """Goes through the predictions once, for what the columns' layout depends on."""
    seen: dict[str, dict[str, None] | None] = {}
    for batch in map(with_joined_doublet_types, predictions.batches(columns)):
        for name in columns:
            if batch[name].null_count < batch.num_rows:
                texts = seen.setdefault(name, {} if batch[name].type == pa.string() else None)
                if texts is not None:
                    texts.update(dict.fromkeys(pc.unique(batch[name]).drop_null().to_pylist()))
    return {name: pa.array(texts) if (texts := seen[name]) else None for name in columns if name in seen}


def append_calls(obs: h5py.Group, predictions: Predictions[CellManifest], distinct: Distinct, prefix: str) -> None:
    """Adds the columns to `obs` as anndata writes them, with text as categories."""
    schema = predictions.table.schema
    n_cells = predictions.dataset.manifest.n_rows
    arrays = {}
    for name, categories in distinct.items():
        key = f"{prefix}_{name}"
        if categories is None:
            arrays[name] = _new_array(obs, key, n_cells, schema.field(name).type.to_pandas_dtype())
        else:
            group = obs.create_group(key)
            group.attrs.update(encoding("categorical") | {"ordered": False})
            write_elem(group, "categories", categories.to_numpy(zero_copy_only=False))
            arrays[name] = _new_array(group, "codes", n_cells, np.min_scalar_type(-len(categories) - 1))

    start = 0
    for batch in map(with_joined_doublet_types, predictions.batches([*{*distinct, "doublet_types"}])):
        _write_batch(arrays, distinct, batch, start)
        start += batch.num_rows
    order = [*obs.attrs.get("column-order", []), *(f"{prefix}_{name}" for name in distinct)]
    obs.attrs["column-order"] = np.array(order, h5py.string_dtype())


def _new_array(group: h5py.Group, name: str, length: int, dtype: Any) -> h5py.Dataset:
    array = group.create_dataset(name, (length,), dtype)
    array.attrs.update(encoding("array"))
    return array


def _write_batch(arrays: Mapping[str, h5py.Dataset], distinct: Distinct, batch: pa.Table, start: int) -> None:
    for name, categories in distinct.items():
        column = batch[name] if categories is None else pc.index_in(batch[name], categories).fill_null(-1)
        arrays[name][start : start + batch.num_rows] = column.to_numpy()

"""Metadata as text: the form in which it is filtered, grouped and published."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.lake.schemas import TEXT_MAP

MOST_VALUES_IN_A_MAP = 1000


def as_text(column: Any) -> pa.Array:
    """A pandas column. Booleans read true and false, and whole numbers have no decimal point."""
    array = pa.array(column.map(str, na_action="ignore") if column.dtype == object else column, from_pandas=True)
    return (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array).cast(pa.string())


def as_map(table: pa.Table, columns: Sequence[str]) -> pa.MapArray:
    """One map for each row, with an entry for each of the columns."""
    n_rows, width = table.num_rows, len(columns)
    stacked = pa.chunked_array([chunk for name in columns for chunk in table[name].chunks], pa.string())
    row_major = np.arange(n_rows * width).reshape(width, n_rows).T.ravel()
    keys = pa.array(columns, pa.string()).take(np.tile(np.arange(width), n_rows))
    offsets = np.arange(n_rows + 1, dtype=np.int32) * width
    return pa.MapArray.from_arrays(offsets, keys, stacked.combine_chunks().take(row_major), type=TEXT_MAP)


def codes(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the sorted distinct values, or -1 for null; and those values."""
    encoded = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    values = encoded.dictionary.to_pylist()
    ordered = sorted(values)
    position = {value: code for code, value in enumerate(ordered)}
    recode = np.array([*(position[value] for value in values), -1], np.int32)
    return recode[encoded.indices.fill_null(-1).to_numpy()], ordered

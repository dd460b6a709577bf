"""Metadata as text: the form in which it is filtered, grouped and published."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.lake.schemas import TEXT_MAP

MOST_VALUES_IN_A_MAP = 1000
NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
MOST_DIGITS = 15  # a longer row of digits is a barcode, and no float holds it


def as_text(column: Any) -> pa.Array:
    """A pandas column. Booleans read true and false, and whole numbers have no decimal point."""
    array = pa.array(column.map(str, na_action="ignore") if column.dtype == object else column, from_pandas=True)
    return (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array).cast(pa.string())


def as_map(table: pa.Table, columns: Sequence[str], kind: pa.MapType = TEXT_MAP) -> pa.MapArray:
    """One map for each row, with an entry for each of the columns."""
    n_rows, width = table.num_rows, len(columns)
    stacked = pa.chunked_array([chunk for name in columns for chunk in table[name].chunks], kind.item_type)
    row_major = np.arange(n_rows * width).reshape(width, n_rows).T.ravel()
    keys = pa.array(columns, pa.string()).take(np.tile(np.arange(width), n_rows))
    offsets = np.arange(n_rows + 1, dtype=np.int32) * width
    return pa.MapArray.from_arrays(offsets, keys, stacked.combine_chunks().take(row_major), type=kind)


def codes(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the sorted distinct values, or -1 for null; and those values."""
    encoded = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    values = encoded.dictionary.to_pylist()
    ordered = sorted(values)
    position = {value: code for code, value in enumerate(ordered)}
    recode = np.array([*(position[value] for value in values), -1], np.int32)
    return recode[encoded.indices.fill_null(-1).to_numpy()], ordered


def as_numbers(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Null where the text is no number."""
    text = column.cast(pa.string())
    return pc.if_else(pc.match_substring_regex(text, f"^{NUMBER}$"), text, None).cast(pa.float64())


def are_numbers(values: Iterable[str]) -> bool:
    """A zero in front marks a name, such as the donor 007."""
    values = [value for value in values if value]
    return bool(values) and all(re.fullmatch(NUMBER, value) and not re.match(r"[-+]?0\d", value) for value in values)


def typed(column: Any) -> Any:
    """A pandas column of text from a sheet, as numbers or booleans if that is what all its values are."""
    distinct = set(column.dropna().astype(str))
    if distinct and {value.lower() for value in distinct} <= {"true", "false"}:
        column = column.astype(object).map(lambda text: text.lower() == "true", na_action="ignore")
        return column.astype("boolean" if column.hasnans else bool)
    if not are_numbers(distinct) or any(value.isdigit() and len(value) > MOST_DIGITS for value in distinct):
        return column
    is_whole = all(re.fullmatch(r"[-+]?\d+", value) for value in distinct)
    numbers = column.astype(object).astype(float)
    return numbers.astype("Int64" if numbers.hasnans else "int64") if is_whole else numbers

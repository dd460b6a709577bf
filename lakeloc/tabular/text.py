"""Metadata as text: the form in which it is filtered, grouped and published."""

import re
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.lake.records.schemas import TEXT_MAP

MOST_VALUES_IN_A_MAP = 1000
ENTRIES_AT_ONCE = 200_000
NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
MOST_DIGITS = 15  # a longer row of digits is a barcode, and no float holds it


def as_text(column: Any) -> pa.Array:
    """Returns a pandas column as Arrow text. Booleans read true and false, and whole numbers have no decimal point."""
    if column.dtype == object:
        column = column.map(str, na_action="ignore")
    array = pa.array(column, from_pandas=True)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(pa.string())


def in_one_unicode_form(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns text with its accents composed, since a Mac may have written an é as two characters."""
    distinct = pc.unique(column).drop_null()
    texts = distinct.to_pylist()
    composed = [normalize("NFC", text) for text in texts]
    if composed == texts:
        return column
    return pa.array(composed, pa.string()).take(pc.index_in(column, distinct))


def as_map(table: pa.Table, columns: Sequence[str], kind: pa.MapType = TEXT_MAP) -> pa.ChunkedArray:
    """Returns one map for each row of a table, with an entry for each of these columns.

    It is made in chunks that share their keys, since a thousand columns make millions of entries.
    """
    n_rows = table.num_rows
    n_columns = len(columns)
    column_major = pa.chunked_array([chunk for name in columns for chunk in table[name].chunks], kind.item_type)
    values = column_major.combine_chunks()

    size = max(1, min(n_rows, ENTRIES_AT_ONCE // max(1, n_columns)))
    keys = pa.array(columns, pa.string()).take(np.tile(np.arange(n_columns), size))
    maps = []
    for start in range(0, n_rows, size):
        rows = np.arange(start, min(start + size, n_rows))
        row_major = values.take((rows[:, None] + n_rows * np.arange(n_columns)).ravel())
        offsets = np.arange(len(rows) + 1, dtype=np.int32) * n_columns
        maps.append(pa.MapArray.from_arrays(offsets, keys[: len(row_major)], row_major, type=kind))
    return pa.chunked_array(maps, kind)


def factorize(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Returns each row's position among the column's sorted distinct values, or -1 for null; and those values."""
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    encoded = encoded.combine_chunks()

    distinct = encoded.dictionary.to_pylist()
    categories = sorted(distinct)
    code_by_value = {value: code for code, value in enumerate(categories)}
    sorted_codes = [code_by_value[value] for value in distinct]

    lookup = np.array([*sorted_codes, -1], np.int32)  # null looks up the last entry
    return lookup[encoded.indices.fill_null(-1).to_numpy()], categories


def as_numbers(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Returns a column of text as floats, with null where the text is no number."""
    text = column.cast(pa.string())
    try:
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(text, f"^{NUMBER}$"), text, None).cast(pa.float64())
    return pc.if_else(pc.is_finite(numbers), numbers, None)


def are_numbers(values: Iterable[str]) -> bool:
    """Returns whether there are values that are not empty, and all of them are numbers.

    A zero in front marks a name, such as the donor 007.
    """
    filled = pa.array([value for value in values if value], pa.string())
    is_number = pc.match_substring_regex(filled, f"^{NUMBER}$")
    is_name = pc.match_substring_regex(filled, r"^[-+]?0\d")
    return bool(pc.all(pc.and_not(is_number, is_name)).as_py())


def infer_dtype(column: Any) -> Any:
    """Returns a pandas column of text from a sheet as numbers or booleans, if that is what all its values are."""
    distinct = set(column.dropna().astype(str))
    if distinct and {value.lower() for value in distinct} <= {"true", "false"}:
        booleans = column.astype(object).map(lambda text: text.lower() == "true", na_action="ignore")
        return booleans.astype("boolean" if booleans.hasnans else bool)

    if not are_numbers(distinct):
        return column
    if any(value.isdigit() and len(value) > MOST_DIGITS for value in distinct):
        return column

    numbers = column.astype(object).astype(float)
    if all(re.fullmatch(r"[-+]?\d+", value) for value in distinct):
        return numbers.astype("Int64" if numbers.hasnans else "int64")
    return numbers

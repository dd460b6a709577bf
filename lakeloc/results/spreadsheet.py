"""CSV that is safe to open in a spreadsheet, and that R reads with the right types."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.root import Lake
from lakeloc.results.outputs import writing_output

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$"
"""Metadata is stored as text, and R must still read its numbers as such."""
NEED_QUOTES = ',"\r\n'
FIELDS_AT_ONCE = 5_000_000


def python_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yields a table's rows as tuples of Python values, with maps as dicts."""
    for batch in table.to_batches(10_000):
        columns = [column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns]
        yield from zip(*columns, strict=True)


def _escaped(texts: pa.Array, verbatim: bool) -> pa.Array:
    """Returns texts in quotes where they need them, and unless `verbatim` with a ' in front of a formula."""
    if not verbatim:
        may_run = pc.is_in(pc.utf8_slice_codeunits(texts, 0, 1), pa.array(FORMULA_STARTS))
        if may_run.true_count:
            is_formula = pc.invert(pc.match_substring_regex(pc.if_else(may_run, texts, None), NEGATIVE_NUMBER))
            texts = pc.if_else(is_formula.fill_null(False), pc.binary_join_element_wise("'", texts, ""), texts)
    all_texts = _joined(texts.drop_null(), "")
    if not any(character in all_texts for character in NEED_QUOTES):
        return texts
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, f"[{NEED_QUOTES}]"), quoted, texts)


def _joined(texts: pa.Array, separator: str) -> str:
    return pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), separator)[0].as_py()


def _fields(column: pa.Array, verbatim: bool) -> pa.Array:
    """Returns a column's fields: booleans as R writes them, and floats with a point. A text is escaped only once."""
    kind = column.type
    if pa.types.is_boolean(kind):
        return pc.if_else(column, "TRUE", "FALSE")
    if pa.types.is_integer(kind):
        return column.cast(pa.string())
    if pa.types.is_floating(kind):
        texts = column.cast(pa.string())
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
        return pc.binary_join_element_wise(texts, pc.if_else(is_whole, ".0", ""), "")
    if pa.types.is_string(kind) or (pa.types.is_dictionary(kind) and pa.types.is_string(kind.value_type)):
        encoded = column.dictionary_encode()
        return _escaped(encoded.dictionary, verbatim).take(encoded.indices)

    if pa.types.is_list(kind) and pa.types.is_string(kind.value_type) and not column.flatten().null_count:
        lengths = pc.list_value_length(column).cast(pa.string())
        keys = pc.binary_join_element_wise(lengths, pc.binary_join(column, "\x1f"), " ")
        distinct = pc.unique(keys)
        return _one_by_one(column.take(pc.index_in(distinct, keys)), verbatim).take(pc.index_in(keys, distinct))
    return _one_by_one(column, verbatim)


def _one_by_one(column: pa.Array, verbatim: bool) -> pa.Array:
    """Returns the fields of a column of any type, slowly. Lists and maps are JSON."""
    values = column.to_pylist(maps_as_pydicts="lossy")
    texts = []
    for value in values:
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
        texts.append(None if value is None else str(value))
    is_text = any(isinstance(value, str) for value in values)
    return _escaped(pa.array(texts, pa.string()), verbatim or not is_text)


def _lines(columns: Sequence[pa.Array]) -> str:
    """Joins columns of fields into lines. A line that has one empty field gets quotes, since readers skip a blank."""
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
    if len(columns) == 1:
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    return _joined(lines, "\n")


def write_csv(tables: Iterable[pa.Table], file: TextIO, *, verbatim: bool = False) -> None:
    """Writes tables one below the other, under one header.

    Unless `verbatim`, text that a spreadsheet would run as a formula gets a ' in front.
    """
    for number, table in enumerate(tables):
        if number == 0:
            file.write(",".join(_escaped(pa.array(table.column_names), verbatim).to_pylist()) + "\n")
        for batch in table.to_batches(max(1, FIELDS_AT_ONCE // table.num_columns)):
            if batch.num_rows:
                print(_lines([_fields(column, verbatim) for column in batch.columns]), file=file)


def write_new_csv(lake: Lake, table: pa.Table, target: str) -> None:
    """Writes a sheet that the user will edit, and so never overwrites an earlier one."""
    if not target.lower().endswith(".csv"):
        raise InputError(f"{target}: give a name that ends in .csv.")
    if storage.exists(target):
        raise InputError(f"{target} exists, and may hold your edits. Remove it, or give another name.")
    with writing_output(lake, target) as draft, open(draft, "w", encoding="utf-8-sig", newline="") as file:
        write_csv([table], file)

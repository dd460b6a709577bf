"""CSV that is safe to open in a spreadsheet, and that R reads with the right types."""

import codecs
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.root import Lake
from lakeloc.results.outputs import writing_output
from lakeloc.threads import map_in_threads

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$"
"""Metadata is stored as text, and R must still read its numbers as such."""
NEED_QUOTES = ',"\r\n'
FIELDS_AT_ONCE = 2_000_000
THREADS = 2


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
    all_bytes = bytes(texts.buffers()[2] or b"")
    if not any(character in all_bytes for character in NEED_QUOTES.encode()):
        return texts
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, f"[{NEED_QUOTES}]"), quoted, texts)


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


def _lines(rows: pa.RecordBatch, verbatim: bool) -> pa.Buffer:
    """Returns some rows as lines of UTF-8. A line that has one empty field gets quotes, since readers skip a blank."""
    *fields, last = (_fields(column, verbatim) for column in rows.columns)
    if not fields:
        last = pc.if_else(pc.equal(last.fill_null(""), ""), '""', last)
    last = pc.binary_join_element_wise(last, "", "\n", null_handling="replace")
    lines = pc.binary_join_element_wise(*fields, last, ",", null_handling="replace")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Yields the header as a row, and then the rows of all tables."""
    for number, table in enumerate(tables):
        if number == 0:
            yield pa.record_batch([[name] for name in table.column_names], table.column_names)
        yield from filter(len, table.to_batches(max(1, FIELDS_AT_ONCE // table.num_columns)))


def csv_pieces(tables: Iterable[pa.Table], *, verbatim: bool = False) -> Iterator[pa.Buffer]:
    """Yields the UTF-8 of tables one below the other, under one header.

    Unless `verbatim`, text that a spreadsheet would run as a formula gets a ' in front.
    """
    return map_in_threads(partial(_lines, verbatim=verbatim), _batches(tables), THREADS)


def write_new_csv(lake: Lake, table: pa.Table, target: str) -> None:
    """Writes a sheet that the user will edit, and so never overwrites an earlier one."""
    if not target.lower().endswith(".csv"):
        raise InputError(f"{target}: give a name that ends in .csv.")
    if storage.exists(target):
        raise InputError(f"{target} exists, and may hold your edits. Remove it, or give another name.")
    with writing_output(lake, target) as draft, open(draft, "wb") as file:
        file.writelines([codecs.BOM_UTF8, *csv_pieces([table])])

"""CSV that is safe to open in a spreadsheet, and that R reads with the right types."""

import csv
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TextIO

import pyarrow as pa

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.root import Lake
from lakeloc.results.outputs import writing_output

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def python_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yields a table's rows as tuples of Python values, with maps as dicts."""
    for batch in table.to_batches(10_000):
        columns = [column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns]
        yield from zip(*columns, strict=True)


def _csv_field(verbatim: bool, value: Any) -> Any:
    """Returns a value as the CSV holds it: booleans as R writes them, lists and maps as JSON, and formulas as text."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if not verbatim and isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def write_csv(tables: Iterable[pa.Table], file: TextIO, *, verbatim: bool = False) -> None:
    """Writes tables one below the other, under one header.

    Unless `verbatim`, text that a spreadsheet would run as a formula gets a ' in front.
    """
    writer = csv.writer(file, lineterminator="\n")
    as_field = partial(_csv_field, verbatim)
    for number, table in enumerate(tables):
        if number == 0:
            writer.writerow(map(as_field, table.column_names))
        writer.writerows(map(as_field, row) for row in python_rows(table))


def write_new_csv(lake: Lake, table: pa.Table, target: str) -> None:
    """Writes a sheet that the user will edit, and so never overwrites an earlier one."""
    if not target.lower().endswith(".csv"):
        raise InputError(f"{target}: give a name that ends in .csv.")
    if storage.exists(target):
        raise InputError(f"{target} exists, and may hold your edits. Remove it, or give another name.")
    with writing_output(lake, target) as draft, open(draft, "w", encoding="utf-8-sig", newline="") as file:
        write_csv([table], file)

"""CSV that is safe to open in a spreadsheet, and that R reads with the right types."""

import csv
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TextIO

import pyarrow as pa

from lakeloc.contracts import InputError
from lakeloc.lake import storage

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def records(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Rows of Python values, with maps as dicts."""
    for batch in table.to_batches(10_000):
        yield from zip(*(column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns), strict=True)


def _field(verbatim: bool, value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return f"'{value}" if not verbatim and isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def write_csv(tables: Iterable[pa.Table], file: TextIO, *, verbatim: bool = False) -> None:
    """Unless `verbatim`, text that a spreadsheet would run as a formula gets a ' in front."""
    writer, field = csv.writer(file, lineterminator="\n"), partial(_field, verbatim)
    for number, table in enumerate(tables):
        if number == 0:
            writer.writerow(map(field, table.column_names))
        writer.writerows(map(field, row) for row in records(table))


def write_new_csv(table: pa.Table, target: str) -> None:
    """For a sheet that the user will edit, so an earlier one is never overwritten."""
    if not target.lower().endswith(".csv"):
        raise InputError(f"{target}: give a name that ends in .csv.")
    if storage.exists(target):
        raise InputError(f"{target} exists, and may hold your edits. Remove it, or give another name.")
    with storage.creating(target) as draft, open(draft, "w", encoding="utf-8-sig", newline="") as file:
        write_csv([table], file)

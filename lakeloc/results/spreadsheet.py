"""CSV that is safe to open in a spreadsheet, and that R reads with the right types."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import pyarrow as pa

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def records(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Rows of Python values, with maps as dicts."""
    for batch in table.to_batches(10_000):
        yield from zip(*(column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns), strict=True)


def _field(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def write_csv(tables: Iterable[pa.Table], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    for number, table in enumerate(tables):
        if number == 0:
            writer.writerow(map(_field, table.column_names))
        writer.writerows(map(_field, row) for row in records(table))

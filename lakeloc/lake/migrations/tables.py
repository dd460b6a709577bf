"""Bringing a lake's tables up to this release's format, so that one glob reads old and new results alike."""

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc import console, storage
from lakeloc.lake.formats import Record, check_format
from lakeloc.lake.records.registry import Upgrade, all_formats, all_tables
from lakeloc.lake.records.schemas import FOOTER_KEY, FORMAT_KEY, Table
from lakeloc.lake.root import Lake
from lakeloc.storage import parquet

FORMATS = "tables/formats.json"
ROWS_AT_ONCE = 10_000


class TableFormats(Record):
    """The record of how far a lake's tables have been upgraded."""

    versions: dict[str, int]
    """The format that every file of a table has. A table that is not named has format 1."""


def stored_formats(lake: Lake) -> dict[str, int]:
    """Returns the tables' format versions, and refuses a lake that a later release has upgraded."""
    formats = lake.read_record(FORMATS, TableFormats) or TableFormats(versions={})
    for name, table in all_tables().items():
        check_format(formats.versions.get(name, 1), table.version, f"The table {name} of {lake.root}")
    return formats.versions


def upgrade_tables(lake: Lake) -> None:
    """Rewrites the files of the tables that have an older format, before a job's first write.

    If the job is killed, the next one goes on where it stopped.
    """
    stored = stored_formats(lake)
    outdated = [table for table in all_tables().values() if table.version > stored.get(table.name, 1)]
    if not outdated:
        return

    for table in outdated:
        files = _parquet_files(lake, table)
        if files:
            console.say(f"Upgrading the table {table.name} to format {table.version}")
        # DuckDB and pandas take the columns from the first file that they list, so that one changes last.
        for file in sorted(files, reverse=True):
            _upgrade_file(lake, table, file)

    upgraded = {table.name: table.version for table in outdated}
    lake.write(FORMATS, TableFormats(versions=stored | upgraded).encoded())


def _parquet_files(lake: Lake, table: Table) -> list[storage.File]:
    """Lists a table's past and current files."""
    files = []
    for folder in ("history", "tables"):
        files += storage.files(lake.url(f"{folder}/{table.name}"))
    return [file for file in files if file.url.endswith(".parquet")]


def upgrade_of(lake: Lake, table: Table, path: str, file: pq.ParquetFile) -> Upgrade:
    """Returns the function that gives the rows of a table's file today's meaning. `conform` then adds empty columns."""
    if int(file.schema_arrow.metadata[FORMAT_KEY]) < table.version:
        for formats in all_formats():
            if formats.predictions.name == table.name:
                dataset = path.split("/")[2].removeprefix("dataset=")
                version = json.loads(file.metadata.metadata[FOOTER_KEY])["dataset_version"]
                return formats.upgrader(lake, f"{dataset}@v{version}")
    return lambda rows: rows


def read_upgraded(lake: Lake, table: Table, path: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yields the rows of a table's file in batches, as they are once upgraded. The file is not changed."""
    with parquet.open_parquet(lake.url(path)) as file:
        is_current = int(file.schema_arrow.metadata[FORMAT_KEY]) >= table.version
        upgrade = upgrade_of(lake, table, path, file)
        for batch in file.iter_batches(ROWS_AT_ONCE, columns=columns if is_current else None):
            yield table.conform(upgrade(pa.table(batch)), columns)


class _Replaced(Exception):
    """Another job has published or removed the file in the meantime."""


def _upgrade_file(lake: Lake, table: Table, file: storage.File) -> None:
    """Rewrites one file in the table's present format, unless another job replaces or removes it meanwhile."""
    try:
        with parquet.open_parquet(file.url) as old:
            if int(old.schema_arrow.metadata[FORMAT_KEY]) >= table.version:
                return
            footer = {key: value for key, value in old.metadata.metadata.items() if key.startswith(b"lakeloc.")}
            path = file.url.removeprefix(f"{lake.root}/")
            upgrade = upgrade_of(lake, table, path, old)
            schema = table.schema.with_metadata(footer | table.schema.metadata)

            with lake.replacing(path) as draft:
                with parquet.writer(draft, schema) as writer:
                    for group in range(old.num_row_groups):
                        writer.write_table(table.conform(upgrade(old.read_row_group(group))))
                stamps_now = [listed.stamp for listed in storage.files(file.url)]
                if stamps_now != [file.stamp]:
                    raise _Replaced
    except (_Replaced, FileNotFoundError):
        return

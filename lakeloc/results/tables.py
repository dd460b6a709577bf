"""The published tables, for reading: as Arrow datasets, and in SQL."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.migrations.tables import read_upgraded, stored_formats
from lakeloc.lake.names import is_name
from lakeloc.lake.records.registry import all_formats, all_tables, result_tables
from lakeloc.lake.records.schemas import PARTITIONS, RUNS, Table
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep.compaction import read_runs
from lakeloc.results.snapshot import Snapshot

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def open_table(
    lake: Lake, name: str, *, history: bool = False, snapshot: Snapshot | None = None, dataset: str | None = None
) -> ds.Dataset:
    """Opens a table's current files, or its `history`, as one Arrow dataset. No files make an empty table.

    Files are listed, not globbed, so that the lake's own path may hold `*` or `=`. With `dataset`, only its files
    are listed.
    """
    tables = result_tables() if history else all_tables()
    if name not in tables:
        raise InputError(f"There is no table {name!r}. Use one of: {', '.join(tables)}.")
    table = tables[name]
    is_upgraded = stored_formats(lake).get(name, 1) >= table.version  # refuses the lake of a later release

    if name == RUNS:
        return ds.dataset(read_runs(lake))

    folder = f"history/{name}" if history else f"tables/{name}"
    if dataset and is_name(dataset):
        folder += f"/dataset={dataset}"
    if snapshot and name in snapshot.paths:
        paths = snapshot.paths[name]
    else:
        paths = [path for path in lake.files(folder) if path.endswith(".parquet")]
    if paths and not is_upgraded:
        return ds.dataset([rows for path in paths for rows in _upgraded_rows(lake, table, path)], table.with_partitions)
    if storage.is_s3(lake.root):
        filesystem = PyFileSystem(FSSpecHandler(storage.filesystem(lake.root)))
    else:
        filesystem = LocalFileSystem()

    partitioning = ds.partitioning(PARTITIONS, flavor="hive")
    return ds.FileSystemDataset.from_paths(
        [lake.url(path).removeprefix("s3://") for path in paths],
        table.with_partitions,
        ds.ParquetFileFormat(page_checksum_verification=True),
        filesystem,
        partitions=[partitioning.parse(path) for path in paths],
    )


def _upgraded_rows(lake: Lake, table: Table, path: str) -> Iterator[pa.Table]:
    """Reads a file of a lake that no job has upgraded yet, with the columns that its path gives."""
    yield table.with_partitions.empty_table()
    for rows in read_upgraded(lake, table, path):
        for key, _, value in (folder.partition("=") for folder in path.split("/")[2:4]):
            rows = rows.append_column(key, pa.repeat(value, rows.num_rows))
        yield rows


def read(lake: Lake, name: str, *, history: bool = False, **equal_to: Any) -> pa.Table:
    """Reads the rows of a table whose columns equal the given values. A value of None is no condition."""
    condition = ds.scalar(True)
    for column, value in equal_to.items():
        if value is not None:
            condition &= ds.field(column) == value
    return open_table(lake, name, history=history, dataset=equal_to.get("dataset")).to_table(filter=condition)


def _views() -> dict[str, str]:
    """Returns the SQL of every family's views, by name."""
    views: dict[str, str] = {}
    for formats in all_formats():
        views.update(formats.views)
    return views


def _identifiers(sql: str) -> set[str]:
    """Returns every word in the SQL, since any of them may name a table or a view."""
    return set(re.findall(r"\w+", sql))


def _register_tables(connection: "DuckDBPyConnection", lake: Lake, sql: str) -> None:
    """Makes the tables and views that a query names known to DuckDB: only those, as listing a table costs requests."""
    identifiers = _identifiers(sql.lower())
    views = {name: definition for name, definition in _views().items() if name in identifiers}
    identifiers |= _identifiers(" ".join(views.values()))
    table_names = (identifiers & set(all_tables())) or set(all_tables())

    reads_several_results = len(table_names & set(result_tables())) > 1
    snapshot = Snapshot.of(lake) if reads_several_results else None
    for name in table_names:
        connection.register(name, open_table(lake, name, snapshot=snapshot))
    if "history" in identifiers:
        for name in table_names & set(result_tables()):
            connection.register(f"history_{name}", open_table(lake, name, history=True))
            connection.execute(f"CREATE VIEW history.{name} AS FROM history_{name}")
    for name, definition in views.items():
        connection.execute(f"CREATE VIEW {name} AS {definition}")


def query(lake: Lake, sql: str) -> pa.Table:
    """Runs SQL over the lake's tables in DuckDB, and returns the result."""
    import duckdb

    config: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    with duckdb.connect(config=config) as connection:
        connection.execute("SET TimeZone = 'UTC'; CREATE SCHEMA history")
        _register_tables(connection, lake, sql)
        for formats in all_formats():
            for name in formats.predicates.keys() & _identifiers(sql.lower()):
                predicate = formats.predicates[name]
                connection.create_function(name, predicate, [str, str], bool, type="arrow")  # type: ignore[call-overload]
        try:
            result = connection.sql(sql)
            return pa.table({}) if result is None else result.to_arrow_table()
        except duckdb.Error as error:
            message = str(error)
            if isinstance(error, duckdb.CatalogException):
                message += f"\nThe tables: {', '.join([*all_tables(), *_views()])}, and history.TABLE."
            raise InputError(message) from None

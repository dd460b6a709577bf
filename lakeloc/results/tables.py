"""The published tables, for reading: as Arrow datasets, and in SQL."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

from lakeloc.contracts import InputError
from lakeloc.families import families
from lakeloc.lake import storage
from lakeloc.lake.migrations import stored_formats
from lakeloc.lake.root import Lake
from lakeloc.lake.schemas import PARTITIONS, all_tables, result_tables


def open_table(lake: Lake, name: str, *, history: bool = False) -> ds.Dataset:
    """Files are listed, not globbed, so that the lake's own path may hold `*` or `=`. No files is an empty table."""
    if name not in (tables := result_tables() if history else all_tables()):
        raise InputError(f"There is no table {name!r}. Use one of: {', '.join(tables)}.")
    stored_formats(lake)
    paths = [path for path in lake.files(f"{'history' if history else 'tables'}/{name}") if path.endswith(".parquet")]
    partitioning = ds.partitioning(PARTITIONS, flavor="hive")
    return ds.FileSystemDataset.from_paths(
        [lake.url(path).removeprefix("s3://") for path in paths],
        tables[name].with_partitions,
        ds.ParquetFileFormat(page_checksum_verification=True),
        PyFileSystem(FSSpecHandler(storage.filesystem(lake.root))) if storage.is_s3(lake.root) else LocalFileSystem(),
        partitions=[partitioning.parse(path) for path in paths],
    )


def read(lake: Lake, name: str, *, history: bool = False, **equal_to: Any) -> pa.Table:
    wanted = ds.scalar(True)
    for column, value in equal_to.items():
        if value is not None:
            wanted &= ds.field(column) == value
    return open_table(lake, name, history=history).to_table(filter=wanted)


def query(lake: Lake, sql: str) -> pa.Table:
    import duckdb

    words, views = set(re.findall(r"\w+", sql.lower())), {k: v for each in families() for k, v in each.views.items()}
    wanted_views = {name: views[name] for name in words & set(views)}
    words |= set(re.findall(r"\w+", " ".join(wanted_views.values())))
    named = words & set(all_tables()) or set(all_tables())  # listing a table costs requests
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    with duckdb.connect(config=config) as connection:
        connection.execute("SET TimeZone = 'UTC'; CREATE SCHEMA history")
        for name in named:
            connection.register(name, open_table(lake, name))
        for name in named & set(result_tables()) if "history" in words else []:
            connection.register(f"history_{name}", open_table(lake, name, history=True))
            connection.execute(f"CREATE VIEW history.{name} AS FROM history_{name}")
        for name, definition in wanted_views.items():
            connection.execute(f"CREATE VIEW {name} AS {definition}")
        try:
            result = connection.sql(sql)
            return pa.table({}) if result is None else result.to_arrow_table()
        except duckdb.Error as error:
            tables = f"\nThe tables: {', '.join([*all_tables(), *views])}, and history.TABLE."
            raise InputError(f"{error}{tables if isinstance(error, duckdb.CatalogException) else ''}") from None

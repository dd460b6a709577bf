"""The published tables, for reading: as Arrow datasets, and in SQL."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from lakeloc.lake.schemas import RESULTS, TEXT, with_partitions

TABLES = (*RESULTS, "runs")
CHANGED_CELLS = """
CREATE VIEW changed_cells AS
SELECT DISTINCT dataset, dataset_version, model, "row", old.cell_id,
       old.model_version AS old_version, new.model_version AS new_version,
       old.cell_type AS old_type, new.cell_type AS new_type
FROM history.cell_predictions AS old JOIN history.cell_predictions AS new USING (dataset, dataset_version, model, "row")
WHERE old.model_version < new.model_version AND old.cell_type IS DISTINCT FROM new.cell_type
"""


def open_table(lake: Lake, name: str, *, history: bool = False) -> ds.Dataset:
    """Files are listed, not globbed, so that the lake's own path may hold `*` or `=`. No files is an empty table."""
    if name not in (RESULTS if history else TABLES):
        raise InputError(f"There is no table {name!r}. Use one of: {', '.join(RESULTS if history else TABLES)}.")
    folder = lake.url(f"{'history' if history else 'tables'}/{name}")
    return ds.dataset(
        [file.url.removeprefix("s3://") for file in storage.files(folder) if file.url.endswith(".parquet")],
        schema=with_partitions(name),
        format="parquet",
        filesystem=LocalFileSystem()
        if storage.is_local(folder)
        else PyFileSystem(FSSpecHandler(storage.filesystem(folder))),
        partitioning=ds.partitioning(pa.schema({"dataset": TEXT, "model": TEXT}), flavor="hive"),
        partition_base_dir=folder.removeprefix("s3://"),
    )


def read(lake: Lake, name: str, *, history: bool = False, **equal_to: Any) -> pa.Table:
    wanted = ds.scalar(True)
    for column, value in equal_to.items():
        if value is not None:
            wanted &= ds.field(column) == value
    return open_table(lake, name, history=history).to_table(filter=wanted)


def query(lake: Lake, sql: str) -> pa.Table:
    import duckdb

    words = set(re.findall(r"\w+", sql.lower()))
    named = words & set(TABLES) or set(TABLES)  # listing a table costs requests
    with duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    ) as connection:
        connection.execute("SET TimeZone = 'UTC'; CREATE SCHEMA history")
        for name in named:
            connection.register(name, open_table(lake, name))
        if words & {"history", "changed_cells"}:
            for name in named & set(RESULTS) | {"cell_predictions"}:
                connection.register(f"history_{name}", open_table(lake, name, history=True))
                connection.execute(f"CREATE VIEW history.{name} AS FROM history_{name}")
            connection.execute(CHANGED_CELLS)
        try:
            result = connection.sql(sql)
            return pa.table({}) if result is None else result.to_arrow_table()
        except duckdb.Error as error:
            tables = f"\nThe tables: {', '.join(TABLES)}, changed_cells, and history.TABLE."
            raise InputError(f"{error}{tables if isinstance(error, duckdb.CatalogException) else ''}") from None

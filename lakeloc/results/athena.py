"""The statements that make a lake's tables known to Amazon Athena, generated from their schemas."""

import pyarrow as pa

from lakeloc.lake.records.schemas import BOOLEAN, FLOAT, INTEGER, PARTITIONS, TEXT, TIMESTAMP, Table

HIVE_TYPES = {TEXT: "string", INTEGER: "bigint", FLOAT: "double", BOOLEAN: "boolean", TIMESTAMP: "timestamp"}


def _hive_type(arrow_type: pa.DataType) -> str:
    """Returns how Hive and Athena write an Arrow type."""
    if pa.types.is_map(arrow_type):
        return f"map<{_hive_type(arrow_type.key_type)}, {_hive_type(arrow_type.item_type)}>"
    if pa.types.is_list(arrow_type):
        return f"array<{_hive_type(arrow_type.value_type)}>"
    if pa.types.is_struct(arrow_type):
        fields = ", ".join(f"{field.name}: {_hive_type(field.type)}" for field in arrow_type)
        return f"struct<{fields}>"
    return HIVE_TYPES[arrow_type]


def statements(table: Table, root: str) -> str:
    """Returns the SQL that declares one table of the lake at `root`, and that finds its partitions if it has any."""
    columns = ",\n".join(f"  `{field.name}` {_hive_type(field.type)}" for field in table.schema)
    location = f"{root}/tables/{table.name}/".replace("\\", "\\\\").replace("'", "\\'")
    create = f"CREATE EXTERNAL TABLE `{table.name}` (\n{columns}\n)"
    stored = f"STORED AS PARQUET LOCATION '{location}';"
    if "dataset" in table.columns:
        return f"{create} {stored}"

    partitions = ", ".join(f"`{name}` string" for name in PARTITIONS.names)
    return f"{create} PARTITIONED BY ({partitions})\n{stored}\nMSCK REPAIR TABLE `{table.name}`;"

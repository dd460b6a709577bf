"""The statements that make a lake's tables known to Amazon Athena, generated from their schemas."""

import pyarrow as pa

from lakeloc.lake.schemas import FLAG, MOMENT, PARTITIONS, REAL, TEXT, WHOLE, Table


def _hive_type(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"map<{_hive_type(kind.key_type)}, {_hive_type(kind.item_type)}>"
    if pa.types.is_list(kind):
        return f"array<{_hive_type(kind.value_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{field.name}: {_hive_type(field.type)}' for field in kind)}>"
    return {TEXT: "string", WHOLE: "bigint", REAL: "double", FLAG: "boolean", MOMENT: "timestamp"}[kind]


def statements(table: Table, root: str) -> str:
    columns = ",\n".join(f"  `{field.name}` {_hive_type(field.type)}" for field in table.schema)
    location = f"{root}/tables/{table.name}/".replace("\\", "\\\\").replace("'", "\\'")
    create = f"CREATE EXTERNAL TABLE `{table.name}` (\n{columns}\n)"
    stored = f"STORED AS PARQUET LOCATION '{location}';"
    if "dataset" in table.columns:
        return f"{create} {stored}"
    partitions = ", ".join(f"`{name}` string" for name in PARTITIONS.names)
    return f"{create} PARTITIONED BY ({partitions})\n{stored}\nMSCK REPAIR TABLE `{table.name}`;"

"""The tables' columns. Those here serve every family, and each family adds its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from lakeloc.families import families

TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
TEXTS, TEXT_MAP = pa.list_(TEXT), pa.map_(TEXT, TEXT)
MOMENT = pa.timestamp("us", tz="UTC")
FORMAT_KEY = b"lakeloc.format_version"
PARTITIONS = pa.schema({"dataset": TEXT, "model": TEXT})


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, pa.DataType]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(self.columns, metadata={FORMAT_KEY: "1"})

    @property
    def with_partitions(self) -> pa.Schema:
        """The table as its readers see it."""
        return self.schema if "dataset" in self.columns else pa.unify_schemas([self.schema, PARTITIONS])

    def conform(self, rows: pa.Table, **constants: object) -> pa.Table:
        """Columns that the rows lack are null, unless a constant is given. Extra ones are dropped."""
        columns = [
            rows[field.name].cast(field.type)
            if field.name in rows.column_names and field.name not in constants
            else pa.repeat(pa.scalar(constants.get(field.name), field.type), rows.num_rows)
            for field in self.schema
        ]
        return pa.table(columns, schema=self.schema)


def result_table(name: str, **columns: pa.DataType) -> Table:
    """`dataset` and `model` are in the path only: Spark and Athena refuse a column that is in both."""
    return Table(name, columns | {"run": TEXT, "dataset_version": WHOLE, "model_version": WHOLE})


COMMON_RESULTS = (
    result_table("metrics", split=TEXT, level=TEXT, branch=TEXT, label=TEXT, metric=TEXT, value=REAL, support=WHOLE),
    result_table("confusion", split=TEXT, level=TEXT, branch=TEXT, true_label=TEXT, predicted_label=TEXT, n=WHOLE),
    result_table("curves", stage=TEXT, step=WHOLE, split=TEXT, metric=TEXT, value=REAL),
    result_table("sweeps", settings=TEXT_MAP, metric=TEXT, mean=REAL, sd=REAL, n=WHOLE),
)
RUNS = Table("runs", dict(  # noqa: C408
    run=TEXT, attempt=TEXT, parent_run=TEXT, kind=TEXT, status=TEXT, dataset=TEXT, dataset_version=WHOLE, model=TEXT,
    model_version=WHOLE, source=TEXT, spec=TEXT, lakeloc_version=TEXT, started_at=MOMENT, finished_at=MOMENT,
    n_rows=WHOLE, species=TEXT, genes_found=WHOLE, genes_expected=WHOLE, unknown_fraction=REAL, warnings=TEXTS,
    error=TEXT,
))  # fmt: skip


def result_tables() -> dict[str, Table]:
    """Every table but `runs`: those that have a current file and a history."""
    own = (table for each in families() for table in (each.predictions, *each.other_tables))
    return {table.name: table for table in (*own, *COMMON_RESULTS)}


def all_tables() -> dict[str, Table]:
    return result_tables() | {RUNS.name: RUNS}

"""The tables' columns. Those here serve every family, and each family adds its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from lakeloc.families import families

TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
TEXTS, TEXT_MAP, NUMBER_MAP = pa.list_(TEXT), pa.map_(TEXT, TEXT), pa.map_(TEXT, REAL)
MOMENT = pa.timestamp("us", tz="UTC")
FORMAT_KEY = b"lakeloc.format_version"
PARTITIONS = pa.schema({"dataset": TEXT, "model": TEXT})


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, pa.DataType]
    """As format 1 has them."""
    added: Sequence[Mapping[str, pa.DataType]] = ()
    """The columns that format 2 added, then those of format 3, and so on. Older rows have nulls there."""

    @property
    def version(self) -> int:
        return 1 + len(self.added)

    @cached_property
    def schema(self) -> pa.Schema:
        columns = [column for each in (self.columns, *self.added) for column in each.items()]
        return pa.schema(columns, metadata={FORMAT_KEY: str(self.version)})

    @property
    def with_partitions(self) -> pa.Schema:
        """The table as its readers see it."""
        return self.schema if "dataset" in self.columns else pa.unify_schemas([self.schema, PARTITIONS])

    def conform(self, rows: pa.Table, only: Sequence[str] | None = None, **constants: object) -> pa.Table:
        """Columns that the rows lack are null, unless a constant is given. Extra ones are dropped."""
        schema = pa.schema(map(self.schema.field, only)) if only else self.schema
        columns = [
            rows[field.name].cast(field.type)
            if field.name in rows.column_names and field.name not in constants
            else pa.repeat(pa.scalar(constants.get(field.name), field.type), rows.num_rows)
            for field in schema
        ]
        return pa.table(columns, schema=schema)


def result_table(name: str, **columns: pa.DataType) -> Table:
    """`dataset` and `model` are in the path only: Spark and Athena refuse a column that is in both."""
    return Table(name, columns | {"run": TEXT, "dataset_version": WHOLE, "model_version": WHOLE})


COMPARISONS = result_table(
    "comparisons", by=TEXT, level=TEXT, reference_level=TEXT, protein=TEXT, label=TEXT, mean=REAL, reference_mean=REAL,
    effect=REAL, effect_low=REAL, effect_high=REAL, p_value=REAL, fdr=REAL, n_samples=WHOLE, n_reference_samples=WHOLE,
    method=TEXT,
)  # fmt: skip
COMPARED_SAMPLES = result_table(
    "comparison_samples", by=TEXT, level=TEXT, sample=TEXT, protein=TEXT, label=TEXT, n=WHOLE, value=REAL
)
COMMON_RESULTS = (
    COMPARISONS,
    COMPARED_SAMPLES,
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

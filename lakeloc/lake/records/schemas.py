"""The tables' columns. Those here serve every family, and each family adds its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

TEXT = pa.string()
INTEGER = pa.int64()
FLOAT = pa.float64()
BOOLEAN = pa.bool_()
TEXTS = pa.list_(TEXT)
TEXT_MAP = pa.map_(TEXT, TEXT)
NUMBER_MAP = pa.map_(TEXT, FLOAT)
TIMESTAMP = pa.timestamp("us", tz="UTC")

FORMAT_KEY = b"lakeloc.format_version"
FOOTER_KEY = b"lakeloc.facts"
PARTITIONS = pa.schema({"dataset": TEXT, "model": TEXT})


@dataclass(frozen=True)
class Table:
    """The name and the columns of a published table, through all its format versions."""

    name: str
    columns: Mapping[str, pa.DataType]
    """The columns of format 1."""
    added: Sequence[Mapping[str, pa.DataType]] = ()
    """The columns that format 2 added, then those of format 3, and so on. Older rows have nulls there."""

    @property
    def version(self) -> int:
        """The format version that this release writes."""
        return 1 + len(self.added)

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of the table's files in this release's format."""
        columns = list(self.columns.items())
        for added in self.added:
            columns += added.items()
        return pa.schema(columns, metadata={FORMAT_KEY: str(self.version)})

    @property
    def with_partitions(self) -> pa.Schema:
        """The schema that the table's readers see, with `dataset` and `model` from the path."""
        if "dataset" in self.columns:
            return self.schema
        return pa.unify_schemas([self.schema, PARTITIONS])

    def conform(self, rows: pa.Table, only: Sequence[str] | None = None, **constants: object) -> pa.Table:
        """Casts rows to the table's schema, or to `only` some of its columns.

        A column with a constant holds that. Other columns that the rows lack are null, and extra ones are dropped.
        """
        schema = pa.schema(map(self.schema.field, only)) if only else self.schema
        columns = []
        for field in schema:
            if field.name in rows.column_names and field.name not in constants:
                columns.append(rows[field.name].cast(field.type))
            else:
                constant = pa.scalar(constants.get(field.name), field.type)
                columns.append(pa.repeat(constant, rows.num_rows))
        return pa.table(columns, schema=schema)


def result_table(name: str, **columns: pa.DataType) -> Table:
    """Defines a table of results: these columns, and those that name the run.

    `dataset` and `model` are in the path only: Spark and Athena refuse a column that is in both.
    """
    return Table(name, columns | {"run": TEXT, "dataset_version": INTEGER, "model_version": INTEGER})


COMPARISONS = result_table(
    "comparisons",
    by=TEXT,
    level=TEXT,
    reference_level=TEXT,
    protein=TEXT,
    label=TEXT,
    mean=FLOAT,
    reference_mean=FLOAT,
    effect=FLOAT,
    effect_low=FLOAT,
    effect_high=FLOAT,
    p_value=FLOAT,
    fdr=FLOAT,
    n_samples=INTEGER,
    n_reference_samples=INTEGER,
    method=TEXT,
)
COMPARISONS = replace(COMPARISONS, added=[{"includes": TEXTS, "not_tested": TEXT}])
COMPARED_SAMPLES = result_table(
    "comparison_samples", by=TEXT, level=TEXT, sample=TEXT, protein=TEXT, label=TEXT, n=INTEGER, value=FLOAT
)
GENE_COMPARISONS = result_table(
    "gene_comparisons",
    by=TEXT,
    level=TEXT,
    reference_level=TEXT,
    label=TEXT,
    gene=TEXT,
    mean_count=FLOAT,
    mean=FLOAT,
    reference_mean=FLOAT,
    effect=FLOAT,
    p_value=FLOAT,
    fdr=FLOAT,
    n_samples=INTEGER,
    n_reference_samples=INTEGER,
    method=TEXT,
    includes=TEXTS,
    not_tested=TEXT,
)
COMPARISON_NAMES = (COMPARISONS.name, GENE_COMPARISONS.name)
"""The main tables of `compare`. Each is current beside the other, for as long as the labels that it follows."""
COMMON_RESULTS = (
    COMPARISONS,
    GENE_COMPARISONS,
    COMPARED_SAMPLES,
    result_table("metrics", split=TEXT, level=TEXT, branch=TEXT, label=TEXT, metric=TEXT, value=FLOAT, support=INTEGER),
    result_table("confusion", split=TEXT, level=TEXT, branch=TEXT, true_label=TEXT, predicted_label=TEXT, n=INTEGER),
    result_table("curves", stage=TEXT, step=INTEGER, split=TEXT, metric=TEXT, value=FLOAT),
    result_table("sweeps", settings=TEXT_MAP, metric=TEXT, mean=FLOAT, sd=FLOAT, n=INTEGER),
)
RUNS = "runs"


def runs_with(counts: Sequence[str]) -> Table:
    """Defines the table `runs`, with the columns that the families count in."""
    columns = {
        "run": TEXT,
        "attempt": TEXT,
        "parent_run": TEXT,
        "kind": TEXT,
        "status": TEXT,
        "dataset": TEXT,
        "dataset_version": INTEGER,
        "model": TEXT,
        "model_version": INTEGER,
        "source": TEXT,
        "spec": TEXT,
        "lakeloc_version": TEXT,
        "started_at": TIMESTAMP,
        "finished_at": TIMESTAMP,
        "n_rows": INTEGER,
        "species": TEXT,
        **dict.fromkeys(counts, INTEGER),
        "unknown_fraction": FLOAT,
        "warnings": TEXTS,
        "error": TEXT,
    }
    return Table(RUNS, columns)

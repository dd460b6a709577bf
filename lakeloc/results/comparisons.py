"""The published comparisons of a result."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.commits.tables import current_path, history_path, read_footer
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.schemas import COMPARED_SAMPLES, COMPARISONS, GENE_COMPARISONS, Table
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.storage.parquet import read_parquet

EXPRESSION = "expression"
SIGNIFICANT = 0.05
GENES_LISTED = 5
MIXED_TYPES = "with every type under it, so its genes also change if the shares of those types do."


@dataclass(frozen=True)
class PublishedComparison:
    """The main table of one run of `compare`, with its footer and any `comparison_samples`."""

    effects: pa.Table
    samples: pa.Table
    footer: Footer


def table_of(measure: str | None) -> Table:
    """Returns the main table of a comparison of that measure."""
    return GENE_COMPARISONS if measure == EXPRESSION else COMPARISONS


def effects_of_run(lake: Lake, row: RunRow) -> pa.Table:
    """Reads the main table of one run of `compare`, without the columns that name the run."""
    table = table_of(json.loads(row.spec).get("measure"))
    effects = read_parquet(lake.url(history_path(table.name, str(row.dataset), str(row.model), row.run)))
    return effects.drop_columns(["run", "dataset_version", "model_version"])


def current_comparison(predictions: Predictions[Any], table: Table = COMPARISONS) -> PublishedComparison | None:
    """Reads the current comparison in that table, or returns None if there is none of these very predictions."""
    lake = predictions.dataset.lake
    publication = predictions.publication
    footer = read_footer(lake, current_path(table.name, publication.dataset, publication.model))
    if not footer or footer.follows != publication.run:
        return None

    effects = read_parquet(lake.url(publication.history_path(table.name, footer.run)))
    samples = COMPARED_SAMPLES.schema.empty_table()
    if COMPARED_SAMPLES.name in footer.tables:
        samples = read_parquet(lake.url(publication.history_path(COMPARED_SAMPLES.name, footer.run)))
    return PublishedComparison(table.conform(effects), samples, footer)


def changes_by_type(effects: pa.Table) -> pa.Table:
    """Sums up `gene_comparisons` in a row for each type and condition, with the type of the surest gene first."""
    of_a_type = ["label", "includes", "level", "n_samples", "n_reference_samples", "not_tested"]
    rows = []
    for _, genes in effects.to_pandas().groupby(["level", "label"], sort=False):
        (row,) = effects.select(of_a_type).slice(genes.index[0], 1).to_pylist()
        changed = genes[genes["fdr"] < SIGNIFICANT]
        surest = (f"{gene.gene}{'↑' if gene.effect > 0 else '↓'}" for gene in changed[:GENES_LISTED].itertuples())
        counts = {"n_genes": len(genes), "up": (changed["effect"] > 0).sum(), "down": (changed["effect"] < 0).sum()}
        rows.append(row | (dict.fromkeys(counts) if row["not_tested"] else counts) | {"surest": " ".join(surest)})
    return pa.Table.from_pylist(rows)

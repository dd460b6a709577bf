"""The three numbers that describe a cell's quality. An ingest computes them, and a part's index keeps them."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.parts import Cells, read_cells, read_genes
from lakeloc.cells.store.records import METRICS, CellPart
from lakeloc.lake.records.datasets import COMPUTED, PartRows
from lakeloc.lake.root import Lake

METRIC_COLUMNS = [COMPUTED + name for name in METRICS]
FOREIGN_COUNTS = "lakeloc:foreign_counts"
"""The index column with the counts on another species' genome, for the barcodes that have most of theirs there."""
UNPREFIXED = re.compile(r"(MT:?)?(ND[1-6]|ND4L|COX?(I{1,3}|[1-3])|ATP[68]|CYT?B)")
FEWEST_UNPREFIXED = 3  # COX1 and COX2 are also old names of two nuclear genes


@lru_cache(4)
def mitochondrial_mask(genes: Genes) -> np.ndarray:
    """Marks the genes of the mitochondrial genome: `MT-ND1`, or in NCBI's annotations `ND1`."""
    has_prefix = np.array([key.startswith("MT-") for key in genes.keys])
    if has_prefix.any():
        return has_prefix
    is_named_so = np.array([bool(UNPREFIXED.fullmatch(key)) for key in genes.keys])
    return is_named_so & (is_named_so.sum() >= FEWEST_UNPREFIXED)


def compute_metrics(cells: Cells, genes: Genes, are_counts: bool) -> dict[str, pa.Array]:
    """Returns the index columns of the metrics. Only counts have a total, and only mitochondrial genes a share."""
    n_cells, n_genes = cells.matrix.shape
    is_mitochondrial = mitochondrial_mask(genes)
    totals = in_mitochondria = np.full(n_cells, np.nan)
    if are_counts or is_mitochondrial.any():
        linear = cells.onto(np.arange(n_genes), n_genes) if cells.log_base else cells.matrix
        totals = np.asarray(linear.sum(1, np.float32)).ravel() if are_counts else linear @ np.ones(n_genes, np.float32)
        if is_mitochondrial.any():
            in_mitochondria = linear @ is_mitochondrial.astype(np.float32)

    metrics = (
        totals if are_counts else np.full(n_cells, np.nan),
        np.diff(cells.matrix.indptr),
        np.round(100 * in_mitochondria.astype(float) / np.where(totals > 0, totals, np.nan), 2),
    )
    columns = (pa.array(values.astype(float), from_pandas=True) for values in metrics)
    return dict(zip(METRIC_COLUMNS, columns, strict=True))


def read_metrics(lake: Lake, chosen: PartRows[CellPart], are_counts: bool) -> pa.Table:
    """Reads the metrics and FOREIGN_COUNTS of some rows. Before format 3 the metrics come from the values."""
    if chosen.part.has_metrics:
        index = chosen.index(lake, [*METRIC_COLUMNS, FOREIGN_COUNTS])
        return index.cast(pa.schema(dict.fromkeys(index.column_names, pa.float64())))
    cells = read_cells(lake, chosen.part, chosen.rows)
    metrics = compute_metrics(cells, read_genes(lake, chosen.part), are_counts)
    return pa.table(metrics | {FOREIGN_COUNTS: pa.nulls(len(chosen.rows), pa.float64())})

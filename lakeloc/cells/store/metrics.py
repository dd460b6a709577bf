"""The three numbers that describe a cell's quality. An ingest computes them, and a part's index keeps them."""

import numpy as np
import pyarrow as pa

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.parts import Cells, read_cells, read_genes
from lakeloc.cells.store.records import METRICS, CellPart
from lakeloc.lake.records.datasets import COMPUTED, PartRows
from lakeloc.lake.root import Lake

METRIC_COLUMNS = [COMPUTED + name for name in METRICS]


def compute_metrics(cells: Cells, genes: Genes, are_counts: bool) -> dict[str, pa.Array]:
    """Returns the index columns of the metrics. Only counts have a total, and only mitochondrial genes a share."""
    n_cells, n_genes = cells.matrix.shape
    is_mitochondrial = np.array([key.startswith("MT-") for key in genes.keys])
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
    """Reads the metrics of some rows. Before format 3 they were not kept, and so come from the values."""
    if chosen.part.has_metrics:
        return chosen.index(lake, METRIC_COLUMNS)
    cells = read_cells(lake, chosen.part, chosen.rows)
    return pa.table(compute_metrics(cells, read_genes(lake, chosen.part), are_counts))

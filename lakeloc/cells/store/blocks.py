"""Cells between processes: Arrow columns of their linear values on one list of genes, a row for each cell."""

import math

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.parts import Cells, read_genes, read_onto
from lakeloc.cells.store.records import CellCard, CellPart
from lakeloc.contracts import Arrays
from lakeloc.lake.records.datasets import PartRows
from lakeloc.lake.root import Lake

VALUES = "values"
MEASURED = "measured"
"""A byte for each gene, which says whether the assay could have seen it. All rows share one dictionary entry."""
TEN_THOUSAND = 10_000
ROUNDING = 0.01
FEWEST_CELLS_TO_JUDGE = 5


def sparse_columns(name: str, matrix: sparse.csr_matrix) -> dict[str, pa.Array]:
    """Returns a sparse matrix as two columns of lists: each row's values, and their genes."""
    arrays = {name: matrix.data, f"{name}_genes": matrix.indices}
    return {key: pa.ListArray.from_arrays(matrix.indptr, array) for key, array in arrays.items()}


def cell_columns(cells: Cells, positions: np.ndarray, width: int, *, per_10k: bool = False) -> dict[str, pa.Array]:
    """Returns Arrow columns of the cells' values on `width` genes. `positions` has each gene's place, or -1.

    With `per_10k`, each cell is first scaled to 10,000 counts over all its genes.
    """
    values = cells.onto(positions, width)
    if per_10k:
        values.data *= np.repeat(_scales_to_10k(cells), np.diff(values.indptr))
    return sparse_columns(VALUES, values) | measured_column(positions, width, values.shape[0])


def measured_column(positions: np.ndarray, width: int, n_cells: int) -> dict[str, pa.Array]:
    """Returns the column that says which of `width` genes some cells' own genes have positions among."""
    panel = pa.array([np.isin(np.arange(width), positions).tobytes()])
    return {MEASURED: pa.DictionaryArray.from_arrays(np.zeros(n_cells, np.int8), panel)}


def stored_columns(lake: Lake, chosen: PartRows[CellPart], positions: np.ndarray, width: int) -> dict[str, pa.Array]:
    """Returns what `cell_columns` gives for stored rows."""
    values = read_onto(lake, chosen.part, chosen.rows, positions, width)
    return sparse_columns(VALUES, values) | measured_column(positions, width, len(chosen.rows))


def _scales_to_10k(cells: Cells) -> np.ndarray:
    """Returns the factor that brings each cell to 10,000 counts.

    Natural logarithms whose totals differ and stay under that were scaled before some genes were dropped, and are kept.
    """
    totals = cells.totals()
    filled = totals[totals > 0]
    if cells.log_base == math.e and len(filled) and filled.max() < (1 + ROUNDING) * TEN_THOUSAND:
        have_one_total = len(filled) >= FEWEST_CELLS_TO_JUDGE and np.ptp(filled) < ROUNDING * filled.max()
        if not have_one_total or filled.max() > (1 - ROUNDING) * TEN_THOUSAND:
            return np.ones_like(totals)
    return TEN_THOUSAND / np.where(totals > 0, totals, 1)


def model_columns(cells: Cells, positions: np.ndarray, card: CellCard) -> dict[str, pa.Array]:
    """Returns Arrow columns of the cells as a model reads them."""
    return cell_columns(cells, positions, len(card.genes), per_10k=bool(card.imported_from))


def read_block(lake: Lake, genes: Genes, chosen: PartRows[CellPart]) -> pa.Table:
    """Reads stored rows as a block on these genes, with the rows' codes as the column `label`."""
    positions = read_genes(lake, chosen.part).positions_in(genes)
    return pa.table(stored_columns(lake, chosen, positions, len(genes)) | {"label": chosen.codes})


def measured_genes(block: pa.Table) -> np.ndarray:
    """Marks the genes of a block that its assay has measured."""
    return np.frombuffer(block[MEASURED][0].as_py(), bool).copy()


def sparse_matrix(block: pa.Table, name: str = VALUES) -> sparse.csr_matrix:
    """Returns a block's values as cells × genes. The matrix shares the block's memory, and cannot be written to."""
    lists = block.select([name, f"{name}_genes"]).combine_chunks()
    values = lists[name].chunk(0)
    genes = lists[f"{name}_genes"].chunk(0).flatten().to_numpy()
    offsets = values.offsets.to_numpy()
    shape = (block.num_rows, len(measured_genes(block)))
    return sparse.csr_matrix((values.flatten().to_numpy(), genes, offsets - offsets[0]), shape)


def sparse_batch(values: sparse.csr_matrix) -> Arrays:
    """Returns a matrix as `densify` takes it: its values, and their positions in the flattened dense one."""
    starts = np.repeat(np.arange(values.shape[0]) * values.shape[1], np.diff(values.indptr))
    return {"positions": starts + values.indices, "values": values.data}

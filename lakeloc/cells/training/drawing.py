"""Cells drawn from mean profiles, for the atlases that publish nothing else."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import cell_columns, read_block
from lakeloc.cells.store.parts import Cells, read_cells, read_genes
from lakeloc.cells.store.records import CellPart
from lakeloc.lake.records.datasets import PartRows
from lakeloc.lake.root import Lake

USUAL_DEPTH = 3000  # counts in a cell
DEPTH_SPREAD = 0.7  # the standard deviation of their logarithm
DISPERSION = 0.5


def draw_cells(expected: np.ndarray, n_cells: int, rng: np.random.Generator, spread: float = 0) -> sparse.csr_matrix:
    """Draws cells' counts around one row of expected counts. `spread` varies the depth from cell to cell."""
    genes = np.flatnonzero(expected)
    rates = rng.standard_gamma(1 / DISPERSION, (n_cells, len(genes)), np.float32) * (DISPERSION * expected[genes])
    counts = sparse.csr_matrix(rng.poisson(rates * rng.lognormal(0, spread, (n_cells, 1))), dtype=np.float32)
    return sparse.csr_matrix((counts.data, genes[counts.indices], counts.indptr), (n_cells, len(expected)))


def read_for_training(lake: Lake, genes: Genes, per_profile: int, seed: int, chosen: PartRows[CellPart]) -> pa.Table:
    """Reads rows as `read_block` does, with that many cells in place of each row that is a profile."""
    if not chosen.part.profiles:
        return read_block(lake, genes, chosen)
    profiles = read_cells(lake, chosen.part, chosen.rows)
    n_genes = chosen.part.n_genes
    totals = np.maximum(profiles.onto(np.arange(n_genes), n_genes).sum(1).A1, 1e-12)
    positions = read_genes(lake, chosen.part).positions_in(genes)
    means = profiles.onto(positions, len(genes))
    rng = np.random.default_rng([seed, chosen.first_row])
    drawn = [
        draw_cells(mean.toarray()[0] * USUAL_DEPTH / total, per_profile, rng, DEPTH_SPREAD)
        for mean, total in zip(means, totals, strict=True)
    ]
    measured = np.where(np.isin(np.arange(len(genes)), positions), np.arange(len(genes)), -1)
    columns = cell_columns(Cells(sparse.vstack(drawn, "csr"), None), measured, len(genes))
    return pa.table(columns | {"label": np.repeat(chosen.codes, per_profile)})

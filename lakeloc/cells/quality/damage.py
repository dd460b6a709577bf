"""Cells that have leaked, and cells with hardly any gene."""

import numpy as np
from scipy import sparse

from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.empty_droplets import SPREAD_OF_A_MAD
from lakeloc.tabular.sampling import evenly_spaced

MOST_PCT_MT = 20  # never marked below this, however tight a kind is
MADS = 3
TIMES_THE_ODDS = 2  # of a mitochondrial count, once half of the other RNA has leaked
FEW_GENES = 50
TIMES_FEWER_GENES = 20
MOST_REFERENCE_CELLS = 3000
GENES = 1000
PEERS = 11


def damaged_mask(barcodes: Barcodes, cells: np.ndarray, max_pct_mt: float | None) -> np.ndarray:
    """Marks the damaged ones among the barcodes at these positions.

    Heart muscle is rich in mitochondria and neutrophils have few genes. So unless the user sets a limit, a cell has
    leaked only if it stands out in both ways, in its run and then among the cells that are most like it.
    """
    n_genes = barcodes.n_genes[cells]
    has_hardly_any = n_genes < min(FEW_GENES, np.median(n_genes) / TIMES_FEWER_GENES)
    if max_pct_mt is not None:
        return has_hardly_any | (barcodes.pct_mt[cells] > max_pct_mt)

    is_leaky = _stands_out(barcodes, cells, cells) & ~has_hardly_any
    suspects = cells[is_leaky]
    if len(suspects):
        reference = evenly_spaced(cells[~has_hardly_any], MOST_REFERENCE_CELLS)
        is_leaky[is_leaky] = _stands_out(barcodes, suspects, _peers(barcodes, suspects, reference))
    return has_hardly_any | is_leaky


def _stands_out(barcodes: Barcodes, cells: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """Marks the cells with far more mitochondrial RNA and fewer genes than their peers: one list, or a row each."""
    of_peers = barcodes.pct_mt[peers]
    usual = np.median(of_peers, -1)
    spread = SPREAD_OF_A_MAD * (usual - np.quantile(of_peers, 0.25, -1))  # of the lower half, which has not leaked
    after_a_leak = 100 * TIMES_THE_ODDS * usual / (100 + (TIMES_THE_ODDS - 1) * usual)
    is_high = barcodes.pct_mt[cells] > np.maximum(usual + MADS * spread, after_a_leak).clip(MOST_PCT_MT)
    return is_high & (barcodes.n_genes[cells] < np.median(barcodes.n_genes[peers], -1))


def _peers(barcodes: Barcodes, cells: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Returns for each cell those of the reference whose genes depart from the mean in the most similar way.

    The genes that a leak changes have no say. Noise lowers a correlation, so a leaky cell's peers are the whole cells
    of its type rather than the other leaky ones.
    """
    values = barcodes.read(reference)
    telling = np.flatnonzero(~barcodes.technical_mask())
    sums = values.T @ (1 / values.sum(1).A1)
    genes = telling[np.argsort(-sums[telling])[:GENES]]

    def shares_of(counts: sparse.csr_matrix) -> np.ndarray:
        on_genes = counts[:, genes].toarray()
        return on_genes / (on_genes.sum(1, keepdims=True) + 1e-9)

    shares = shares_of(values)
    mean = shares.mean(0)
    scale = np.sqrt(mean + 1e-9)
    departures = (shares - mean) / scale
    departures /= np.linalg.norm(departures, axis=1, keepdims=True) + 1e-9

    peers = []
    for batch in barcodes.batches(cells):
        similarities = (shares_of(batch) - mean) / scale @ departures.T
        peers.append(np.argsort(-similarities)[:, 1 : PEERS + 1])  # the first may be the cell itself
    return reference[np.concatenate(peers)]

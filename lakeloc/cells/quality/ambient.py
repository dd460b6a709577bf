"""Whether a sample has empty droplets, and the ambient RNA that they hold.

EmptyDrops takes every shallow barcode for empty. That would cost a filtered file its smallest cells, so here the
shallow barcodes must first prove to be ambient RNA.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.null_model import SIGNIFICANT, NullModel
from lakeloc.tabular.sampling import evenly_spaced

SURELY_AMBIENT = 100  # counts, as EmptyDrops has it
SURELY_A_CELL = 500  # counts, the least that Cell Ranger asks of a cell under its knee
WHOLE_TRANSCRIPTOME = 10_000
LARGEST_PANEL = 1000
FEWEST_BARCODES = 10
DEPTH_OF_A_VALLEY = 1.3  # how many times more barcodes a peak must have, beyond chance
TAIL_OF_THE_EMPTIES = 5  # times their median counts
TIMES_SHALLOWER = 4
STEPS_IN_A_DOUBLING = 4
MOST_READ = 4000
GENES_COMPARED = 400
AXES = 5
MOST_STANDING_OUT = 0.05
LEAST_RATIO_OF_OUTLIERS = 2.5

# The largest share of the cells' variation that a pool of ambient RNA may show.
MOST_VARIATION = 0.1
# How far a pool's profile may lie from the cells' mean, as a divergence. A type with little RNA lies further.
MOST_DIVERGENCE_IF_SHALLOW = 0.25
MOST_DIVERGENCE = 0.05


@dataclass(frozen=True)
class Ambient:
    """The ambient RNA of a sample that has empty droplets."""

    cells_from: float
    """The counts from which a barcode is a cell without a test."""
    empty_up_to: float
    """The counts up to which a barcode is empty without one."""
    pool: sparse.csr_matrix
    """The counts of some of the shallowest barcodes."""
    mean_of_cells: np.ndarray


def find_ambient(barcodes: Barcodes) -> Ambient | None:
    """Returns a sample's ambient RNA, or None if the sample looks filtered. Most filtered ones are not even read."""
    totals = barcodes.total_counts
    cells_from = _valley(totals[totals > 0])
    has_no_valley = cells_from is None
    if cells_from is None:
        is_mostly_shallow = np.median(totals) < SURELY_A_CELL and barcodes.genes_measured >= WHOLE_TRANSCRIPTOME
        if not is_mostly_shallow:
            return None
        cells_from = SURELY_A_CELL

    deep = np.flatnonzero(totals >= cells_from)
    shallow = np.flatnonzero((totals > 0) & (totals < cells_from))
    if min(len(deep), len(shallow)) < FEWEST_BARCODES:
        return None
    in_pool = shallow[totals[shallow] <= max(SURELY_AMBIENT, np.quantile(totals[shallow], 0.25))]
    most_telling = in_pool[np.argsort(-totals[in_pool], kind="stable")[:MOST_READ]]
    pool = barcodes.read(np.sort(most_telling))
    cells = barcodes.read(evenly_spaced(deep, MOST_READ // 4))

    outnumber_cells = np.sum(totals[shallow] <= SURELY_AMBIENT) > 2 * len(deep)
    is_raw = outnumber_cells and not has_no_valley and barcodes.genes_measured >= LARGEST_PANEL
    is_ambient = _is_blander_than_cells if has_no_valley else _is_a_mixture_of_cells
    if not is_raw and not is_ambient(pool, cells):
        return None
    return Ambient(cells_from, SURELY_AMBIENT if is_raw else 0, pool, gene_shares(cells))


def gene_shares(counts: sparse.csr_matrix) -> np.ndarray:
    """Returns each gene's share of all the counts."""
    sums = counts.sum(0, np.float64).A1
    return sums / sums.sum()


def _median_cell_counts(totals: np.ndarray) -> float:
    """Returns the median counts of the cells that Cell Ranger 2 would call: those within a tenth of the deepest."""
    descending = np.sort(totals)[::-1]
    n_cells = 0
    for _ in range(10):
        rank = max(n_cells // 100, min(5, len(totals) // 20))
        n_cells = int(np.sum(descending >= descending[rank] / 10))
    return float(descending[n_cells // 2])


def _valley(totals: np.ndarray) -> float | None:
    """Returns the depth that ends a peak of shallow barcodes, if a valley parts one from the cells."""
    if len(totals) < 2 * FEWEST_BARCODES:
        return None
    typical = _median_cell_counts(totals)
    ascending = np.sort(totals)
    starts = 2 ** np.arange(0, np.log2(typical), 1 / STEPS_IN_A_DOUBLING)
    in_doubling = np.searchsorted(ascending, 2 * starts) - np.searchsorted(ascending, starts)

    is_far_below = 2 * starts * TIMES_SHALLOWER <= typical * np.sqrt(2)
    highest_before = np.maximum.accumulate(np.where(is_far_below, in_doubling, 0))
    ratios = (highest_before - 2 * np.sqrt(highest_before)) / (in_doubling + 1)
    if not len(ratios) or ratios.max() < DEPTH_OF_A_VALLEY:
        return None
    last_of_the_deepest = len(ratios) - 1 - ratios[::-1].argmax()
    valley = np.sqrt(2) * starts[last_of_the_deepest]

    # Where the cells are shallow too, the deepest empty droplets lie beyond the valley.
    end_of_tail = TAIL_OF_THE_EMPTIES * np.median(totals[totals < valley])
    return float(max(valley, min(end_of_tail, typical / 2)))


def _is_blander_than_cells(pool: sparse.csr_matrix, cells: sparse.csr_matrix) -> bool:
    """Whether the pool's barcodes stand out from the sample's mean far less often than cells do at the same depth.

    In microwells, heavy ambient RNA leaves no valley, and the smallest cells lie among the empty wells.
    """
    depth = np.median(pool.sum(1).A1)
    thinned = cells.copy()
    chances = np.repeat(np.minimum(1, depth / cells.sum(1).A1), np.diff(cells.indptr))
    thinned.data = np.random.default_rng(0).binomial(cells.data.astype(int), chances).astype(np.float32)

    # Half of the barcodes give the mean, in which the pool and the cells weigh alike. The other half are tested.
    sums_of_pool = pool[::2].sum(0, np.float64).A1
    sums_of_cells = cells[::2].sum(0, np.float64).A1 * pool.sum() / cells.sum()
    counts = sums_of_pool + sums_of_cells + 0.05
    null = NullModel(counts / counts.sum(), 2 * depth)
    of_pool = float(np.mean(null.z_scores(pool[1::2]) < -SIGNIFICANT))
    of_cells = float(np.mean(null.z_scores(thinned[1::2]) < -SIGNIFICANT))
    return bool(of_pool < MOST_STANDING_OUT and of_cells > LEAST_RATIO_OF_OUTLIERS * max(of_pool, 0.01))


def _is_a_mixture_of_cells(pool: sparse.csr_matrix, cells: sparse.csr_matrix) -> bool:
    """Whether each barcode of the pool is a mixture of all the cells, and neither one of their types nor a new one."""
    genes = np.argsort(-gene_shares(cells) - gene_shares(pool))[:GENES_COMPARED]
    is_shallow = np.median(pool.sum(1).A1) <= 2 * SURELY_AMBIENT
    limit = MOST_DIVERGENCE_IF_SHALLOW if is_shallow else MOST_DIVERGENCE
    return _divergence(pool, cells, genes) <= limit and _variation(pool, cells, genes) <= MOST_VARIATION


def _divergence(pool: sparse.csr_matrix, cells: sparse.csr_matrix, genes: np.ndarray) -> float:
    """Returns the Kullback-Leibler divergence of the pool's profile from the cells', less what chance gives."""
    observed = gene_shares(pool)[genes]
    expected = gene_shares(cells)[genes] + 1 / cells.sum()
    observed = np.append(observed, 1 - observed.sum())
    expected = np.append(expected, max(1 - expected.sum(), 1e-6))
    is_seen = observed > 0
    by_chance = len(genes) / (2 * pool.sum())
    return float(observed[is_seen] @ np.log(observed[is_seen] / expected[is_seen]) - by_chance)


def _variation(pool: sparse.csr_matrix, cells: sparse.csr_matrix, genes: np.ndarray) -> float:
    """Returns how far the pool strays from the cells' mean along their main axes: 0 for ambient RNA, 1 for cells."""
    mean_of_cells = gene_shares(cells)[genes]
    scale = np.sqrt((mean_of_cells + gene_shares(pool)[genes]) / 2 + 1e-9)

    def residuals(counts: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
        totals = counts.sum(1, np.float64).A1
        return (counts[:, genes].toarray() / totals[:, None] - mean_of_cells) / scale, totals

    def variance_along(axes: np.ndarray, counts: sparse.csr_matrix) -> float:
        of_barcodes, totals = residuals(counts)
        by_chance = (gene_shares(counts)[genes] / scale**2) @ (axes**2).sum(1)
        return float(np.average(((of_barcodes @ axes) ** 2).sum(1) - by_chance / totals, weights=totals))

    of_cells, _ = residuals(cells[::2])
    axes = np.linalg.eigh(of_cells.T @ of_cells)[1][:, -AXES:]
    return variance_along(axes, pool) / max(variance_along(axes, cells[1::2]), 0.02)

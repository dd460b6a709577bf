"""A balanced sample of one dataset's cells, from few of its tiles."""

import numpy as np
from scipy import sparse

CELLS_IN_A_TILE = 2048
"""The Census keeps so many cells together, and reading one of them fetches them all."""
MOST_READ_PER_KEPT = 27
FEWEST_TILES = 3
FEWEST_OF_A_TYPE = 20
"""A type gets so many cells, if the dataset has them, however many tiles that takes."""


def share_evenly(sizes: np.ndarray, types: np.ndarray, cells_per_type: int) -> np.ndarray:
    """Returns how many cells each stratum gives, when a type's cells are shared evenly among its strata."""
    quotas = np.zeros_like(sizes)
    for cell_type in np.unique(types):
        strata = np.flatnonzero(types == cell_type)
        n_left = cells_per_type
        for position, stratum in enumerate(strata[np.argsort(sizes[strata], kind="stable")]):
            quotas[stratum] = min(sizes[stratum], n_left // (len(strata) - position))
            n_left -= quotas[stratum]
    return quotas


def choose_tiles(counts: sparse.csr_matrix, types: np.ndarray, cells_per_type: int) -> np.ndarray:
    """Returns the tiles to sample from. `counts` has the cells of tiles × strata, and `types` each stratum's type.

    Each next tile brings the sample closest to the even one of all tiles, until more would cost too much reading.
    """
    of_types = counts @ sparse.csr_matrix((np.ones_like(types), (np.arange(len(types)), types)))
    wanted_of_stratum = share_evenly(counts.sum(0).A1, types, cells_per_type)
    wanted_of_type = np.bincount(types, wanted_of_stratum)
    needed_of_type = wanted_of_type.clip(max=FEWEST_OF_A_TYPE)

    is_chosen = np.zeros(counts.shape[0], bool)
    found_of_stratum = np.zeros(counts.shape[1])
    found_of_type = np.zeros(of_types.shape[1])
    while True:
        n_kept = np.minimum(found_of_type, wanted_of_type).sum()
        if is_chosen.sum() + 1 > max(FEWEST_TILES, MOST_READ_PER_KEPT * n_kept / CELLS_IN_A_TILE):
            gains = _gains(of_types, found_of_type, needed_of_type)
        else:
            gains = _gains(of_types, found_of_type, wanted_of_type) + _gains(
                counts, found_of_stratum, wanted_of_stratum
            )
        gains[is_chosen] = 0
        if not gains.any():
            return np.flatnonzero(is_chosen)

        best = gains.argmax()
        is_chosen[best] = True
        found_of_stratum += counts[best].toarray()[0]
        found_of_type += of_types[best].toarray()[0]


def _gains(counts: sparse.csr_matrix, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns what each tile adds to the groups that still lack cells. By the square root, the first count most."""
    before = np.minimum(found, wanted)[counts.indices]
    after = np.minimum(before + counts.data, wanted[counts.indices])
    return sparse.csr_matrix((np.sqrt(after) - np.sqrt(before), counts.indices, counts.indptr), counts.shape).sum(1).A1

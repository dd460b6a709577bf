"""One sample's barcodes, as the judges of quality see them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

BARCODES_AT_ONCE = 4096


@dataclass(frozen=True)
class Barcodes:
    """The metrics of each barcode of a sample, and a way to read the counts of some."""

    total_counts: np.ndarray
    """NaN if the values are not counts."""
    n_genes: np.ndarray
    pct_mt: np.ndarray
    """NaN if no mitochondrial gene was measured."""
    genes_measured: int
    read: Callable[[np.ndarray], sparse.csr_matrix]
    """Returns the linear values of the barcodes at some positions, which are in ascending order."""
    technical_mask: Callable[[], np.ndarray]
    """Marks the genes that say more about a cell's handling than about its type."""
    foreign_counts: np.ndarray
    """For a barcode that has most of its counts on another species' genome, those counts. Otherwise 0."""
    is_tagged_doublet: np.ndarray
    """Whether hashing or genotypes found two cells."""
    is_spatial: bool = False

    def __len__(self) -> int:
        return len(self.n_genes)

    def batches(self, positions: np.ndarray) -> Iterator[sparse.csr_matrix]:
        """Reads the counts of many barcodes, a few thousand at a time."""
        for start in range(0, len(positions), BARCODES_AT_ONCE):
            yield self.read(positions[start : start + BARCODES_AT_ONCE])

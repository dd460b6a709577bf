"""A dense matrix in HDF5 or Zarr, read along its own chunks, so that each is unpacked once."""

import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lakeloc.cells.store.in_place import is_just_gzipped, read_gzipped_chunk
from lakeloc.cells.store.matrices import Entries, Transposed

VALUES_AT_ONCE = 8_000_000
CHUNK_WORTH_UNPACKING = 1 << 15
"""Chunks with fewer values are left to HDF5, which takes many in one call."""
MOST_CELLS_IN_A_CHUNK = 8192
"""An array with taller chunks counts as stored gene by gene."""


class Dense:
    """A dense array on disk. It is made sparse a tile of whole chunks at a time, so that memory stays flat.

    One that is stored gene by gene is first sorted by cell, if there is a folder `scratch` for that.
    """

    def __init__(self, array: Any, *, genes_in_rows: bool = False, scratch: Path | None = None) -> None:
        self.array = array
        self.genes_in_rows = genes_in_rows
        self.scratch = scratch
        self.shape = self._oriented(array.shape)
        chunks = getattr(array, "chunks", None)
        chunk_shape: tuple[int, int] = self._oriented(chunks) if chunks else (1, self.shape[1])
        self.chunk_cells, self.chunk_genes = chunk_shape

    @property
    def is_by_cell(self) -> bool:
        """Whether a range of cells can be read without unpacking many others."""
        return min(self.chunk_cells, self.shape[0]) <= MOST_CELLS_IN_A_CHUNK

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        if self.scratch and not self.is_by_cell:
            return self._sorted_by_cell.rows(start, stop)
        return self.take(np.arange(start, stop))

    def take(self, cells: np.ndarray) -> sparse.csr_matrix:
        """Returns the rows of some cells, whose numbers are in ascending order."""
        blocks = []
        for band in self._bands(cells):
            rows, genes, values = map(np.concatenate, zip(*self._entries(band), strict=True))
            blocks.append(sparse.csr_matrix((values, (rows, genes)), (len(band), self.shape[1])))
        return sparse.vstack(blocks, "csr")

    def _oriented(self, pair: Iterable[Any]) -> tuple[Any, Any]:
        """Turns a pair for the array's axes into one for cells and genes, or back."""
        first, second = pair
        return (second, first) if self.genes_in_rows else (first, second)

    @cached_property
    def _unpacks_chunks(self) -> bool:
        return self.chunk_cells * self.chunk_genes >= CHUNK_WORTH_UNPACKING and is_just_gzipped(self.array)

    @cached_property
    def _tile(self) -> tuple[int, int]:
        """The numbers of cells and genes that are read at once."""
        cells, genes = self.chunk_cells, self.chunk_genes
        if self._unpacks_chunks:
            return cells, genes
        chunks_down = max(1, VALUES_AT_ONCE // (cells * self.shape[1]))
        chunks_across = max(1, VALUES_AT_ONCE // (cells * genes))
        return cells * chunks_down, genes * chunks_across

    def _bands(self, cells: np.ndarray) -> list[np.ndarray]:
        """Splits some cells into those of each row of tiles."""
        return np.split(cells, np.flatnonzero(np.diff(cells // self._tile[0])) + 1)

    def _entries(self, band: np.ndarray) -> Iterator[Entries]:
        """Yields the entries that some cells of one row of tiles have in each tile. Rows count within those cells."""
        cells = slice(int(band[0]), int(band[-1]) + 1)
        n_genes = self.shape[1]
        width = self._tile[1]
        for first_gene in range(0, n_genes, width):
            tile = self._read_tile(cells, slice(first_gene, min(first_gene + width, n_genes)))
            if len(tile) > len(band):
                tile = tile[band - band[0]]
            values = np.asarray(tile, np.float32).ravel()
            filled = np.flatnonzero(values != 0)  # scipy's own conversion takes ten times as long
            rows = filled // tile.shape[1]
            yield rows, filled - rows * tile.shape[1] + first_gene, values[filled]

    def _read_tile(self, cells: slice, genes: slice) -> np.ndarray:
        """Returns the values of some cells × genes of one tile."""
        if self._unpacks_chunks:
            top = cells.start - cells.start % self.chunk_cells
            chunk = read_gzipped_chunk(self.array, self._oriented((top, genes.start)))
            within = slice(cells.start - top, cells.stop - top), slice(genes.stop - genes.start)
            tile = chunk[self._oriented(within)]
        else:
            tile = self.array[self._oriented((cells, genes))]
        return tile.T if self.genes_in_rows else tile

    @cached_property
    def _sorted_by_cell(self) -> Transposed:
        assert self.scratch
        bands = self._bands(np.arange(self.shape[0]))
        entries = ((band[rows], genes, values) for band in bands for rows, genes, values in self._entries(band))
        return Transposed(entries, self.scratch / uuid.uuid4().hex).with_shape(*self.shape)

"""Matrices of cells × genes that stay on disk, and are read a range of rows at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from lakeloc.cells.store.in_place import read_slice

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A batch of a sparse matrix's entries: the cell, the gene and the value of each."""


class Matrix(Protocol):
    """A matrix of cells × genes that gives a range of its rows as CSR."""

    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> sparse.csr_matrix: ...


@dataclass
class Compressed:
    """A CSR matrix whose three arrays stay on disk."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        indptr = np.asarray(self.indptr[start : stop + 1], np.int64)
        entries = int(indptr[0]), int(indptr[-1])
        data = np.asarray(read_slice(self.data, *entries), np.float32)
        indices = read_slice(self.indices, *entries)

        matrix = sparse.csr_matrix((data, indices, indptr - indptr[0]), (stop - start, self.shape[1]))
        matrix.check_format()  # scipy's kernels trust the indices
        return matrix


class InMemory:
    """A matrix object that can be sliced by rows: dense, sparse, or that of an AnnData backed by a file."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix.tocsr() if sparse.issparse(matrix) else matrix
        self.shape = matrix.shape

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.matrix[start:stop], dtype=np.float32)


class Transposed:
    """A matrix that is stored gene by gene, made readable by cell.

    Its entries are sorted into one scratch file for each run of cells, so memory stays flat.
    """

    ENTRY = np.dtype([("cell", "i4"), ("gene", "i4"), ("value", "f4")])
    CELLS_PER_FILE = 2048

    def __init__(self, entries: Iterable[Entries], folder: Path) -> None:
        self.folder = folder
        self.shape = (0, 0)
        self._last_loaded: tuple[int, sparse.csr_matrix] | None = None

        folder.mkdir()
        for cells, genes, values in entries:
            self._append_to_files(cells, genes, values)

    def _append_to_files(self, cells: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        """Appends each entry of a batch to the scratch file of its cell."""
        order = np.argsort(cells // self.CELLS_PER_FILE, kind="stable")
        records = np.rec.fromarrays([cells[order], genes[order], values[order]], self.ENTRY)
        file_numbers, starts = np.unique(records["cell"] // self.CELLS_PER_FILE, return_index=True)
        for number, chunk in zip(file_numbers, np.split(records, starts[1:]), strict=False):
            with open(self.folder / str(number), "ab") as file:
                file.write(chunk.tobytes())  # numpy's own tofile can lose the error of a full disk

    def with_shape(self, n_cells: int, n_genes: int) -> "Transposed":
        """Sets the shape, which a reader of text knows only after the last entry, and returns this matrix."""
        self.shape = (n_cells, n_genes)
        return self

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        size = self.CELLS_PER_FILE
        blocks = []
        for number in range(start // size, math.ceil(stop / size)):
            first_cell = number * size
            blocks.append(self._load_file(number)[max(0, start - first_cell) : stop - first_cell])
        return sparse.vstack(blocks, "csr")

    def count_values(self, start: int, stop: int) -> int:
        """Counts the entries in the scratch files of a range of cells."""
        numbers = range(start // self.CELLS_PER_FILE, math.ceil(stop / self.CELLS_PER_FILE))
        paths = (self.folder / str(number) for number in numbers)
        return sum(path.stat().st_size for path in paths if path.exists()) // self.ENTRY.itemsize

    def _load_file(self, number: int) -> sparse.csr_matrix:
        """Returns the cells of one scratch file. The last file is kept, since the next range often lies in it too."""
        if self._last_loaded is None or self._last_loaded[0] != number:
            path = self.folder / str(number)
            records = np.fromfile(path, self.ENTRY) if path.exists() else np.zeros(0, self.ENTRY)
            rows = records["cell"] % self.CELLS_PER_FILE
            shape = (self.CELLS_PER_FILE, self.shape[1])
            matrix = sparse.csr_matrix((records["value"], (rows, records["gene"])), shape)
            self._last_loaded = (number, matrix)
        return self._last_loaded[1]


def count_filled_rows(matrix: Matrix) -> int | None:
    """Counts the rows that store any value, if that can be told without reading the values."""
    stored = matrix.matrix if isinstance(matrix, InMemory) else matrix
    if isinstance(stored, Compressed | sparse.csr_matrix | sparse.csr_array):
        return int(np.count_nonzero(np.diff(stored.indptr[:])))
    return None


def count_values_in_ranges(matrix: Matrix, size: int) -> list[int] | None:
    """Counts the values in each range of so many rows, if that can be told without reading the values."""
    stored = matrix.matrix if isinstance(matrix, InMemory) else matrix
    n_rows = matrix.shape[0]
    if isinstance(stored, Compressed | sparse.csr_matrix | sparse.csr_array):
        return np.diff(stored.indptr[:n_rows:size], append=stored.indptr[n_rows]).tolist()
    if isinstance(stored, Transposed):
        return [stored.count_values(start, start + size) for start in range(0, n_rows, size)]
    return None

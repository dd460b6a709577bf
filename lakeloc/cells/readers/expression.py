"""What every reader returns: matrices of cells × genes and the cells' metadata, all read a range of rows at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.contracts import InputError

MOST_CELLS = 500_000_000
MOST_FEATURES = 2_000_000
DENSE_VALUES_AT_ONCE = 8_000_000


class Matrix(Protocol):
    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> sparse.csr_matrix: ...


@dataclass(frozen=True)
class Slot:
    """One matrix of a file, opened only if it is looked at."""

    name: str
    var: pd.DataFrame
    open: Callable[[], Matrix]


@dataclass
class Expression:
    format: str
    n_cells: int
    slots: list[Slot]
    obs: Callable[[int, int], pd.DataFrame]
    obsm: Callable[[int, int], dict[str, np.ndarray]] = lambda start, stop: {}


def check_size(n_cells: int, n_features: int) -> None:
    if n_cells > MOST_CELLS or n_features > MOST_FEATURES:
        raise InputError(
            f"{n_cells:,} cells × {n_features:,} features is over the limit of {MOST_CELLS:,} × {MOST_FEATURES:,} "
            "for one file. Split it by sample, and keep only genes."
        )
    if not n_cells or not n_features:
        raise InputError(f"it holds {n_cells} cells and {n_features} genes. Give a file with an expression matrix.")


def only_ids(ids: Any) -> Callable[[int, int], pd.DataFrame]:
    return lambda start, stop: pd.DataFrame(index=decoded(ids[start:stop]))


def decoded(values: Any) -> np.ndarray:
    """An array from HDF5 or Zarr, with any text in it as Python strings."""
    values = np.asarray(values)
    if values.dtype.kind in "SOUT":
        return np.array([item.decode() if isinstance(item, bytes) else item for item in values.tolist()], object)
    return values


@dataclass
class Dense:
    array: Any
    genes_in_rows: bool = False

    def __post_init__(self) -> None:
        self.shape = tuple(self.array.shape[::-1] if self.genes_in_rows else self.array.shape)

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        step = max(1, DENSE_VALUES_AT_ONCE // self.shape[1])
        spans = (slice(first, min(first + step, stop)) for first in range(start, stop, step))
        blocks = (self.array[:, span].T if self.genes_in_rows else self.array[span] for span in spans)
        return sparse.vstack([sparse.csr_matrix(np.asarray(block, np.float32)) for block in blocks], "csr")


@dataclass
class Compressed:
    """CSR arrays that stay on disk."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        pointers = np.asarray(self.indptr[start : stop + 1], np.int64)
        span = slice(int(pointers[0]), int(pointers[-1]))
        arrays = np.asarray(self.data[span], np.float32), self.indices[span], pointers - pointers[0]
        matrix = sparse.csr_matrix(arrays, (stop - start, self.shape[1]))
        matrix.check_format()  # scipy's kernels trust the indices
        return matrix


class Transposed:
    """Cells out of a file that is stored gene by gene. Its entries are sorted through files, so memory stays flat."""

    ENTRY = np.dtype([("cell", "i4"), ("gene", "i4"), ("value", "f4")])
    CELLS_A_FILE = 2048

    def __init__(self, entries: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], folder: Path) -> None:
        self.folder, self.shape = folder, (0, 0)
        self._last: tuple[int, sparse.csr_matrix] | None = None
        folder.mkdir()
        for cells, genes, values in entries:
            order = np.argsort(cells // self.CELLS_A_FILE, kind="stable")
            records = np.rec.fromarrays([cells[order], genes[order], values[order]], self.ENTRY)
            numbers, starts = np.unique(records["cell"] // self.CELLS_A_FILE, return_index=True)
            for number, chunk in zip(numbers, np.split(records, starts[1:]), strict=False):
                with open(folder / str(number), "ab") as file:
                    chunk.tofile(file)

    def with_shape(self, n_cells: int, n_genes: int) -> "Transposed":
        self.shape = n_cells, n_genes
        return self

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        size = self.CELLS_A_FILE
        numbers = range(start // size, -(-stop // size))
        return sparse.vstack([self._load(n)[max(0, start - n * size) : stop - n * size] for n in numbers], "csr")

    def _load(self, number: int) -> sparse.csr_matrix:
        if self._last is None or self._last[0] != number:
            path = self.folder / str(number)
            records = np.fromfile(path, self.ENTRY) if path.exists() else np.zeros(0, self.ENTRY)
            where = records["cell"] % self.CELLS_A_FILE, records["gene"]
            self._last = number, sparse.csr_matrix((records["value"], where), (self.CELLS_A_FILE, self.shape[1]))
        return self._last[1]

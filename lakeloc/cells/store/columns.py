"""Taking some genes out of a sparse matrix, which is most of the work of labelling a stored cell."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

VALUES_AT_ONCE = 1 << 18  # so many stay in a processor's cache
Vectors = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The data, the indices and the indptr of a CSR matrix."""


def move_columns(vectors: Vectors, positions: np.ndarray, width: int) -> sparse.csr_matrix:
    """Returns a matrix of floats with each gene in the column that `positions` gives it, or left out for -1.

    The indices may be of any integer type, and must be in range. scipy's own indexing takes twice as long.
    """
    data, indices, indptr = vectors
    is_kept = _marks(positions >= 0, indices)
    new_columns = pa.array(positions, pa.int32())
    new_data = np.empty(np.count_nonzero(is_kept), np.float32)
    new_indices = np.empty(len(new_data), np.int32)
    new_indptr = np.zeros(len(indptr), np.int32)
    n_kept = 0
    for start in range(0, len(data), VALUES_AT_ONCE):
        batch = slice(start, start + VALUES_AT_ONCE)
        kept = np.flatnonzero(is_kept[batch])
        target = slice(n_kept, n_kept + len(kept))
        new_data[target] = data[batch].take(kept, mode="wrap")
        new_indices[target] = look_up(new_columns, indices[batch].take(kept, mode="wrap"))

        rows_ending = slice(*np.searchsorted(indptr, [batch.start, batch.stop], side="right"))
        new_indptr[rows_ending] = n_kept + np.searchsorted(kept, indptr[rows_ending] - start)
        n_kept += len(kept)
    return sparse.csr_matrix((new_data, new_indices, new_indptr), (len(indptr) - 1, width))


def merge_columns(matrix: sparse.csr_matrix, targets: np.ndarray) -> sparse.csr_matrix:
    """Adds each column to the first one that has the same target, and empties it. The given matrix is changed.

    Two old symbols of one gene are common, and scipy's `sum_duplicates` would sort every row for them.
    """
    _, firsts, groups = np.unique(targets, return_index=True, return_inverse=True)
    first_of_column = firsts[groups]
    is_repeat = first_of_column != np.arange(len(targets))
    if not is_repeat.any():
        return matrix
    entries = np.flatnonzero(_marks(is_repeat, matrix.indices))
    rows = np.searchsorted(matrix.indptr, entries, side="right") - 1
    repeats = sparse.csr_matrix((matrix.data[entries], (rows, first_of_column[matrix.indices[entries]])), matrix.shape)
    matrix.data[entries] = 0
    return matrix + repeats


def take_rows(matrix: sparse.csr_matrix, rows: np.ndarray) -> sparse.csr_matrix:
    """Returns some rows of a matrix, without a copy if those are all of them."""
    return matrix if np.array_equal(rows, np.arange(matrix.shape[0])) else matrix[rows]


def stack_as_floats(blocks: Sequence[sparse.csr_matrix]) -> sparse.csr_matrix:
    """Returns the rows of some matrices as one. scipy would copy the values once to stack and once to cast them."""
    data = np.concatenate([block.data for block in blocks], dtype=np.float32)
    indices = np.concatenate([block.indices for block in blocks]) if len(blocks) > 1 else blocks[0].indices
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]))
    return sparse.csr_matrix((data, indices, indptr), (len(indptr) - 1, blocks[0].shape[1]))


def in_batches(vector: np.ndarray) -> Iterator[np.ndarray]:
    """Yields views of a long vector, so that what is computed from it needs little memory."""
    return (vector[start : start + VALUES_AT_ONCE] for start in range(0, len(vector), VALUES_AT_ONCE))


def _marks(is_marked: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Marks the entries that lie in a marked column. Arrow looks up bytes faster than its own bits."""
    return look_up(pa.array(is_marked.view(np.uint8)), indices).view(bool)


def look_up(table: pa.Array, indices: np.ndarray) -> np.ndarray:
    """Returns a table's entries at these indices. numpy would first widen every index to 64 bits."""
    return pc.take(table, pa.array(indices), boundscheck=False).to_numpy()

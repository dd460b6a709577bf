"""Whether a user's Zarr store is whole. Zarr leaves out a chunk of zeros, so a chunk that was lost reads as zeros."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from lakeloc.errors import InputError

MARGIN = 20
"""So many neighbouring genes may be silent by chance."""
Position = tuple[int, ...]


def require_all_chunks(root: Any, stored: Set[str]) -> None:
    """Refuses an AnnData that lacks a chunk which cannot have held only zeros. `stored` has the keys of its store."""
    for array in _vital_arrays(root):
        chunk_shape = array.shards or array.chunks
        grid = [-(-length // size) for length, size in zip(array.shape, chunk_shape, strict=True)]
        keys = {place: f"{array.path}/{array.metadata.encode_chunk_key(place)}" for place in np.ndindex(*grid)}
        missing = {place for place, key in keys.items() if key not in stored}
        if any(_is_lost(array, place, missing, len(keys)) for place in missing):
            raise InputError(
                f"it is incomplete: {array.path} lacks {len(missing):,} of its {len(keys):,} chunks, as after a copy "
                "that has not finished. Copy it again. If those chunks held only zeros, save it as h5ad."
            )


def _vital_arrays(root: Any) -> Iterator[Any]:
    """Yields the arrays of every matrix, and the names of the cells and of the genes."""
    layers = [f"layers/{name}" for name in root.get("layers", [])]
    for node in (root[path] for path in ("X", "raw/X", *layers) if path in root):
        if hasattr(node, "dtype"):
            yield node
        elif "data" in node and node["data"].size:
            yield from (node[name] for name in ("data", "indices", "indptr"))
    for table in (root[path] for path in ("obs", "var", "raw/var") if path in root):
        if "_index" in table.attrs:
            index = table[table.attrs["_index"]]
            names = index if hasattr(index, "dtype") else index.get("values")
            if names is not None:
                yield names


def _is_lost(array: Any, place: Position, missing: Set[Position], n_chunks: int) -> bool:
    """Whether a chunk that is not stored once held values."""
    chunk_shape = array.shards or array.chunks
    axes = zip(place, chunk_shape, array.shape, strict=True)
    spans = [slice(number * size, min((number + 1) * size, length)) for number, size, length in axes]
    if array.basename == "indptr":  # it never falls, so only its start can be zeros
        cells = spans[0]
        return len(missing) == n_chunks or bool(array[max(0, cells.start - 1) : cells.stop + 1].any())
    if array.ndim == 1:
        return spans[0].stop - spans[0].start > 1  # a chunk of one entry may be the first gene's index
    if len(missing) == n_chunks:
        return "layers" not in array.path.split("/")  # an empty layer loses to any other matrix

    # Zeros that pad a matrix, or fill an outer join, run on into the chunks around them.
    cells, genes = spans
    if genes.stop - genes.start <= MARGIN < array.shape[1]:
        return False
    row, column = place
    margins = {
        (row - 1, column): (slice(max(0, cells.start - 1), cells.start), genes),
        (row + 1, column): (slice(cells.stop, cells.stop + 1), genes),
        (row, column - 1): (cells, slice(max(0, genes.start - MARGIN), genes.start)),
        (row, column + 1): (cells, slice(genes.stop, genes.stop + MARGIN)),
    }
    return any(array[margin].any() for neighbour, margin in margins.items() if neighbour not in missing)

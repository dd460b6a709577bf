"""A user's HDF5 file or Zarr folder, opened where it lies. On S3 it is fetched by ranges of bytes."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np

from lakeloc import storage

CACHE_BYTES = 8 << 20  # for each array that is open
BYTES_PER_RANGE = 2 << 20
VALUES_WORTH_UNPACKING = 1 << 20


def open_zarr(url: str) -> Any:
    """Returns the group at the root of a Zarr folder."""
    import zarr  # it takes a third of a second to load

    from lakeloc.storage.ranged_zarr import RangedStore

    return zarr.open_group(zarr.storage.LocalStore(url) if storage.is_local(url) else RangedStore(url), mode="r")


def open_hdf5(url: str, stack: ExitStack) -> Any:
    """Opens an HDF5 file until the stack closes, without locking it where that is possible."""
    import h5py
    import hdf5plugin  # noqa: F401  (it teaches HDF5 zstd, blosc and lz4)

    if not storage.is_local(url):
        remote = storage.filesystem(url).open(url, block_size=BYTES_PER_RANGE, cache_type="blockcache")
        return stack.enter_context(h5py.File(stack.enter_context(remote), "r", rdcc_nbytes=CACHE_BYTES))
    try:
        return stack.enter_context(h5py.File(url, "r", rdcc_nbytes=CACHE_BYTES, locking=False))
    except OSError:  # if a backed AnnData has it open, HDF5 insists on the same locking
        return stack.enter_context(h5py.File(url, "r", rdcc_nbytes=CACHE_BYTES))


def open_vector(group: Any, name: str) -> Any:
    """Opens a long vector in HDF5 or Zarr. HDF5's cache would only copy the chunks that are not packed."""
    if not hasattr(group, "id") or _n_filters(group[name]):
        return group[name]

    import h5py

    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(1, 0, 1)
    return h5py.Dataset(h5py.h5d.open(group.id, name.encode(), access), readonly=True)


def _n_filters(array: Any) -> int:
    return array.id.get_create_plist().get_nfilters()


def read_slice(vector: Any, start: int, stop: int) -> np.ndarray:
    """Reads a range of a vector in HDF5, in Zarr or in memory.

    HDF5 serves one thread at a time, so a long range of gzipped chunks, as CELLxGENE has them, is unpacked here.
    """
    if stop - start < VALUES_WORTH_UNPACKING or stop > len(vector) or not is_just_gzipped(vector):
        return vector[start:stop]
    size = vector.chunks[0]
    first = start - start % size
    chunks = [read_gzipped_chunk(vector, (offset,)) for offset in range(first, stop, size)]
    return np.concatenate(chunks)[start - first : stop - first]


def is_just_gzipped(array: Any) -> bool:
    """Whether an array is in HDF5, with gzip as its only filter."""
    is_gzipped = hasattr(array, "id") and array.compression == "gzip"
    return is_gzipped and array.dtype.isnative and _n_filters(array) == 1


def read_gzipped_chunk(array: Any, corner: tuple[int, ...]) -> np.ndarray:
    """Unpacks the chunk that starts at a corner with libdeflate, which is several times as fast as HDF5's zlib.

    A chunk at the array's edge may reach beyond it.
    """
    from imagecodecs import deflate_decode

    shape = array.chunks
    try:
        _, packed = array.id.read_direct_chunk(corner)
        content = deflate_decode(packed, out=math.prod(shape) * array.dtype.itemsize)
        return np.frombuffer(content, array.dtype).reshape(shape)
    except (RuntimeError, ValueError):  # a chunk that was never written, or was left unpacked, or is damaged
        return array[tuple(slice(start, start + size) for start, size in zip(corner, shape, strict=True))]

"""Arrays as the files of Zarr v3. A vector is one shard: one object, so one request on S3.

Writing through anndata and zarr, which are slow to import and spend milliseconds on each array, makes `lakeloc
annotate` take more processor time: 34% on 320 cells, 20% on 2,142 and 9% on 10,710. A test has them read these files.
"""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numcodecs import VLenUTF8, blosc
from numpy.typing import DTypeLike

from lakeloc.errors import Damaged
from lakeloc.storage.checksums import Contents, checksum, damaged, read_folder

VALUES_PER_CHUNK = 1 << 20
CHECKSUM_BYTES = 4
LEVEL = 5
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
Files = dict[str, bytes]
"""Contents by their paths."""


def group_files(path: str, attributes: dict[str, Any]) -> Files:
    return {
        f"{path}/zarr.json": json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
    }


def vector_files(path: str, values: np.ndarray, dtype: DTypeLike, attributes: dict[str, Any], by_bit: bool) -> Files:
    """Returns a vector as `dtype`, in compressed chunks that all lie in one shard. Counts take less room `by_bit`."""
    size = max(1, min(len(values), VALUES_PER_CHUNK))
    chunk = np.empty(size, dtype)
    chunks = []
    for start in range(0, len(values), size):
        n_filled = min(size, len(values) - start)
        chunk[:n_filled] = values[start : start + size]
        chunk[n_filled:] = 0
        chunks.append(_compress(chunk, chunk.itemsize, by_bit))

    sharding = {
        "chunk_shape": [size],
        "codecs": [LITTLE_ENDIAN, _blosc_codec(chunk.itemsize, by_bit)],
        "index_codecs": [LITTLE_ENDIAN, {"name": "crc32c"}],
        "index_location": "end",
    }
    codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    files = _layout(path, values.shape, chunk.dtype, [max(1, len(chunks)) * size], codecs, attributes)
    if chunks:
        sizes = np.array([len(chunk) for chunk in chunks], "<u8")
        spans = np.column_stack([np.cumsum(sizes) - sizes, sizes]).tobytes()
        files[f"{path}/c/0"] = b"".join([*chunks, spans, checksum(spans).to_bytes(CHECKSUM_BYTES, "little")])
    return files


def array_files(path: str, values: np.ndarray, attributes: dict[str, Any]) -> Files:
    """Returns an array of numbers or of Python's strings, of any shape, as one compressed chunk."""
    is_text = values.dtype == object
    item_size = 1 if is_text else values.itemsize
    codecs = [{"name": "vlen-utf8", "configuration": {}} if is_text else LITTLE_ENDIAN, _blosc_codec(item_size, False)]
    files = _layout(path, values.shape, values.dtype, [max(1, length) for length in values.shape], codecs, attributes)
    if values.size:
        flat = values.flatten()
        content = VLenUTF8().encode(flat) if is_text else flat
        files["/".join([path, "c", *"0" * values.ndim])] = _compress(content, item_size, False)
    return files


def _compress(content: Any, item_size: int, by_bit: bool) -> bytes:
    return blosc.compress(content, b"lz4", LEVEL, blosc.BITSHUFFLE if by_bit else blosc.SHUFFLE, typesize=item_size)


def _blosc_codec(item_size: int, by_bit: bool) -> dict[str, Any]:
    shuffle = "bitshuffle" if by_bit else "shuffle"
    settings = {"cname": "lz4", "clevel": LEVEL, "shuffle": shuffle, "typesize": item_size, "blocksize": 0}
    return {"name": "blosc", "configuration": settings}


def _layout(
    path: str, shape: tuple[int, ...], dtype: np.dtype, chunk: list[int], codecs: list[Any], attributes: dict[str, Any]
) -> Files:
    """Returns the file that describes an array."""
    is_text = dtype.kind == "O"
    layout = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": "string" if is_text else dtype.name,
        "fill_value": "" if is_text else dtype.type(0).item(),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": codecs,
        "attributes": attributes,
    }
    return {f"{path}/zarr.json": json.dumps(layout).encode()}


@dataclass(frozen=True)
class Shard:
    """A stored vector, still compressed. zarr's own reader copies each chunk, and is slow to import."""

    url: str
    contents: Contents

    @classmethod
    def read(cls, url: str, expected: int | None) -> "Shard":
        try:
            return cls(url, read_folder(url, expected, ["zarr.json", "c/0"]))
        except Damaged:
            return cls(url, read_folder(url, expected))  # an empty vector has no shard

    def values(self, start: int = 0, stop: int | None = None, dtype: DTypeLike | None = None) -> np.ndarray:
        """Returns a range of the values, from only the chunks that hold it, as stored or as `dtype`."""
        try:
            layout = json.loads(self.contents["zarr.json"])
            length = layout["shape"][0]
            size = layout["codecs"][0]["configuration"]["chunk_shape"][0]
            stop = length if stop is None else stop
            wanted = slice(start // size, math.ceil(stop / size))
            chunk = np.empty(size, layout["data_type"])
            chunks = np.empty((wanted.stop - wanted.start, size), dtype or chunk.dtype)
            spans = self._spans(math.ceil(length / size))[wanted] if length else []
            for target, (offset, n_bytes) in zip(chunks, spans, strict=True):
                blosc.decompress(memoryview(self.contents["c/0"])[offset : offset + n_bytes], chunk)
                target[:] = chunk
        except (ValueError, KeyError, TypeError, RuntimeError) as error:
            raise damaged(self.url) from error
        return chunks.ravel()[start % size :][: stop - start]

    def _spans(self, n_chunks: int) -> list[list[int]]:
        """Returns each chunk's offset and size. A shard ends with those, and with their checksum."""
        shard = self.contents["c/0"]
        spans = shard[-16 * n_chunks - CHECKSUM_BYTES : -CHECKSUM_BYTES]
        if checksum(spans) != int.from_bytes(shard[-CHECKSUM_BYTES:], "little"):
            raise ValueError("the checksum of the shard's index differs")
        return np.frombuffer(spans, "<u8").reshape(-1, 2).tolist()

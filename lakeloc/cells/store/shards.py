"""A vector as a Zarr v3 array of one shard: one object, so one request on S3."""

import json
import math
from typing import Any

import numpy as np
from numcodecs import blosc

from lakeloc.lake import storage

VALUES_PER_CHUNK = 1 << 20
CHECKSUM_BYTES = 4


def write_vector(group: Any, name: str, values: np.ndarray) -> None:
    from zarr.codecs import BloscCodec

    chunk = max(1, min(len(values), VALUES_PER_CHUNK))
    layout: dict[str, Any] = {"chunks": (chunk,), "shards": (max(1, math.ceil(len(values) / chunk)) * chunk,)}
    codec = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    group.create_array(name, data=values, compressors=codec, config={"write_empty_chunks": True}, **layout)


def read_vector(url: str) -> np.ndarray:
    """Decompresses each chunk straight into place. zarr's own reader copies it, and is slow to import."""
    layout = json.loads(storage.read(f"{url}/zarr.json"))
    (length,), (chunk,) = layout["shape"], layout["codecs"][0]["configuration"]["chunk_shape"]
    values = np.empty((math.ceil(length / chunk), chunk), layout["data_type"])
    if length:
        shard = memoryview(storage.read(f"{url}/c/0"))
        # A shard ends with each chunk's offset and size, and a checksum of those.
        spans = np.frombuffer(shard[-16 * len(values) - CHECKSUM_BYTES : -CHECKSUM_BYTES], "<u8").reshape(-1, 2)
        for target, (offset, size) in zip(values, spans.tolist(), strict=True):
            blosc.decompress(shard[offset : offset + size], target)
    return values.ravel()[:length]

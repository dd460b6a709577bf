"""A user's Zarr folder on S3, read chunk by chunk through lakeloc's own boundary to the bucket."""

import asyncio
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest
from zarr.storage import MemoryStore

from lakeloc.lake import storage


class RangedStore(MemoryStore):
    """The folder is listed once, so a key that is absent costs no request."""

    def __init__(self, url: str) -> None:
        self.url, self.sizes = url, {file.url.removeprefix(f"{url}/"): file.size for file in storage.files(url)}
        super().__init__(dict.fromkeys(self.sizes), read_only=True)  # it answers the listings

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (size := self.sizes.get(key)) is None:
            return None
        if isinstance(byte_range, RangeByteRequest):
            start, end = byte_range.start, byte_range.end
        elif byte_range:
            start, end = (
                byte_range.offset if isinstance(byte_range, OffsetByteRequest) else size - byte_range.suffix,
                size,
            )
        else:
            start, end = 0, None
        return prototype.buffer.from_bytes(await asyncio.to_thread(storage.read, f"{self.url}/{key}", start, end))

"""A user's Zarr folder on S3, read chunk by chunk through lakeloc's own boundary to the bucket."""

import asyncio
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest
from zarr.storage import MemoryStore

from lakeloc import storage


class RangedStore(MemoryStore):
    """A read-only Zarr store of a folder on S3. The folder is listed once, so an absent key costs no request."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.sizes = {file.url.removeprefix(f"{url}/"): file.size for file in storage.files(url)}
        super().__init__(dict.fromkeys(self.sizes), read_only=True)  # the base class answers the listings

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        """Fetches a key's content, or a range of it. Returns None for an absent key."""
        size = self.sizes.get(key)
        if size is None:
            return None
        start, end = _start_and_end(byte_range, size)
        content = await asyncio.to_thread(storage.read, f"{self.url}/{key}", start, end)
        return prototype.buffer.from_bytes(content)


def _start_and_end(byte_range: Any, size: int) -> tuple[int, int | None]:
    """Turns Zarr's request for bytes of a file of that size into offsets. No end means the whole file."""
    if isinstance(byte_range, RangeByteRequest):
        return byte_range.start, byte_range.end
    if not byte_range:
        return 0, None
    if isinstance(byte_range, OffsetByteRequest):
        return byte_range.offset, size
    return max(0, size - byte_range.suffix), size

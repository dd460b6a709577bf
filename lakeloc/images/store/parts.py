"""Stored images. A part is one file of records, and a Parquet index with their places and metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from lakeloc.images.store.records import BLANK, ImagePart
from lakeloc.images.store.stain import LEAST_STAINED
from lakeloc.images.store.tiles import TiledImage
from lakeloc.lake import storage
from lakeloc.lake.datasets import PartRows
from lakeloc.lake.root import Lake, parquet_bytes

PLACE = ("lakeloc:offset", "lakeloc:bytes", "lakeloc:width", "lakeloc:height", "lakeloc:stained")


@dataclass(frozen=True)
class EncodedImage:
    width: int
    height: int
    stained_fraction: float
    content: bytes

    @property
    def is_blank(self) -> bool:
        return self.stained_fraction < LEAST_STAINED

    def open(self) -> TiledImage:
        return TiledImage(self.width, self.height, lambda start, end: self.content[start:end])


@dataclass(frozen=True)
class StoredImage:
    """Where a record is in the lake."""

    url: str
    offset: int
    n_bytes: int
    width: int
    height: int
    stained_fraction: float

    def open(self) -> TiledImage:
        """Fetches only what is looked at: for a patch or two."""
        url, offset = self.url, self.offset
        return TiledImage(self.width, self.height, lambda start, end: storage.read(url, offset + start, offset + end))

    def load(self) -> EncodedImage:
        """Fetches the whole record in one request: for many patches."""
        content = storage.read(self.url, self.offset, self.offset + self.n_bytes)
        return EncodedImage(self.width, self.height, self.stained_fraction, content)


def stored_images(lake: Lake, own: PartRows[ImagePart]) -> list[StoredImage]:
    return [StoredImage(lake.url(own.part.path), *row.values()) for row in own.index(lake, PLACE).to_pylist()]


def write_part(lake: Lake, path: str, images: Sequence[tuple[Mapping[str, str | None], EncodedImage]]) -> ImagePart:
    """Each image comes with its metadata."""
    rows, offset = [], 0
    for columns, image in images:
        place = offset, len(image.content), image.width, image.height, image.stained_fraction
        rows.append({**columns, BLANK: "blank" if image.is_blank else None, **dict(zip(PLACE, place, strict=True))})
        offset += len(image.content)
    types = {name: None if name in PLACE else pa.string() for row in rows for name in row}
    index = pa.table({name: pa.array([row.get(name) for row in rows], kind) for name, kind in types.items()})
    part = ImagePart(n_rows=len(rows), n_bytes=offset, path=f"{path}.tiles", index=f"{path}.parquet")
    lake.write_new({part.path: b"".join(image.content for _, image in images), part.index: parquet_bytes(index)})
    return part

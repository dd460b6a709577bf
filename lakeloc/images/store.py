"""Stored images. A part is one file of records, and a Parquet index with their places and metadata."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from lakeloc.images.manifest import SEPARATOR, Entry
from lakeloc.images.stain import LEAST_STAINED
from lakeloc.images.tiles import TiledImage, in_memory
from lakeloc.lake import storage
from lakeloc.lake.datasets import LABEL, Piece
from lakeloc.lake.root import Lake, parquet_bytes

IMAGE_ID, BLANK = "image_id", "lakeloc:blank"
PLACE = ("lakeloc:offset", "lakeloc:bytes", "lakeloc:width", "lakeloc:height", "lakeloc:stained")


@dataclass(frozen=True)
class Record:
    width: int
    height: int
    stained_fraction: float
    content: bytes

    @property
    def is_blank(self) -> bool:
        return self.stained_fraction < LEAST_STAINED

    def open(self) -> TiledImage:
        return in_memory(self.width, self.height, self.content)


@dataclass(frozen=True)
class Place:
    """Where a record is in the lake."""

    url: str
    offset: int
    n_bytes: int
    width: int
    height: int
    stained_fraction: float

    def open(self) -> TiledImage:
        """Fetches only what is looked at: for a patch or two."""
        return TiledImage(
            self.width, self.height, lambda start, end: storage.read(self.url, self.offset + start, self.offset + end)
        )

    def load(self) -> Record:
        """Fetches the whole record in one request: for many patches."""
        content = storage.read(self.url, self.offset, self.offset + self.n_bytes)
        return Record(self.width, self.height, self.stained_fraction, content)


def places(lake: Lake, piece: Piece) -> list[Place]:
    return [Place(lake.url(piece.part["path"]), *row.values()) for row in piece.index(lake, PLACE).to_pylist()]


def write_part(lake: Lake, path: str, images: Sequence[tuple[Entry, Record]]) -> dict[str, object]:
    rows, offset = [], 0
    for entry, record in images:
        place = dict(
            zip(PLACE, (offset, len(record.content), record.width, record.height, record.stained_fraction), strict=True)
        )
        own = {
            IMAGE_ID: entry.id,
            LABEL: SEPARATOR.join(entry.locations) or None,
            BLANK: "blank" if record.is_blank else None,
        }
        rows.append(entry.columns | own | place)
        offset += len(record.content)
    part = {"n_rows": len(rows), "n_bytes": offset, "path": f"{path}.tiles", "index": f"{path}.parquet"}
    if rows:
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
        index = pa.table(
            {name: pa.array(values, None if name in PLACE else pa.string()) for name, values in columns.items()}
        )
        lake.write_new(
            {f"{path}.tiles": b"".join(record.content for _, record in images), f"{path}.parquet": parquet_bytes(index)}
        )
    return part

"""Stored images. A part is some files of records, and one Parquet index with their places and metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from lakeloc.images.store.records import BLANK, MPP, ImagePart
from lakeloc.images.store.stain import LEAST_STAINED
from lakeloc.images.store.tiles import TiledImage
from lakeloc.lake import storage
from lakeloc.lake.checksums import checksum, damaged
from lakeloc.lake.datasets import PartRows
from lakeloc.lake.parquet import parquet_bytes, read_parquet
from lakeloc.lake.root import Lake

PLACE = tuple(f"lakeloc:{name}" for name in ("offset", "bytes", "width", "height", "stained", "checksums", "mpp"))
FILE = "lakeloc:file"
RECORDS_IN_A_FILE = 16


@dataclass(frozen=True)
class EncodedImage:
    width: int
    height: int
    stained_fraction: float
    content: bytes
    mpp: float | None = None

    @property
    def is_blank(self) -> bool:
        return self.stained_fraction < LEAST_STAINED

    def open(self) -> TiledImage:
        return TiledImage(self.width, self.height, lambda start, end: self.content[start:end], self.mpp)

    def checksums(self) -> bytes:
        """Of every range that a reader may fetch: the whole record, its table of spans, and each picture."""
        spans = self.open().spans
        ranges = {(0, len(self.content)), (0, spans.nbytes), *map(tuple, spans.tolist())}
        return np.array(sorted(checksum(self.content[start:end]) for start, end in ranges), "<u4").tobytes()


@dataclass(frozen=True)
class StoredImage:
    """Where a record is in the lake."""

    url: str
    offset: int
    n_bytes: int
    width: int
    height: int
    stained_fraction: float
    checksums: bytes | None
    mpp: float | None

    def _fetch(self, start: int, end: int) -> bytes:
        try:
            content = storage.read(self.url, self.offset + start, self.offset + end)
        except FileNotFoundError:
            raise damaged(self.url, "missing") from None
        if self.checksums and checksum(content) not in np.frombuffer(self.checksums, "<u4"):
            raise damaged(self.url)
        return content

    def open(self) -> TiledImage:
        """Fetches only what is looked at: for a patch or two."""
        return TiledImage(self.width, self.height, self._fetch, self.mpp)

    def load(self) -> EncodedImage:
        """Fetches the whole record in one request: for many patches."""
        return EncodedImage(self.width, self.height, self.stained_fraction, self._fetch(0, self.n_bytes), self.mpp)


def stored_images(lake: Lake, own: PartRows[ImagePart]) -> list[StoredImage]:
    files, rows = own.part.files or [own.part.path], own.index(lake, [FILE, *PLACE]).to_pylist()
    return [StoredImage(lake.url(files[row.pop(FILE) or 0]), *row.values()) for row in rows]


def in_batches(own: PartRows[ImagePart]) -> list[PartRows[ImagePart]]:
    """The unit of work in annotation."""
    starts = range(0, len(own.rows), RECORDS_IN_A_FILE)
    return [
        replace(own, rows=own.rows[n : n + RECORDS_IN_A_FILE], codes=own.codes[n : n + RECORDS_IN_A_FILE])
        for n in starts
    ]


def decode_all(lake: Lake, part: ImagePart) -> None:
    rows = np.arange(part.n_rows)
    for image in stored_images(lake, PartRows(part, 0, rows, rows)):
        whole = image.load().open()
        try:
            for number in range(len(whole.spans)):
                whole.picture(number).load()
        except (OSError, ValueError) as error:
            raise damaged(image.url) from error


def write_records(
    lake: Lake, path: str, index_path: str, images: Sequence[tuple[Mapping[str, str | None], EncodedImage]]
) -> ImagePart:
    """One file of records as a part of its own. Each image comes with its metadata."""
    rows, offset = [], 0
    for columns, image in images:
        place = (
            offset,
            len(image.content),
            image.width,
            image.height,
            image.stained_fraction,
            image.checksums(),
            image.mpp,
        )
        rows.append({**columns, BLANK: "blank" if image.is_blank else None, **dict(zip(PLACE, place, strict=True))})
        offset += len(image.content)
    types = {
        name: pa.float64() if name == MPP else None if name in PLACE else pa.string() for row in rows for name in row
    }
    index = pa.table({name: pa.array([row.get(name) for row in rows], kind) for name, kind in types.items()})
    tiles, table = f"{path}.tiles", index_path
    lake.write_new(files := {tiles: b"".join(image.content for _, image in images), table: parquet_bytes(index)})
    checksums = {name: checksum(content) for name, content in files.items()}
    return ImagePart(n_rows=len(rows), n_bytes=offset, path=tiles, index=table, checksums=checksums)


def joined_part(lake: Lake, index_path: str, small: Sequence[ImagePart]) -> ImagePart:
    """One index for the records of many files, since on S3 each index costs a request."""
    indexes = storage.at_once(lake.root, *(partial(read_parquet, lake.url(part.index)) for part in small))
    numbered = [index.append_column(FILE, pa.repeat(number, len(index))) for number, index in enumerate(indexes)]
    lake.write_new({index_path: (content := parquet_bytes(pa.concat_tables(numbered, promote_options="default")))})
    return ImagePart(
        n_rows=sum(part.n_rows for part in small),
        n_bytes=sum(part.n_bytes for part in small),
        path=small[0].path,
        files=[part.path for part in small],
        index=index_path,
        checksums={part.path: part.checksums[part.path] for part in small} | {index_path: checksum(content)},
    )

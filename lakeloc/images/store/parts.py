"""Stored images. A part is some files of records, and one Parquet index with their places and metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc import storage
from lakeloc.images.measuring.stain import LEAST_STAINED
from lakeloc.images.store.records import BLANK, MPP, ImagePart
from lakeloc.images.store.tiles import TiledImage
from lakeloc.lake.records.datasets import PartRows
from lakeloc.lake.root import Lake
from lakeloc.storage.checksums import checksum, damaged
from lakeloc.storage.parquet import parquet_bytes, read_parquet

RECORD_COLUMNS = tuple(
    f"lakeloc:{name}" for name in ("offset", "bytes", "width", "height", "stained", "checksums", "mpp")
)
"""The columns of an index that describe a record, in the order of `StoredImage`'s fields."""
FILE_COLUMN = "lakeloc:file"
RECORDS_IN_A_FILE = 16


@dataclass(frozen=True)
class EncodedImage:
    """An image's record in memory: its tiles as JPEGs, and what the index tells of it."""

    width: int
    height: int
    stained_fraction: float
    content: bytes
    mpp: float | None = None

    @property
    def is_blank(self) -> bool:
        """Whether the image has next to no stain."""
        return self.stained_fraction < LEAST_STAINED

    def _fetch(self, start: int, end: int) -> bytes:
        return self.content[start:end]

    def open(self) -> TiledImage:
        """Returns a reader of the record's overview and tiles. It can be sent to another process."""
        return TiledImage(self.width, self.height, self._fetch, self.mpp)

    def checksums(self) -> bytes:
        """Returns a checksum for every range that a reader may fetch: the record, its table of spans, each picture."""
        spans = self.open().spans
        ranges = {(0, len(self.content)), (0, spans.nbytes), *map(tuple, spans.tolist())}
        checksums = sorted(checksum(self.content[start:end]) for start, end in ranges)
        return np.array(checksums, "<u4").tobytes()


@dataclass(frozen=True)
class StoredImage:
    """An image's record in the lake: where it is, and what the index tells of it."""

    url: str
    offset: int
    n_bytes: int
    width: int
    height: int
    stained_fraction: float
    checksums: bytes | None
    mpp: float | None

    def _fetch(self, start: int, end: int) -> bytes:
        """Reads a range of the record's bytes, and verifies its checksum."""
        try:
            content = storage.read(self.url, self.offset + start, self.offset + end)
        except FileNotFoundError:
            raise damaged(self.url, "missing") from None
        if self.checksums and checksum(content) not in np.frombuffer(self.checksums, "<u4"):
            raise damaged(self.url)
        return content

    def open(self) -> TiledImage:
        """Returns a reader that fetches only what is looked at: for a patch or two."""
        return TiledImage(self.width, self.height, self._fetch, self.mpp)

    def load(self) -> EncodedImage:
        """Fetches the whole record in one request: for many patches."""
        return EncodedImage(self.width, self.height, self.stained_fraction, self._fetch(0, self.n_bytes), self.mpp)


def stored_images(lake: Lake, part_rows: PartRows[ImagePart]) -> list[StoredImage]:
    """Returns the images at some rows of a part. Only the index is read."""
    files = part_rows.part.files or [part_rows.part.path]
    images = []
    for row in part_rows.index(lake, [FILE_COLUMN, *RECORD_COLUMNS]).to_pylist():
        file_number = row.pop(FILE_COLUMN) or 0
        images.append(StoredImage(lake.url(files[file_number]), *row.values()))
    return images


def split_into_batches(part_rows: PartRows[ImagePart]) -> list[PartRows[ImagePart]]:
    """Splits a part's rows into batches of one file's size, which are the units of work in annotation."""
    batches = []
    for start in range(0, len(part_rows.rows), RECORDS_IN_A_FILE):
        batch = slice(start, start + RECORDS_IN_A_FILE)
        batches.append(replace(part_rows, rows=part_rows.rows[batch], codes=part_rows.codes[batch]))
    return batches


def decode_all(lake: Lake, part: ImagePart) -> None:
    """Decodes every picture of a part, and raises `Damaged` if one cannot be read."""
    rows = np.arange(part.n_rows)
    for image in stored_images(lake, PartRows(part, 0, rows, rows)):
        tiled = image.load().open()
        try:
            for number in range(len(tiled.spans)):
                tiled.picture(number).load()
        except (OSError, ValueError) as error:
            raise damaged(image.url) from error


def _index_row(metadata: Mapping[str, str | None], image: EncodedImage, offset: int) -> dict[str, Any]:
    """Returns the index's row for a record that starts at `offset` in its file."""
    values = offset, len(image.content), image.width, image.height, image.stained_fraction, image.checksums(), image.mpp
    record_columns = dict(zip(RECORD_COLUMNS, values, strict=True))
    return {**metadata, BLANK: "blank" if image.is_blank else None, **record_columns}


def _column_type(name: str) -> pa.DataType | None:
    """Returns the type of an index's column, or None where Arrow can infer it from the values."""
    if name == MPP:
        return pa.float64()
    if name in RECORD_COLUMNS:
        return None
    return pa.string()


def _index_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    """Returns the rows as a table with every column that any of them has."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        columns[name] = pa.array([row.get(name) for row in rows], _column_type(name))
    return pa.table(columns)


def write_records(
    lake: Lake, path: str, index_path: str, images: Sequence[tuple[Mapping[str, str | None], EncodedImage]]
) -> ImagePart:
    """Writes one file of records with its index, and returns them as a part. Each image comes with its metadata."""
    rows = []
    offset = 0
    for metadata, image in images:
        rows.append(_index_row(metadata, image, offset))
        offset += len(image.content)

    tiles_path = f"{path}.tiles"
    files = {
        tiles_path: b"".join(image.content for _, image in images),
        index_path: parquet_bytes(_index_table(rows)),
    }
    lake.write_new(files)

    checksums = {name: checksum(content) for name, content in files.items()}
    return ImagePart(n_rows=len(rows), n_bytes=offset, path=tiles_path, index=index_path, checksums=checksums)


def merge_parts(lake: Lake, index_path: str, parts: Sequence[ImagePart]) -> ImagePart:
    """Writes one index for many parts of one file each, and returns them as one part.

    On S3, each index would cost a request.
    """
    reads = [partial(read_parquet, lake.url(part.index)) for part in parts]
    indexes = storage.call_concurrently(lake.root, *reads)
    numbered = [index.append_column(FILE_COLUMN, pa.repeat(number, len(index))) for number, index in enumerate(indexes)]
    content = parquet_bytes(pa.concat_tables(numbered, promote_options="default"))
    lake.write_new({index_path: content})

    checksums = {part.path: part.checksums[part.path] for part in parts}
    checksums[index_path] = checksum(content)
    return ImagePart(
        n_rows=sum(part.n_rows for part in parts),
        n_bytes=sum(part.n_bytes for part in parts),
        path=parts[0].path,
        files=[part.path for part in parts],
        index=index_path,
        checksums=checksums,
    )

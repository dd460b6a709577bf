"""Parquet as the lake stores it: compressed, with a checksum on every page."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.lake import storage
from lakeloc.lake.checksums import damaged


def writer(sink: Any, schema: pa.Schema, compression: str = "snappy") -> pq.ParquetWriter:
    return pq.ParquetWriter(sink, schema, compression=compression, write_page_checksum=True)


def parquet_bytes(table: pa.Table, compression: str = "zstd") -> bytes:
    with writer(sink := pa.BufferOutputStream(), table.schema, compression) as file:
        file.write_table(table)
    return sink.getvalue().to_pybytes()


@contextmanager
def _checking(source: Any, url: str) -> Iterator[pq.ParquetFile]:
    try:
        yield pq.ParquetFile(source, page_checksum_verification=True)
    except (pa.ArrowInvalid, UnicodeDecodeError, OSError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the content's
            raise
        raise damaged(url) from error


@contextmanager
def open_parquet(url: str, **options: Any) -> Iterator[pq.ParquetFile]:
    """For reading a large file in pieces."""
    with storage.filesystem(url).open(url, **options) as source, _checking(source, url) as file:
        yield file


def parse_parquet(content: bytes, url: str, columns: Sequence[str] | None = None) -> pa.Table:
    """The rows, with those of `columns` that the file has."""
    with _checking(pa.BufferReader(content), url) as file:
        return file.read(None if columns is None else [name for name in columns if name in file.schema_arrow.names])


def read_parquet(url: str, columns: Sequence[str] | None = None) -> pa.Table:
    return parse_parquet(storage.read(url), url, columns)


def read_range(url: str, key: str, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
    """The rows whose `key` lies in that range. The row groups' statistics tell which of them to read."""
    with open_parquet(url) as file:
        position = file.schema_arrow.names.index(key)  # no nested column comes before it
        spans = (file.metadata.row_group(group).column(position).statistics for group in range(file.num_row_groups))
        groups = [group for group, span in enumerate(spans) if span.min < stop and span.max >= start]
        rows = file.read_row_groups(groups, [key, *columns])
    return rows.filter((start <= (keys := rows[key].to_numpy())) & (keys < stop))

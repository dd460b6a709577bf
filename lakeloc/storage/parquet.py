"""Parquet as the lake stores it: compressed, with a checksum on every page."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc import storage
from lakeloc.storage.checksums import damaged, read_checked


def writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    """Returns a Parquet writer that puts a checksum on every page."""
    return pq.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True)


def parquet_bytes(table: pa.Table) -> bytes:
    """Returns the table as the content of a Parquet file."""
    sink = pa.BufferOutputStream()
    with writer(sink, table.schema) as file:
        file.write_table(table)
    return sink.getvalue().to_pybytes()


def quick_parquet_bytes(table: pa.Table) -> bytes:
    """Returns the table as a Parquet file that is quick to write, and is read once and whole."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="lz4", use_dictionary=False, write_statistics=False, write_page_checksum=True
    )
    return sink.getvalue().to_pybytes()


@contextmanager
def _open_checked(source: Any, url: str) -> Iterator[pq.ParquetFile]:
    """Opens Parquet with its page checksums verified. Any fault of the content is raised as `Damaged`."""
    try:
        yield pq.ParquetFile(source, page_checksum_verification=True)
    except (pa.ArrowInvalid, UnicodeDecodeError, OSError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the content's
            raise
        raise damaged(url) from error


@contextmanager
def open_parquet(url: str, **options: Any) -> Iterator[pq.ParquetFile]:
    """Opens a large Parquet file, to be read in pieces."""
    with storage.filesystem(url).open(url, **options) as source, _open_checked(source, url) as file:
        yield file


def parse_parquet(content: bytes, url: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Decodes the content of a Parquet file, with those of `columns` that it has. `url` names it in errors."""
    with _open_checked(pa.BufferReader(content), url) as file:
        if columns is not None:
            stored = set(file.schema_arrow.names)
            columns = [name for name in columns if name in stored]
        return file.read(columns)


def read_parquet(url: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Reads a whole Parquet file in one request, with those of `columns` that it has."""
    return parse_parquet(storage.read(url), url, columns)


def read_required(url: str) -> pa.Table:
    """Reads a Parquet file that a record names, so that its absence is damage too."""
    return parse_parquet(read_checked(url, None), url)


def read_range(url: str, key: str, start: int, stop: int, columns: Sequence[str]) -> pa.Table:
    """Reads the rows with `start <= key < stop`. The row groups' statistics tell which of them to read."""
    with open_parquet(url) as file:
        position = file.schema_arrow.names.index(key)  # no nested column comes before it
        groups = []
        for group in range(file.num_row_groups):
            statistics = file.metadata.row_group(group).column(position).statistics
            if statistics.min < stop and statistics.max >= start:
                groups.append(group)
        rows = file.read_row_groups(groups, [key, *columns])

    keys = rows[key].to_numpy()
    return rows.filter((start <= keys) & (keys < stop))

"""Tables that are computed from a dataset once, and kept beside it. Any of them may be deleted at any time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from lakeloc.errors import Damaged, StorageError
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.root import Lake
from lakeloc.storage.parquet import parquet_bytes, read_parquet
from lakeloc.version import __version__


@dataclass(frozen=True)
class Cache:
    """The kept tables of one dataset. They all go whenever one of its versions is removed."""

    lake: Lake
    dataset_name: str

    @property
    def path(self) -> str:
        return f"datasets/{self.dataset_name}/cache"

    def _path_of(self, subject: str, inputs: object) -> str:
        return f"{self.path}/{subject}-{digest(__version__, inputs)}.parquet"

    def has_any(self, subject: str) -> bool:
        return any(name.startswith(f"{subject}-") for name in self.lake.children(self.path))

    def has(self, subject: str, inputs: object) -> bool:
        return self.lake.exists(self._path_of(subject, inputs))

    def table(self, subject: str, inputs: object, compute: Callable[[], pa.Table]) -> pa.Table:
        """Returns the table that this release has kept for these inputs, or else computes and keeps it."""
        path = self._path_of(subject, inputs)
        with suppress(FileNotFoundError, Damaged):
            return read_parquet(self.lake.url(path))
        table = compute()
        with suppress(OSError, StorageError):  # a reader may have no right to write
            self.lake.write(path, parquet_bytes(table))
        return table

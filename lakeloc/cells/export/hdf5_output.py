"""Writing HDF5 to a disk that may fill up. The library crashes the process if a write fails while it closes a file."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py


class _DeferredErrorFile(io.FileIO):
    """A file that hides a failed write from HDF5. It keeps that write and all later ones in memory instead."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.error: OSError | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def write(self, buffer: Any) -> int:
        content = memoryview(buffer).cast("B")
        start = self.tell()
        try:
            n_written = 0
            while not self.error and n_written < len(content):
                n_written += super().write(content[n_written:])
        except OSError as error:
            self.error = error
        if self.error:
            self.unwritten.append((start, bytes(content)))
            self.seek(start + len(content))
        return len(content)

    def readinto(self, buffer: Any) -> int | None:
        start = self.tell()
        n_read = super().readinto(buffer)
        if not self.error:
            return n_read
        target = memoryview(buffer).cast("B")
        for offset, content in self.unwritten:
            first = max(start, offset)
            last = min(start + len(target), offset + len(content))
            if first < last:
                target[first - start : last - start] = content[first - offset : last - offset]
        return len(target)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def check(self) -> None:
        """Raises the error of the write that failed, if one has."""
        if self.error:
            raise self.error


@contextmanager
def writing_h5ad(path: Path, mode: str = "w") -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yields a new file, or with "r+" an existing one, and a check. Call that between large writes, to spare memory."""
    with _DeferredErrorFile(path, "w+" if mode == "w" else mode) as raw:
        with h5py.File(raw, mode) as file, anndata.settings.override(allow_write_nullable_strings=True):
            yield file, raw.check
        raw.check()


def write_h5ad(adata: anndata.AnnData, path: Path) -> None:
    """Writes a whole AnnData."""
    with writing_h5ad(path) as (file, _):
        adata.strings_to_categoricals()
        anndata.io.write_elem(file, "/", adata)
        if adata.raw is None and "raw" in file:  # older readers know no null
            del file["raw"]

"""What the lake records of a linked file, and how a change in that file shows."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Literal

from lakeloc import storage
from lakeloc.cells.store.in_place import open_hdf5
from lakeloc.errors import BrokenLink
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.formats import Fields
from lakeloc.lake.root import Lake
from lakeloc.storage.checksums import checksum

METADATA = {"obs", "var", "raw.var", "row_attrs", "col_attrs", "barcodes", "features", "genes", "gene_names"}
"""Where AnnData, loom and 10x keep what they know of the cells and the genes."""
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ROWS_AT_ONCE = 1 << 20


class Link(Fields):
    """Where in a user's file the values of a linked part lie."""

    is_zarr: bool
    matrix: str
    layout: Literal["csr", "cells by genes", "genes by cells"]
    shape: tuple[int, int]
    start: int
    stop: int
    checksum: int
    """Of all those rows, whichever of them the part has."""


class LinkedFile(Fields):
    """What a linked file or folder was like when it was linked."""

    size: int
    stamps: str
    root: str | None
    """For a file inside the lake, a hash of where the lake was. A copy of the lake changes the file's stamps."""
    modified: float | None = None
    """The time of its last change, which no program can set back. Format 3 lacks this and the next."""
    metadata: int | None = None
    """A checksum of the names and the columns of its cells and genes."""

    @classmethod
    def now(cls, lake: Lake, url: str) -> "LinkedFile":
        return cls._listed(lake, url).model_copy(update={"metadata": checksum_of_metadata(url)})

    @classmethod
    def _listed(cls, lake: Lake, url: str) -> "LinkedFile":
        files = storage.files(url)
        return cls(
            size=sum(file.size for file in files),
            stamps=digest([file.stamp for file in files]),
            root=digest(lake.root) if url.startswith(f"{lake.root}/") else None,
            modified=max((file.modified for file in files), default=0),
        )

    def is_touched(self, lake: Lake, url: str) -> bool:
        """Whether a listing leaves a doubt that the file is as it was. One that has gone is refused."""
        now = self._listed(lake, url)
        if not now.size:
            raise broken_link(url, "has gone")
        has_other_times = now.stamps != self.stamps or self.modified not in (None, now.modified)
        return now.size != self.size or (now.root == self.root and has_other_times)


def broken_link(url: str, state: str) -> BrokenLink:
    return BrokenLink(f"The linked file {url} {state}. Put it back as it was, or ingest it again.")


def checksum_of_metadata(url: str) -> int | None:
    """Returns the checksum of the metadata in a Zarr folder or an HDF5 file, or None if it is neither or is damaged."""
    paths = [file.url.removeprefix(url) for file in storage.files(url)]
    if paths != [""]:
        sums = [(path, checksum(storage.read(url + path))) for path in paths if METADATA.intersection(path.split("/"))]
        return checksum(repr(sums).encode())
    if storage.read(url, 0, len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
        return None
    with ExitStack() as stack:
        try:
            return checksum(repr(list(_checksums_in(open_hdf5(url, stack)))).encode())
        except OSError:  # reading its cells will name the cause
            return None


def _checksums_in(group: Any) -> Iterator[tuple[str, int]]:
    """Yields a checksum for each block of each array of metadata under an HDF5 group."""
    for node in group.values():
        if not hasattr(node, "dtype"):
            yield from _checksums_in(node) if node else ()
        elif node.shape and METADATA.intersection(node.name.split("/")):
            for start in range(0, len(node), ROWS_AT_ONCE):
                block = node[start : start + ROWS_AT_ONCE]
                yield node.name, checksum(repr(block.tolist()).encode() if block.dtype.hasobject else block.tobytes())

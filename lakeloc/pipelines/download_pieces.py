"""One published file on its way into the lake, in pieces that outlive a killed job."""

import hashlib
from collections.abc import Iterator
from itertools import count
from math import ceil

from lakeloc import console
from lakeloc.errors import StorageError
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.root import Lake
from lakeloc.storage import web
from lakeloc.storage.published import PublishedFile

BYTES_PER_PIECE = 8 << 20
MEGABYTE = 1_000_000


class _WrongContent(Exception):
    """The joined pieces are not the published file."""


def fetch_file(lake: Lake, file: PublishedFile, path: str) -> None:
    """Downloads a file in pieces, since S3 cannot append, and joins them at `path` if they pass the check."""
    work = f"work/download-{digest(path, file.size, file.md5, file.modified)}"
    _fetch_pieces(lake, file, work)

    md5 = hashlib.md5(usedforsecurity=False)
    try:
        with lake.replacing(path) as draft, open(draft, "wb") as whole:
            for piece in _pieces(lake, work):
                md5.update(piece)
                whole.write(piece)
            if file.size not in (None, whole.tell()) or file.md5 not in (None, md5.hexdigest()):
                raise _WrongContent
    except _WrongContent:
        if not lake.exists(path):  # or else a job beside this one was faster, and has removed the pieces
            lake.tidy(work)
            cause = f"{file.url} arrived with another size or checksum than its server states."
            raise StorageError(f"{cause} Run the command again.") from None
    lake.tidy(work)


def _piece_path(work: str, number: int) -> str:
    return f"{work}/{number:06}"


def _pieces(lake: Lake, work: str) -> Iterator[bytes]:
    """Yields the stored pieces in order, up to the first that is absent."""
    for number in count():
        piece = lake.read(_piece_path(work, number))
        if not piece:
            return
        yield piece


def _fetch_pieces(lake: Lake, file: PublishedFile, work: str) -> None:
    """Stores the pieces that no earlier attempt has. The last of those is fetched again, since it may end the file."""
    stored = set(lake.files(work))
    first_absent = next(number for number in count() if _piece_path(work, number) not in stored)
    number = max(0, first_absent - 1)
    total = ceil((file.size or 0) / MEGABYTE)
    buffer = bytearray()
    with console.progress(f"Downloading {file.name} (MB)") as update:
        for chunk in web.stream(file.url, number * BYTES_PER_PIECE, file.modified):
            buffer += chunk
            while len(buffer) >= BYTES_PER_PIECE:
                lake.write(_piece_path(work, number), bytes(buffer[:BYTES_PER_PIECE]))
                del buffer[:BYTES_PER_PIECE]
                number += 1
            update(ceil((number * BYTES_PER_PIECE + len(buffer)) / MEGABYTE), total)
    if buffer:
        lake.write(_piece_path(work, number), bytes(buffer))

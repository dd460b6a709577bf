"""One task of an ingest: it fetches and tiles a few images or one slide, and leaves a receipt."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from lakeloc.errors import InputError, MissingExtra
from lakeloc.images.formats import decoding, slides
from lakeloc.images.formats.manifest import Entry
from lakeloc.images.ingest import fetching
from lakeloc.images.ingest.cutting import Piece, cut
from lakeloc.images.ingest.guides import Guide
from lakeloc.images.store.parts import RECORDS_IN_A_FILE, EncodedImage, write_records
from lakeloc.images.store.records import BOX, IMAGE_ID, ORIGIN, SEPARATOR, SLIDE, ImagePart
from lakeloc.lake.commits.drafts import Draft, Receipt
from lakeloc.lake.records.datasets import LABEL
from lakeloc.threads import map_in_threads

REGIONS_AT_ONCE = 2
BYTES_A_PIXEL = 0.25  # stands in for the size of a region's source, which has no file of its own
SKIP_BAD_HINT = "--skip-bad leaves such images out."

Row = tuple[dict[str, str | None], EncodedImage]
"""An image's metadata, and its record."""
Failures = dict[str, BaseException]
"""The error of each image that could not be read, by its id."""


class TilingTask(NamedTuple):
    """The entries that one task tiles: a single slide, or up to a file's worth of images."""

    entries: list[Entry]
    guide: Guide | None = None
    """How the one slide is cut; None for images that are stored whole."""


class TilesReceipt(Receipt):
    """The record of what one task wrote and skipped. A rerun finds it, and does not repeat the task."""

    key: str
    parts: list[ImagePart]
    skipped: dict[str, str]
    n_with_mpp: int = 0


def run_task(draft: Draft, skip_bad: bool, n_threads: int, key_and_task: tuple[str, TilingTask]) -> pa.Table:
    """Writes the files of one task, records its receipt, and returns that as a table of one value."""
    key, task = key_and_task
    failures: Failures = {}
    if task.guide:
        rows = _slide_rows(task.entries[0], task.guide, failures)
    else:
        rows = _image_rows(task.entries, n_threads, failures)
    parts, n_with_mpp = _write_parts(draft, key, rows)

    _raise_unless_skipped(failures, skip_bad)
    if task.guide and failures:  # a slide is stored whole or not at all
        parts = []
        n_with_mpp = 0

    receipt = TilesReceipt(
        key=key,
        parts=parts,
        needs=[path for part in parts for path in part.paths()],
        skipped={image_id: str(error) for image_id, error in failures.items()},
        n_with_mpp=n_with_mpp,
    )
    return pa.table({"receipt": [draft.record(key, receipt).encoded()]})


def _metadata(entry: Entry) -> dict[str, str | None]:
    """Returns an entry's columns for the index, with its id and its label."""
    label = SEPARATOR.join(entry.locations) or None
    return entry.columns | {IMAGE_ID: entry.id, LABEL: label}


def _image_rows(entries: list[Entry], n_threads: int, failures: Failures) -> Iterator[Row]:
    """Fetches the images in threads, and returns the rows of those that could be read. The rest go into `failures`."""
    with ThreadPoolExecutor(n_threads) as threads:
        fetches = [(entry, threads.submit(fetching.fetch, entry.url, entry.mpp, entry.scene)) for entry in entries]

    for entry, future in fetches:
        error = future.exception()
        if error:
            failures[entry.id] = error
    return ((_metadata(entry), future.result()) for entry, future in fetches if entry.id not in failures)


@contextmanager
def _as_slide(entry: Entry) -> Iterator[slides.Slide]:
    """Yields an entry's slide, or its plain image as one."""
    if entry.is_slide:
        with slides.open_slide(entry) as slide:
            yield slide
    else:
        with fetching.decoded(entry.url, entry.scene) as (image, _):
            yield slides.Slide(slides.WholeImage(image), entry.mpp or decoding.mpp_of(image))


def _slide_rows(entry: Entry, guide: Guide, failures: Failures) -> Iterator[Row]:
    """Yields a row for each piece of a slide. If the slide is bad, its error goes into `failures`."""
    try:
        with _as_slide(entry) as slide:
            pieces = cut(slide, guide, may_be_array=entry.is_slide or bool(guide.cores))
            yield from map_in_threads(partial(_piece_row, entry, slide), list(enumerate(pieces, 1)), REGIONS_AT_ONCE)
    except InputError as error:
        failures[entry.id] = error


def _piece_row(entry: Entry, slide: slides.Slide, numbered_piece: tuple[int, Piece]) -> Row:
    """Reads and tiles one piece of a slide, as an image whose id is the slide's with the piece's box."""
    number, piece = numbered_piece
    source_bytes = BYTES_A_PIXEL * piece.region.width * piece.region.height
    image = fetching.encode_image(piece.picture(slide), source_bytes, slide.mpp)

    box = ",".join(map(str, piece.region))
    image_id = f"{entry.id}#{box}" if piece.shape is None else f"{entry.id}#{box}#{number}"  # outlines can share a box
    own_columns = {name: value for name, value in piece.columns.items() if value is not None}
    metadata = _metadata(entry) | own_columns | {IMAGE_ID: image_id, SLIDE: entry.id, BOX: box}
    if any(slide.origin):
        metadata[ORIGIN] = ",".join(map(str, slide.origin))
    return metadata, image


def _write_parts(draft: Draft, key: str, rows: Iterator[Row]) -> tuple[list[ImagePart], int]:
    """Writes the rows a file at a time. Returns a part for each file, and the number of images with a known scale."""
    parts: list[ImagePart] = []
    n_with_mpp = 0
    while batch := list(islice(rows, RECORDS_IN_A_FILE)):
        name = f"part-{key}-{len(parts)}" if parts else f"part-{key}"
        parts.append(write_records(draft.lake, f"{draft.folder}/{name}", f"{draft.work}/{name}.parquet", batch))
        n_with_mpp += sum(image.mpp is not None for _, image in batch)
    return parts, n_with_mpp


def _raise_unless_skipped(failures: Failures, skip_bad: bool) -> None:
    """Raises the first failure that may not be skipped. Only an image's own fault may, and only with `skip_bad`."""
    for error in failures.values():
        is_bad_image = isinstance(error, InputError) and not isinstance(error, MissingExtra)
        if not is_bad_image:
            raise error
        if not skip_bad:
            raise InputError(f"{error} {SKIP_BAD_HINT}")

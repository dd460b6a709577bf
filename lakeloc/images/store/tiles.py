"""A stored image: a table of byte spans, then an overview and 256-pixel tiles, each a JPEG."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from lakeloc.errors import InputError
from lakeloc.images.measuring.stain import glass_density

TILE = 256
OVERVIEW = 700  # of a 3000-pixel core, the central 2200 are then about 512
MOST_TIMES_THE_SOURCE = 2.8
QUALITIES = (95, 90, 80, 65, 50, 30)
SPAN = np.dtype(("<u4", 2))
REDUCED_DECODING = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def as_rgb(image: Image.Image) -> Image.Image:
    """Returns the image in RGB. What is transparent becomes white, as glass is."""
    if image.has_transparency_data:
        flattened = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return flattened.convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _jpeg_options(source: Image.Image) -> Iterator[dict[str, Any]]:
    """Yields the options of the JPEG encoder to try, from the best quality to the smallest size."""
    if isinstance(source, JpegImagePlugin.JpegImageFile) and source.mode == "RGB":
        # Tiles lie on the source's own blocks, so its own tables lose next to nothing and add no bytes.
        yield {"qtables": source.quantization, "subsampling": JpegImagePlugin.get_sampling(source)}
    for quality in QUALITIES:
        yield {"quality": quality, "subsampling": 0 if quality > 90 else 2, "optimize": True}


def encode(source: Image.Image, source_bytes: float) -> bytes:
    """Returns an image's record, at the best quality that keeps it within three times the source's size."""
    if min(source.size) < TILE:
        raise InputError(f"it is {source.width} × {source.height} pixels. Each side must be {TILE} or more.")

    image = as_rgb(source)
    scale = min(1, OVERVIEW / max(image.size))
    size = math.ceil(image.width * scale), math.ceil(image.height * scale)
    overview = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=1)

    for options in _jpeg_options(source):
        jpegs = [_jpeg_bytes(picture, options) for picture in (overview, *_cut_tiles(image))]
        spans, n_bytes = _byte_spans(jpegs)
        if n_bytes <= MOST_TIMES_THE_SOURCE * source_bytes:
            break

    span_table = np.array([spans[jpeg] for jpeg in jpegs], "<u4")
    return span_table.tobytes() + b"".join(spans.keys())


def _cut_tiles(image: Image.Image) -> Iterator[Image.Image]:
    """Yields the image's tiles, row by row. The last of a row or column may be smaller."""
    for y in range(0, image.height, TILE):
        for x in range(0, image.width, TILE):
            yield image.crop((x, y, min(x + TILE, image.width), min(y + TILE, image.height)))


def _byte_spans(jpegs: list[bytes]) -> tuple[dict[bytes, tuple[int, int]], int]:
    """Returns where each distinct JPEG starts and ends in the record, and the record's length."""
    spans = {}
    offset = len(jpegs) * SPAN.itemsize
    for jpeg in dict.fromkeys(jpegs):  # blank tiles are all one
        spans[jpeg] = offset, offset + len(jpeg)
        offset += len(jpeg)
    return spans, offset


def _jpeg_bytes(image: Image.Image, options: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", comment=b"", **options)
    return file.getvalue()


@dataclass(eq=False)
class TiledImage:
    """A reader of one record, which fetches and decodes its pictures as they are asked for."""

    width: int
    height: int
    fetch: Callable[[int, int], bytes]
    """Returns the record's bytes from one offset to another."""
    mpp: float | None = None
    """Microns a pixel."""

    @cached_property
    def spans(self) -> np.ndarray:
        """The start and end of each picture in the record's bytes."""
        n_pictures = 1 + math.ceil(self.width / TILE) * math.ceil(self.height / TILE)
        return np.frombuffer(self.fetch(0, n_pictures * SPAN.itemsize), SPAN)

    def picture(self, number: int) -> Image.Image:
        """Returns one of the record's pictures. Number 0 is the overview, and the tiles follow row by row."""
        start, end = self.spans[number].tolist()
        return Image.open(io.BytesIO(self.fetch(start, end)), formats=["JPEG"])

    @cached_property
    def overview(self) -> Image.Image:
        """The whole image, shrunk."""
        return self.picture(0).convert("RGB")

    def view(self, fraction: float, side: int) -> Image.Image:
        """Returns the central fraction of the overview's width and height, resized to a square."""
        width, height = self.overview.size
        margin = (1 - fraction) / 2
        box = width * margin, height * margin, width * (1 - margin), height * (1 - margin)
        return self.overview.resize((side, side), Image.Resampling.BILINEAR, box)

    @cached_property
    def glass(self) -> np.ndarray:
        """The optical density of the bare slide in each colour."""
        return glass_density(np.asarray(self.overview))

    def shrunk(self, times: float) -> np.ndarray:
        """Returns all pixels, so many times smaller. Tiles are decoded at no more detail than that needs."""
        step = max(each for each in REDUCED_DECODING if each <= max(1, times))
        tiles: list[Any] = [
            cv2.imdecode(np.frombuffer(self.fetch(start, end), np.uint8), REDUCED_DECODING[step])
            for start, end in self.spans[1:].tolist()
        ]
        across = math.ceil(self.width / TILE)
        whole = cv2.vconcat([cv2.hconcat(tiles[first : first + across]) for first in range(0, len(tiles), across)])
        size = max(1, round(self.width / times)), max(1, round(self.height / times))
        return cv2.cvtColor(cv2.resize(whole, size), cv2.COLOR_BGR2RGB)

    def patch(self, x: int, y: int, side: int) -> Image.Image:
        """Returns a square at full resolution. Only the tiles under it are fetched and decoded."""
        patch = Image.new("RGB", (side, side))
        tiles_across = math.ceil(self.width / TILE)
        for row in range(y // TILE, (y + side - 1) // TILE + 1):
            for column in range(x // TILE, (x + side - 1) // TILE + 1):
                tile = self.picture(1 + row * tiles_across + column)
                patch.paste(tile, (column * TILE - x, row * TILE - y))
        return patch

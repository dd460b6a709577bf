"""A stored image: a table of byte spans, then an overview and 256-pixel tiles, each a JPEG."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from lakeloc.contracts import InputError

TILE = 256
OVERVIEW = 700  # of a 3000-pixel core, the central 2200 are then about 512
MOST_TIMES_THE_SOURCE = 2.8
QUALITIES = (95, 90, 80, 65, 50, 30)
SPAN = np.dtype(("<u4", 2))


def as_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as glass is."""
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _jpeg_options(source: Image.Image) -> Iterator[dict[str, Any]]:
    if isinstance(source, JpegImagePlugin.JpegImageFile) and source.mode == "RGB":
        # Tiles lie on the source's own blocks, so its own tables lose next to nothing and add no bytes.
        yield {"qtables": source.quantization, "subsampling": JpegImagePlugin.get_sampling(source)}
    for quality in QUALITIES:
        yield {"quality": quality, "subsampling": 0 if quality > 90 else 2, "optimize": True}


def encode(source: Image.Image, source_bytes: float) -> bytes:
    """At the best quality that keeps the record within three times the source's size."""
    if min(source.size) < TILE:
        raise InputError(f"it is {source.width} × {source.height} pixels. Each side must be {TILE} or more.")
    image = as_rgb(source)
    scale = min(1, OVERVIEW / max(image.size))
    size = math.ceil(image.width * scale), math.ceil(image.height * scale)
    overview = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    corners = [(x, y) for y in range(0, image.height, TILE) for x in range(0, image.width, TILE)]
    for options in _jpeg_options(source):
        tiles = (image.crop((x, y, min(x + TILE, image.width), min(y + TILE, image.height))) for x, y in corners)
        pictures = [_jpeg(picture, options) for picture in (overview, *tiles)]
        spans, end = {}, len(pictures) * SPAN.itemsize
        for picture in dict.fromkeys(pictures):  # blank tiles are all one
            spans[picture] = end, (end := end + len(picture))
        if end <= MOST_TIMES_THE_SOURCE * source_bytes:
            break
    return np.array([spans[picture] for picture in pictures], "<u4").tobytes() + b"".join(spans)


def _jpeg(image: Image.Image, options: dict[str, Any]) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", comment=b"", **options)
    return file.getvalue()


@dataclass
class TiledImage:
    width: int
    height: int
    fetch: Callable[[int, int], bytes]
    """The record's bytes from one offset to another."""
    mpp: float | None = None
    """Microns a pixel."""

    @cached_property
    def spans(self) -> np.ndarray:
        n_pictures = 1 + math.ceil(self.width / TILE) * math.ceil(self.height / TILE)
        return np.frombuffer(self.fetch(0, n_pictures * SPAN.itemsize), SPAN)

    def picture(self, number: int) -> Image.Image:
        return Image.open(io.BytesIO(self.fetch(*self.spans[number].tolist())), formats=["JPEG"])

    @cached_property
    def overview(self) -> Image.Image:
        return self.picture(0).convert("RGB")

    def view(self, share: float, side: int) -> Image.Image:
        """The central share of each side, resized to a square."""
        width, height = self.overview.size
        margin = (1 - share) / 2
        box = width * margin, height * margin, width * (1 - margin), height * (1 - margin)
        return self.overview.resize((side, side), Image.Resampling.BILINEAR, box)

    def patch(self, x: int, y: int, side: int) -> Image.Image:
        """At full resolution. Only the tiles under it are fetched and decoded."""
        patch, across = Image.new("RGB", (side, side)), math.ceil(self.width / TILE)
        for row in range(y // TILE, (y + side - 1) // TILE + 1):
            for column in range(x // TILE, (x + side - 1) // TILE + 1):
                patch.paste(self.picture(1 + row * across + column), (column * TILE - x, row * TILE - y))
        return patch

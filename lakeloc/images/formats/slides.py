"""Whole slides and tissue microarrays. Only a small picture of the slide, and a region or two, is ever in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from lakeloc import storage
from lakeloc.errors import InputError, require_extra
from lakeloc.images.formats import decoding
from lakeloc.images.formats.manifest import SLIDE_SUFFIXES, Entry
from lakeloc.images.formats.regions import MAP_MICRONS, WIDEST_DUST, Region, find_regions, tissue_mask
from lakeloc.images.formats.scenes import plausible_mpp, scenes_of
from lakeloc.images.measuring.unscanned import fill_unscanned_areas
from lakeloc.images.store.tiles import TILE, as_rgb
from lakeloc.tabular.errors import errors_naming

SUFFIXES_OF_SEVERAL_FILES = (".mrxs", ".dcm")
TIFF_SUFFIXES = (".svs", ".tif", ".tiff")
WIDEST_IMAGE = 6000
"""A TIFF with a pyramid is a slide if it is wider than this."""
USUAL_MPP = 0.5
READ_AT_ONCE = 4096


def with_scenes(entry: Entry) -> list[Entry]:
    """Returns an entry for each scene of a file, marked if that is a whole slide.

    A file that cannot be judged is left to the reader of images, which says what is wrong with it.
    """
    url = entry.url
    if storage.is_web(url) or not url.lower().endswith(TIFF_SUFFIXES):
        return [replace(entry, is_slide=url.lower().endswith(SLIDE_SUFFIXES))]
    import tifffile

    with (
        suppress(InputError),
        errors_naming(url),
        storage.filesystem(url).open(url) as file,
        tifffile.TiffFile(file) as tiff,
    ):
        scenes = scenes_of(tiff)
        if _is_vendor_tiff(tiff.pages.first):  # OpenSlide reads it as one picture
            return [replace(entry, is_slide=True)]
        are_names_unique = len({scene.name for scene in scenes}) == len(scenes)
        entries = []
        for scene in scenes:
            name = scene.name if are_names_unique else f"scene {scene.number + 1}"
            scene_id = f"{entry.id}#{name}" if len(scenes) > 1 else entry.id
            is_slide = _is_large_and_tiled(tiff.series[scene.number])
            entries.append(replace(entry, id=scene_id, scene=scene.number, is_slide=is_slide))
        return entries
    return [entry]


def _is_vendor_tiff(page: Any) -> bool:
    """Whether a TIFF is of Philips, Ventana, Leica or Trestle, whose tiles mean more than their pixels tell."""
    return page.is_tiled and (page.is_philips or page.is_bif or page.is_scn or page.software.startswith("MedScan"))


def _is_large_and_tiled(series: Any) -> bool:
    page = series.keyframe
    is_wide_pyramid = max(page.imagewidth, page.imagelength) > WIDEST_IMAGE and len(series.levels) > 1
    return page.is_tiled and (is_wide_pyramid or page.imagewidth * page.imagelength > decoding.MOST_PIXELS)


def one_file_of_each_slide(entries: list[Entry]) -> list[Entry]:
    """Leaves out all but the first file of a DICOM slide. It has one for each level, and any of them opens it whole."""
    kept: dict[object, Entry] = {}
    for position, entry in enumerate(entries):
        key: object = position
        if entry.url.lower().endswith(".dcm") and storage.is_local(entry.url):
            with suppress(InputError), errors_naming(entry.url), _openslide().OpenSlide(entry.url) as reader:
                key = reader.properties.get("dicom.SeriesInstanceUID", position)
        kept.setdefault(key, entry)
    return list(kept.values())


class WholeImage:
    """An image in memory, read as a slide of one level with OpenSlide's own methods."""

    level_downsamples = (1,)

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.dimensions = image.size
        self.level_dimensions = [image.size]

    def get_best_level_for_downsample(self, downsample: float) -> int:
        return 0

    def read_region(self, corner: tuple[int, int], level: int, size: list[int]) -> Image.Image:
        """Returns a rectangle of the image."""
        return self.image.crop((*corner, corner[0] + size[0], corner[1] + size[1]))


@dataclass(frozen=True)
class Slide:
    """An open whole slide, which finds its regions of tissue and reads them one by one."""

    reader: Any
    """OpenSlide's reader, a `TiffSlide` or a `WholeImage`, which have the same methods."""
    mpp: float | None
    origin: tuple[int, int] = (0, 0)
    """The corner of the area that was scanned."""

    def _thumbnail(self, downsample: float) -> np.ndarray:
        """Returns the whole slide, `downsample` times smaller. The slide is read block by block."""
        level = self.reader.get_best_level_for_downsample(downsample)
        level_downsample = self.reader.level_downsamples[level]
        width, height = self.reader.dimensions
        thumbnail = Image.new("RGB", (math.ceil(width / downsample), math.ceil(height / downsample)), "white")

        block_side = max(1, int(READ_AT_ONCE * level_downsample / downsample))
        for y in range(0, thumbnail.height, block_side):
            for x in range(0, thumbnail.width, block_side):
                size = min(block_side, thumbnail.width - x), min(block_side, thumbnail.height - y)
                size_at_level = [round(length * downsample / level_downsample) for length in size]
                block = self._read(round(x * downsample), round(y * downsample), level, size_at_level)
                thumbnail.paste(block.resize(size, Image.Resampling.BOX), (x, y))
        return np.asarray(fill_unscanned_areas(thumbnail, block=1))

    def _read(self, x: int, y: int, level: int, size: list[int]) -> Image.Image:
        """Reads a rectangle whose corner is in the pixels of level 0, and whose size is in those of `level`.

        What lies beyond the slide's edge, or was not scanned, is white.
        """
        downsample = self.reader.level_downsamples[level]
        level_width, level_height = self.reader.level_dimensions[level]
        width, height = size
        size_inside = [
            max(1, min(width, level_width - int(x / downsample))),
            max(1, min(height, level_height - int(y / downsample))),
        ]
        picture = as_rgb(self.reader.read_region((x, y), level, size_inside))
        if size_inside == size:
            return picture

        padded = Image.new("RGB", (width, height), "white")
        padded.paste(picture)
        return padded

    @property
    def microns_a_pixel(self) -> float:
        """The scale by which the slide is cut."""
        return self.mpp or USUAL_MPP

    @cached_property
    def _tissue(self) -> np.ndarray:
        """A mask of the tissue, whose pixels are `MAP_MICRONS` wide."""
        return tissue_mask(self._thumbnail(MAP_MICRONS / self.microns_a_pixel))

    def has_tissue_in(self, shape: shapely.Geometry) -> bool:
        """Whether a shape in the slide's pixels holds more tissue than a speck of dust."""
        downsample = MAP_MICRONS / self.microns_a_pixel
        left, top, right, bottom = (round(value / downsample) for value in shape.bounds)
        rows, columns = np.nonzero(self._tissue[top:bottom, left:right])
        is_inside = shapely.contains_xy(shape, downsample * (left + columns + 0.5), downsample * (top + rows + 0.5))
        return is_inside.sum() >= min((WIDEST_DUST / MAP_MICRONS) ** 2, shape.area / downsample**2 / 4)

    def fitted(self, x: int, y: int, width: int, height: int) -> Region:
        """Returns a rectangle that is grown to a tile or more, and moved to lie inside the slide."""
        slide_width, slide_height = self.reader.dimensions
        width = min(slide_width, max(TILE, width))
        height = min(slide_height, max(TILE, height))
        return Region(max(0, min(x, slide_width - width)), max(0, min(y, slide_height - height)), width, height)

    def regions(self) -> dict[Region, str | None]:
        """Returns the regions with tissue at full resolution, each with its position if it is a core of an array."""
        downsample = MAP_MICRONS / self.microns_a_pixel
        regions = {}
        for small_region, position in find_regions(self._tissue).items():
            regions[self.fitted(*(round(value * downsample) for value in small_region))] = position
        return regions

    def picture(self, region: Region) -> Image.Image:
        """Reads a region at full resolution."""
        return self._read(region.x, region.y, 0, [region.width, region.height])


@contextmanager
def open_slide(entry: Entry) -> Iterator[Slide]:
    """Yields an entry's slide. Its `mpp` overrides the file's own scale, and errors name the slide."""
    url = entry.url
    if storage.is_web(url) or (url.lower().endswith(SUFFIXES_OF_SEVERAL_FILES) and not storage.is_local(url)):
        raise InputError(
            f"{url}: this slide cannot be read from there. Copy it, with its folder if it has one, to a disk."
        )
    with storage.local_copy(url) as path, errors_naming(url), _open_file(path, entry.scene) as slide:
        yield replace(slide, mpp=entry.mpp or slide.mpp)


def _openslide() -> Any:
    return require_extra("openslide", "slides", "A slide")


@contextmanager
def _open_file(path: Path, number: int | None) -> Iterator[Slide]:
    """Opens a slide with OpenSlide if that knows its vendor, or else as a TIFF, as an OME-TIFF's scenes need."""
    vendor = _openslide().OpenSlide.detect_format(path)
    if path.suffix.lower() in TIFF_SUFFIXES and vendor in (None, "generic-tiff"):
        import tifffile

        from lakeloc.images.formats.tiff_slides import TiffSlide

        with tifffile.TiffFile(path) as tiff:
            scene = next(scene for scene in scenes_of(tiff) if number in (None, scene.number))
            yield Slide(TiffSlide(tiff, scene.number), scene.mpp)
        return
    with _openslide().OpenSlide(path) as reader:
        origin = [int(reader.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        yield Slide(reader, plausible_mpp(reader.properties.get("openslide.mpp-x")), (origin[0], origin[1]))

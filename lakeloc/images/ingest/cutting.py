"""A slide is cut into the pieces that become rows: all its tissue, or only what a user has outlined."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from PIL import Image
from shapely.affinity import translate

from lakeloc.errors import InputError
from lakeloc.images.formats.qupath import Outline, areas_of
from lakeloc.images.formats.regions import SQUARE, WIDEST_CORE, Region
from lakeloc.images.formats.slides import Slide
from lakeloc.images.ingest.guides import Columns, Guide, check_grid
from lakeloc.images.measuring.stain import as_pixels, glass_density
from lakeloc.images.store.records import CORE, OUTLINE, REGION_CLASS, REGION_NAME


class Piece(NamedTuple):
    """A rectangle of a slide with its own columns, and the shape in it that counts if not all of it does."""

    region: Region
    columns: Columns
    shape: shapely.Geometry | None = None

    def picture(self, slide: Slide) -> Image.Image:
        """Reads the piece. What lies outside its shape becomes glass."""
        picture = slide.picture(self.region)
        if self.shape is None:
            return picture
        rings = shapely.get_rings(shapely.get_parts(self.shape))
        corners = [(shapely.get_coordinates(ring) - self.region[:2]).astype(np.int32) for ring in rings]
        is_inside = cv2.fillPoly(np.zeros(picture.size[::-1], np.uint8), corners, (255,))
        glass = tuple(as_pixels(glass_density(np.asarray(picture))).tolist())
        return Image.composite(picture, Image.new("RGB", picture.size, glass), Image.fromarray(is_inside))


def _squares_over(shape: shapely.Geometry, microns_a_pixel: float) -> Iterator[shapely.Geometry]:
    """Yields the parts of a shape in a grid of even rectangles. One that is no wider than a core stays whole."""
    edges = []
    for start, end in np.reshape(shape.bounds, (2, 2)).T:
        microns = (end - start) * microns_a_pixel
        edges.append(
            pairwise(np.linspace(start, end, 1 + (math.ceil(microns / SQUARE) if microns > WIDEST_CORE else 1)))
        )
    for (left, right), (top, bottom) in product(*edges):
        yield shape.intersection(shapely.box(left, top, right, bottom))


def _outlined_pieces(slide: Slide, outline: Outline, cores: Mapping[Region, str]) -> Iterator[Piece]:
    """Yields an annotation's part in each core, and the rest of it in squares. Those of bare glass are left out."""
    rest = areas_of(translate(outline.shape, *slide.origin).intersection(shapely.box(0, 0, *slide.reader.dimensions)))
    if not rest.area:
        raise InputError(f"the annotation {outline.name} lies outside it. Export the annotations of this very image.")

    parts: list[tuple[shapely.Geometry, str | None]] = []
    boxes = [(shapely.box(x, y, x + width, y + height), position) for (x, y, width, height), position in cores.items()]
    overlaps = shapely.area(shapely.intersection(rest, [box for box, _ in boxes]))
    for number in np.argsort(-overlaps):  # boxes can overlap, and a neighbour's must not take the rim
        box, position = boxes[number]
        if rest.intersects(box):
            parts.append((rest.intersection(box), position))
            rest = areas_of(rest.difference(box))
    if rest.area:
        parts += [(part, None) for part in _squares_over(rest, slide.microns_a_pixel)]

    parts = [(areas_of(part), position) for part, position in parts if part.area]
    with_tissue = [(part, position) for part, position in parts if slide.has_tissue_in(part)]
    for part, position in with_tissue or parts[:1]:  # a small or pale one still gets its row
        left, top, right, bottom = part.bounds
        region = slide.fitted(int(left), int(top), math.ceil(right) - int(left), math.ceil(bottom) - int(top))
        for_qupath = shapely.to_geojson(translate(part, -slide.origin[0], -slide.origin[1]))
        columns = {CORE: position, REGION_CLASS: outline.classification, REGION_NAME: outline.name, OUTLINE: for_qupath}
        yield Piece(region, columns, part)


def cut(slide: Slide, guide: Guide, may_be_array: bool) -> list[Piece]:
    """Returns a slide's pieces. Each in a core of an array has its position, and the sheet's columns for that."""
    regions = slide.regions() if may_be_array else {}
    cores = {region: position for region, position in regions.items() if position}
    if guide.cores:
        check_grid(guide.cores, cores.values())

    if guide.outlines:
        pieces = [piece for outline in guide.outlines for piece in _outlined_pieces(slide, outline, cores)]
    else:
        pieces = [Piece(region, {CORE: position}) for region, position in regions.items()]
    if not pieces:
        raise InputError("no tissue is found on it. Check that it is a bright-field scan.")
    return [piece._replace(columns=guide.cores.get(piece.columns[CORE] or "", {}) | piece.columns) for piece in pieces]

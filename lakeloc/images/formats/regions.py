"""Where the tissue of a slide is: the cores of an array, or squares that cover a section."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from lakeloc.images.formats.arrays import grid_positions
from lakeloc.images.measuring.stain import DENSITY, glass_density

MAP_MICRONS = 12
"""The width of a pixel of the small picture in which tissue is looked for."""
FAINTEST_TISSUE = 0.05  # an optical density
LEAST_TISSUE_IN_A_SQUARE = 0.03

# Widths in microns.
WIDEST_GAP = 60  # of those that are closed
WIDEST_DUST = 120
WIDEST_CORE = 2400
SQUARE = 1500

# Times a core's width.
CORE_WITH_MARGIN = 1.15
SPREAD_OF_FRAGMENTS = 1.08

SQUARE_SIDE = SQUARE // MAP_MICRONS

Box = np.ndarray
"""The left, top, right and bottom of a piece of tissue."""


class Region(NamedTuple):
    """A rectangle of a slide, by its top left corner and its size."""

    x: int
    y: int
    width: int
    height: int


def tissue_mask(picture: np.ndarray) -> np.ndarray:
    """Returns a mask of the tissue, which is darker than the glass and grainy. A shadow on the glass is smooth."""
    density = (DENSITY.take(picture) - glass_density(picture)).mean(2)
    grain = ndimage.uniform_filter(np.abs(density - ndimage.median_filter(density, 3)), 3)
    is_grainy_or_dark = (grain > FAINTEST_TISSUE / 10) | (density > 10 * FAINTEST_TISSUE)
    mask = (density > FAINTEST_TISSUE) & is_grainy_or_dark

    radius = round(WIDEST_GAP / MAP_MICRONS / 2)
    mask = ndimage.binary_closing(np.pad(mask, radius), iterations=radius)
    mask = ndimage.binary_opening(mask, iterations=2)
    return mask[radius:-radius, radius:-radius]


def _longer_side(box: Box) -> int:
    return (box[2:] - box[:2]).max()


def _bounding_box(first: Box, second: Box) -> Box:
    return np.r_[np.minimum(first[:2], second[:2]), np.maximum(first[2:], second[2:])]


def _merge_fragments(boxes: list[Box], core_width: float) -> list[Box]:
    """Returns a box for each core. Fragments that fit into one core's width are one core; the largest gather others."""
    cores: list[Box] = []
    for box in sorted(boxes, key=lambda box: -(box[2:] - box[:2]).prod()):
        if cores:
            unions = [_bounding_box(core, box) for core in cores]
            sides = [_longer_side(union) for union in unions]
            nearest = int(np.argmin(sides))
            if sides[nearest] <= max(core_width, _longer_side(cores[nearest])):
                cores[nearest] = unions[nearest]
                continue
        cores.append(box)
    return cores


def _split_cores_from_wide_tissue(mask: np.ndarray) -> tuple[list[Box], set[tuple[int, int]]]:
    """Returns the boxes of the pieces of tissue that could be cores, and the grid's squares that wider ones touch.

    A square is given by its corner. Dust is left out.
    """
    pieces, _ = ndimage.label(mask)
    boxes = []
    squares: set[tuple[int, int]] = set()
    for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), start=1):
        piece = pieces[rows, columns] == number
        if max(piece.shape) * MAP_MICRONS > WIDEST_CORE:
            ys, xs = np.nonzero(piece)
            lefts = (xs + columns.start) // SQUARE_SIDE * SQUARE_SIDE
            tops = (ys + rows.start) // SQUARE_SIDE * SQUARE_SIDE
            squares |= set(zip(lefts.tolist(), tops.tolist(), strict=True))
        elif piece.sum() > (WIDEST_DUST / MAP_MICRONS) ** 2:
            boxes.append(np.array([columns.start, rows.start, columns.stop, rows.stop]))
    return boxes, squares


def _has_enough_tissue(mask: np.ndarray, x: int, y: int) -> bool:
    """Returns whether the square with this corner holds enough tissue to be a region."""
    n_tissue_pixels = mask[y : y + SQUARE_SIDE, x : x + SQUARE_SIDE].sum()
    return n_tissue_pixels > LEAST_TISSUE_IN_A_SQUARE * SQUARE_SIDE**2


def _square_at_centre(box: Box) -> tuple[int, ...]:
    """Returns the corner of the grid's square in which a box's centre lies."""
    centre = (box[:2] + box[2:]) // 2
    return tuple(centre // SQUARE_SIDE * SQUARE_SIDE)


def _core_regions(boxes: list[Box]) -> list[Region]:
    """Returns a square around each core that the boxes make up. Specks far smaller than a usual core are left out."""
    if not boxes:
        return []
    sides = np.array([_longer_side(box) for box in boxes])
    usual_width = np.quantile(sides, 0.8, weights=sides**2.0, method="inverted_cdf")

    regions = []
    for core in _merge_fragments(boxes, SPREAD_OF_FRAGMENTS * usual_width):
        extent = _longer_side(core)
        if extent >= usual_width / 5:
            width = round(max(CORE_WITH_MARGIN * usual_width, extent))
            x, y = ((core[:2] + core[2:] - width) // 2).tolist()
            regions.append(Region(x, y, width, width))
    return regions


def find_regions(mask: np.ndarray) -> dict[Region, str | None]:
    """Returns the regions of a mask of tissue, row by row, each with its position if it is a core of an array."""
    boxes, touched_squares = _split_cores_from_wide_tissue(mask)

    squares = {(x, y) for x, y in touched_squares if _has_enough_tissue(mask, x, y)}
    regions: dict[Region, str | None] = {Region(x, y, SQUARE_SIDE, SQUARE_SIDE): None for x, y in squares}

    cores = _core_regions([box for box in boxes if _square_at_centre(box) not in squares])
    centres = np.array([(x + width / 2, y + height / 2) for x, y, width, height in cores])
    regions.update(zip(cores, grid_positions(centres), strict=True))
    in_rows = sorted(regions, key=lambda region: (round(region.y / region.height), region.x))
    return {region: regions[region] for region in in_rows}

"""Where branch P looks: at the highest places of a map of the image."""

import math
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from lakeloc.images.measuring.stain import dye_amounts, masks, stain_weights
from lakeloc.images.model.settings import ImageSettings

MOSTLY_TISSUE = 0.3  # of a cell of the map
SOME_STAIN = 0.01  # of a cell of the map
MOST_OVERLAP = 0.3  # of a patch
ENOUGH_DYE = 0.6  # more only hides the pattern


class Patch(NamedTuple):
    """A square of an image by its top left corner, with the value of the map that placed it."""

    x: int
    y: int
    size: int
    score: float


def guiding_map(activation: np.ndarray, view: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """Returns the map whose highest cells get the patches.

    That is branch D's own activation, as published; or how much DAB and counterstain lie together in each of its cells.
    The activation is a mean over all channels, whatever they tell of a location, and blank glass excites many of them.
    """
    if settings.placement != "stain":
        return activation

    amounts = dye_amounts(view).clip(0, ENOUGH_DYE)
    haematoxylin = _cell_means(amounts[..., 0], activation.shape)
    dab = _cell_means(amounts[..., 1], activation.shape)
    return (dab * np.sqrt(haematoxylin)).reshape(activation.shape)


def place_patches(
    heatmap: np.ndarray, view: np.ndarray, width: int, height: int, settings: ImageSettings
) -> list[Patch]:
    """Returns the patches for branch P, best first, each centred on a cell of the heatmap.

    `view` is what D saw of an image of that width and height. Corners are in the same pixels as those.
    """
    n_down, n_across = heatmap.shape
    lefts, tops = np.meshgrid(_patch_starts(n_across, width, settings), _patch_starts(n_down, height, settings))
    xs = lefts.ravel()
    ys = tops.ravel()

    if settings.placement == "random":
        # Seeded by the pixels, so that an image gets the same patches whatever it is annotated with.
        rng = np.random.default_rng(zlib.crc32(view.tobytes()))
        priorities = rng.random(heatmap.size)
    else:
        priorities = heatmap.ravel()
    tiers = _tissue_tiers(view, heatmap.shape) if settings.tissue_mask else np.zeros(heatmap.size)
    order = np.lexsort((-priorities, -tiers))

    if settings.suppress_overlap:
        # Cells of bare glass are candidates only if there are no others.
        candidates = order[tiers[order] >= min(1, tiers.max())]
        separate = _suppress_overlap(candidates, xs, ys, settings)
        order = np.array(list(dict.fromkeys([*separate, *order])))

    cells = np.resize(order, settings.patches)
    return [Patch(int(xs[cell]), int(ys[cell]), settings.patch_size, float(heatmap.flat[cell])) for cell in cells]


def stained_squares(patches: np.ndarray, settings: ImageSettings) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns what branch P reads of some patches, and how much each of those pictures counts.

    With `weigh_by_stain` they are the most stained squares of the size that it was trained on. A few stained cells
    would otherwise be lost among the others.
    """
    if not settings.weigh_by_stain:
        return patches, None
    squares = np.concatenate([cut_into_squares(patch, settings.training_patch_size) for patch in patches])
    weights = stain_weights(squares)
    best = np.argsort(-weights, kind="stable")[: math.ceil(settings.squares_read * len(squares))]
    return squares[best], weights[best]


def cut_into_squares(picture: np.ndarray, side: int) -> np.ndarray:
    """Returns as many squares as fit side by side into a square picture."""
    starts = range(0, len(picture) - side + 1, side)
    return np.array([picture[y : y + side, x : x + side] for y in starts for x in starts])


def _patch_starts(n_cells: int, length: int, settings: ImageSettings) -> np.ndarray:
    """Returns, along one side of an image, where the patch on each of the map's cells starts. None sticks out."""
    size = settings.patch_size
    margin = (1 - settings.view_share) / 2
    centres = (margin + settings.view_share * (np.arange(n_cells) + 0.5) / n_cells) * length
    return np.clip(np.round(centres - size / 2), 0, max(0, length - size)).astype(int)


def _tissue_tiers(view: np.ndarray, map_shape: tuple[int, ...]) -> np.ndarray:
    """Returns a rank for each of the map's cells: 2 points if it has some stain, and 1 if it is mostly tissue."""
    is_tissue, is_stained = masks(Image.fromarray(view))
    has_tissue = _cell_means(is_tissue, map_shape) > MOSTLY_TISSUE
    has_stain = _cell_means(is_stained, map_shape) > SOME_STAIN
    return 2.0 * has_stain + has_tissue


def _suppress_overlap(candidates: np.ndarray, xs: np.ndarray, ys: np.ndarray, settings: ImageSettings) -> list[int]:
    """Returns the first cells whose patches overlap little with those before them (non-maximum suppression)."""
    size = settings.patch_size
    kept: list[int] = []
    for cell in candidates:
        overlap_widths = (size - abs(xs[kept] - xs[cell])).clip(0)
        overlap_heights = (size - abs(ys[kept] - ys[cell])).clip(0)
        if (overlap_widths * overlap_heights > MOST_OVERLAP * size**2).any():
            continue
        kept.append(cell)
        if len(kept) == settings.patches:
            break
    return kept


def _cell_means(values: np.ndarray, map_shape: tuple[int, ...]) -> np.ndarray:
    """Returns the mean of a picture's values in each of the map's cells, row after row."""
    n_down, n_across = map_shape
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((n_across, n_down), Image.Resampling.BOX)).ravel()

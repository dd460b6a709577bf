"""Where branch P looks: at the highest places of a map of the image."""

import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.stain import DENSITY, STAINS, masks

MOSTLY_TISSUE, SOME_STAIN = 0.3, 0.01
MOST_OVERLAP = 0.3
ENOUGH_DYE = 0.6  # more only hides the pattern


class Patch(NamedTuple):
    x: int
    y: int
    size: int
    score: float


def guiding_map(activation: np.ndarray, view: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """Branch D's own activation, as published; or how much DAB and counterstain lie together at each of its places.

    The activation is a mean over all channels, whatever they tell of a location, and blank glass excites many of them.
    """
    if settings.placement != "stain":
        return activation
    amounts = (DENSITY.take(view) @ np.linalg.inv(STAINS)).clip(0, ENOUGH_DYE)
    blue, brown = (_shares(amounts[..., dye], *activation.shape[::-1]) for dye in (0, 1))
    return (brown * np.sqrt(blue)).reshape(activation.shape)


def place_patches(
    activation: np.ndarray, view: np.ndarray, width: int, height: int, settings: ImageSettings
) -> list[Patch]:
    """`view` is what D saw of an image of that width and height. Corners are in the same pixels as those."""
    n_down, n_across = activation.shape
    size, margin = settings.patch_size, (1 - settings.view_share) / 2

    def corners(n_cells: int, length: int) -> np.ndarray:
        centres = (margin + settings.view_share * (np.arange(n_cells) + 0.5) / n_cells) * length
        return np.clip(np.round(centres - size / 2), 0, max(0, length - size)).astype(int)

    xs, ys = (grid.ravel() for grid in np.meshgrid(corners(n_across, width), corners(n_down, height)))
    # Seeded by the pixels, so that an image gets the same patches whatever it is annotated with.
    rng = np.random.default_rng(zlib.crc32(view.tobytes()))
    rank = rng.random(xs.size) if settings.placement == "random" else activation.ravel()
    tier = np.zeros(xs.size)
    if settings.tissue_mask:
        tissue, stained = (_shares(mask, n_across, n_down) for mask in masks(Image.fromarray(view)))
        tier = 2.0 * (stained > SOME_STAIN) + (tissue > MOSTLY_TISSUE)
    order = np.lexsort((-rank, -tier))
    if settings.suppress_overlap:
        apart: list[int] = []
        for cell in order[tier[order] >= min(1, tier.max())]:
            overlap = (size - abs(xs[apart] - xs[cell])).clip(0) * (size - abs(ys[apart] - ys[cell])).clip(0)
            if not (overlap > MOST_OVERLAP * size**2).any():
                apart.append(cell)
                if len(apart) == settings.patches:
                    break
        order = np.array(list(dict.fromkeys([*apart, *order])))
    cells = np.resize(order, settings.patches)
    return [Patch(int(xs[cell]), int(ys[cell]), size, float(activation.flat[cell])) for cell in cells]


def _shares(mask: np.ndarray, n_across: int, n_down: int) -> np.ndarray:
    return np.asarray(Image.fromarray(mask.astype(np.float32)).resize((n_across, n_down), Image.Resampling.BOX)).ravel()

"""Glass that a scanner has passed over and saved as black. It would count as the darkest stain."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

BLACK = 16  # the value of a byte, with room for JPEG's noise
FLAT = 2
BRIGHT_FIELD = 110
BLOCK = 8
BLOCKS_AT_AN_EDGE = 5
BLOCKS_INSIDE = 15  # wider than the darkest nucleus
BLOCKS_OF_RINGING = 2


def fill_unscanned_areas(image: Image.Image, block: int = BLOCK) -> Image.Image:
    """Returns an RGB picture with each large, evenly black area in the colour of its glass; else the picture itself.

    It is judged in squares of `block` pixels. A picture that is dark elsewhere too is no bright-field scan, and stays.
    """
    size = math.ceil(image.width / block), math.ceil(image.height / block)
    if np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("L")).min() >= BLACK:  # faster than averaging
        return image

    small = np.asarray(image.reduce(block))
    brightest = small.max(2)
    is_black = brightest < BLACK
    if not is_black.any() or is_black.all() or np.percentile(small[~is_black].min(1), 75) < BRIGHT_FIELD:
        return image

    is_flat = is_black & (ndimage.maximum_filter(brightest, 3) - ndimage.minimum_filter(brightest, 3) <= FLAT)
    is_at_edge = np.pad(np.zeros(np.maximum(0, np.subtract(is_black.shape, 2)), bool), 1, constant_values=True)
    is_at_edge = is_at_edge[: is_black.shape[0], : is_black.shape[1]]
    seeds = ndimage.minimum_filter(is_flat, BLOCKS_INSIDE, mode="constant")
    seeds |= is_at_edge & ndimage.minimum_filter(is_flat, 2 * BLOCKS_AT_AN_EDGE - 1)
    if not seeds.any():
        return image

    unscanned = ndimage.maximum_filter(ndimage.binary_propagation(seeds, mask=is_black), 2 * BLOCKS_OF_RINGING + 1)
    scanned = small[~is_black]
    glass = np.median(scanned[scanned.sum(1) >= np.percentile(scanned.sum(1), 95)], 0).astype(int)
    mask = Image.fromarray(unscanned).resize((block * small.shape[1], block * small.shape[0])).crop((0, 0, *image.size))
    return Image.composite(Image.new("RGB", image.size, tuple(glass.tolist())), image, mask)

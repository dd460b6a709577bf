"""Tissue, and brown DAB against blue haematoxylin, by optical density (Ruifrok and Johnston 2001)."""

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

cv2.setNumThreads(0)  # the engine runs a task on each core

HAEMATOXYLIN = np.array([0.650, 0.704, 0.286])
DAB = np.array([0.269, 0.568, 0.778])
STAINS = np.array([HAEMATOXYLIN, DAB, np.cross(HAEMATOXYLIN, DAB)], np.float32)
"""Each dye's optical density in red, green and blue, and a third row for what neither explains."""
UNMIXING = np.linalg.inv(STAINS)
"""The matrix from optical densities to the amounts of those three."""
UNMIXING_WITHOUT_GREEN = np.array([[1, -0.7], [0, 0], [-0.4, 1]], np.float32)
"""The matrix for an image that is not normalised, since laboratories' dyes differ most in green."""
DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / 256)
"""The optical density of each value of a byte."""

# Optical densities.
THINNEST_TISSUE = 0.13
THINNEST_TISSUE_ON_GLASS = 0.09
FAINTEST_STAIN = 0.16
DARKEST_GLASS = 0.35  # if the brightest pixels are darker, they are tissue
DARK = 0.76
OPAQUE = 1.7
BACKGROUND_DAB = 0.15

CLEARLY_ONE_DYE = 1.15  # the ratio of the optical densities in blue and in red, or the reverse
CLUMP = 15  # pixels
GREY_TO_BROWN = 5
CARBON_BY_OPAQUE = 0.75  # the least fraction of its grey that lies beside opaque pixels
PIXELS_SAMPLED = 60_000
SAMPLED_SIDE = 700
LEAST_TISSUE = 0.005  # as a fraction of the image
LEAST_STAINED = 0.001  # as a fraction of the tissue
LEAST_CONTRAST = 2  # the standard deviation of the green bytes


def sampled_pixels(pixels: np.ndarray) -> np.ndarray:
    """Returns some pixels × colours at a fixed stride. A model's scores depend on which they are."""
    stride = max(1, pixels.size // 3 // PIXELS_SAMPLED)
    return pixels.reshape(-1, 3)[::stride]


def glass_density(pixels: np.ndarray) -> np.ndarray:
    """Returns the optical density of the bare glass in each colour, from the brightest part of an image."""
    density = DENSITY.take(sampled_pixels(pixels))
    totals = density[:, 0] + density[:, 1] + density[:, 2]
    is_bright = totals <= np.percentile(totals, 5)
    brightest = np.median(density[is_bright], 0)
    return brightest * min(1, DARKEST_GLASS / max(1e-6, brightest.mean()))


def optical_density(pixels: np.ndarray, glass: np.ndarray, colour: int) -> np.ndarray:
    """Returns a picture's optical density in one of its three colours, above that of its glass."""
    return cv2.LUT(cv2.extractChannel(pixels, colour), DENSITY - np.float32(glass[colour]))


def _count_nearby(mask: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(mask.view(np.uint8), -1, (CLUMP, CLUMP), normalize=False)


def carbon_mask(red: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Marks the black pigment of lungs and lymph nodes, and dirt, from a picture's optical densities in two colours.

    DAB can be black too, but it has a brown rim. Over haematoxylin it can be grey, but most such nuclei pass light.
    """
    is_brown = blue > np.maximum(CLEARLY_ONE_DYE * red, FAINTEST_STAIN)
    is_grey = ~is_brown & (blue > DARK) & (CLEARLY_ONE_DYE * blue > red)
    is_grey &= _count_nearby(is_brown) <= _count_nearby(is_grey) // GREY_TO_BROWN
    is_by_opaque = is_grey & (_count_nearby(is_grey & (blue > OPAQUE)) > 0)
    if np.count_nonzero(is_by_opaque) <= CARBON_BY_OPAQUE * np.count_nonzero(is_grey):
        return np.zeros_like(is_grey)
    return cv2.dilate(is_grey.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)


def masks(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks of the tissue, and of the stained tissue. In a grey image, whatever is dark counts as stain."""
    pixels = np.asarray(image)
    glass = glass_density(pixels)
    red, green, blue = (optical_density(pixels, glass, colour) for colour in range(3))

    has_contrast = pixels[::4, ::4, 1].std() > LEAST_CONTRAST
    is_tissue = (red + green + blue > 3 * THINNEST_TISSUE_ON_GLASS) & has_contrast
    is_stained = is_tissue & (blue > FAINTEST_STAIN)
    if (red == blue).all():
        return is_tissue, is_stained

    # A stained nucleus holds both dyes, and is dark rather than brown.
    is_dark = blue > np.maximum(DARK, 0.95 * red)
    has_dab_colour = ((blue > CLEARLY_ONE_DYE * red) | is_dark) & (blue > 0.9 * green)
    return is_tissue, is_stained & has_dab_colour & ~carbon_mask(red, blue)


def stained_fraction(image: Image.Image) -> float:
    """Returns the fraction of the tissue that is stained, or 0 if there is next to no tissue.

    Pixels are sampled, since averaging would blend fine stain away.
    """
    size = min(image.width, SAMPLED_SIDE), min(image.height, SAMPLED_SIDE)
    is_tissue, is_stained = masks(image.resize(size, Image.Resampling.NEAREST))
    if is_tissue.mean() < LEAST_TISSUE:
        return 0.0
    return float(is_stained.sum() / is_tissue.sum())


def dye_amounts(pixels: np.ndarray, unmixing: np.ndarray = UNMIXING, glass: np.ndarray | None = None) -> np.ndarray:
    """Returns the amounts of haematoxylin and of DAB, in place of the pixels' three colours.

    `glass` is the optical density of the bare slide, which is taken off first.
    """
    density = DENSITY.take(pixels)
    if glass is not None:
        density = density - glass
    return density @ unmixing[:, :2]


def stain_weights(pictures: np.ndarray) -> np.ndarray:
    """Returns how much each of some pictures in the standard colours can tell of a stain's place.

    That is the detail in their DAB, since a solid brown tells as little as none does. It is never quite 0.
    """
    dab = dye_amounts(pictures[:, ::2, ::2])[..., 1]
    compressed_dab = np.sqrt(dab.clip(BACKGROUND_DAB))
    fine = ndimage.uniform_filter(compressed_dab, 2, axes=(1, 2))
    coarse = ndimage.uniform_filter(compressed_dab, 8, axes=(1, 2))
    return np.abs(fine - coarse).mean((1, 2)) + 1e-4


def shift(pixels: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the pixels as another laboratory might have stained them: each dye stronger or weaker, and off in hue."""
    gains = np.exp(rng.uniform(-strength, strength, (3, 1)))
    hue_factors = np.exp(rng.uniform(-strength, strength, (3, 3)) / 3)
    shifted_stains = STAINS * gains * hue_factors
    restaining = (UNMIXING @ shifted_stains).astype(np.float32)
    return as_pixels(DENSITY.take(pixels) @ restaining)


def as_pixels(density: np.ndarray) -> np.ndarray:
    """Converts optical densities back to bytes of red, green and blue."""
    return (np.exp(-density) * 256 - 0.5).clip(0, 255).astype(np.uint8)

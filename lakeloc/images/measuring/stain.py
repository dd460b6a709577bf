"""Tissue, and brown DAB against blue haematoxylin, by optical density (Ruifrok and Johnston 2001)."""

import numpy as np
from PIL import Image
from scipy import ndimage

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
FAINTEST_STAIN = 0.2
DARK = 0.8
BACKGROUND_DAB = 0.15

SAMPLED_SIDE = 700
LEAST_TISSUE = 0.005  # as a fraction of the image
LEAST_STAINED = 0.001  # as a fraction of the tissue
LEAST_CONTRAST = 2  # the standard deviation of the green bytes


def masks(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks of the tissue, and of the stained tissue. In a grey image, whatever is dark counts as stain."""
    pixels = np.asarray(image)
    red, green, blue = (DENSITY.take(pixels[..., channel]) for channel in range(3))

    has_contrast = pixels[..., 1].std() > LEAST_CONTRAST
    is_tissue = (red + green + blue > 3 * THINNEST_TISSUE) & has_contrast

    # A stained nucleus holds both dyes, and is dark rather than brown.
    is_dark = blue > np.maximum(DARK, 0.95 * red)
    has_dab_colour = ((blue > 1.15 * red) | is_dark) & (blue > 0.9 * green)
    is_grey_image = (red == blue).all()
    is_stained = is_tissue & (has_dab_colour | is_grey_image) & (blue > FAINTEST_STAIN)
    return is_tissue, is_stained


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

"""Tissue, and brown DAB against blue haematoxylin, by optical density (Ruifrok and Johnston 2001)."""

import numpy as np
from PIL import Image

HAEMATOXYLIN, DAB = np.array([0.650, 0.704, 0.286]), np.array([0.269, 0.568, 0.778])
STAINS = np.array([HAEMATOXYLIN, DAB, np.cross(HAEMATOXYLIN, DAB)], np.float32)
DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / 256)
THINNEST_TISSUE, FAINTEST_STAIN, DARK = 0.13, 0.2, 0.8
SAMPLED_SIDE = 700
LEAST_TISSUE, LEAST_STAINED, LEAST_CONTRAST = 0.005, 0.001, 2


def masks(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels are tissue, and which of those are stained. In a grey image, whatever is dark counts as stain."""
    pixels = np.asarray(image)
    red, green, blue = (DENSITY.take(pixels[..., channel]) for channel in range(3))
    tissue = (red + green + blue > 3 * THINNEST_TISSUE) & (pixels[..., 1].std() > LEAST_CONTRAST)
    # A stained nucleus holds both dyes, and is dark rather than brown.
    brown = ((blue > 1.15 * red) | (blue > np.maximum(DARK, 0.95 * red))) & (blue > 0.9 * green)
    return tissue, tissue & (brown | (red == blue).all()) & (blue > FAINTEST_STAIN)


def stained_fraction(image: Image.Image) -> float:
    """Of the tissue; 0 if there is next to none. Pixels are sampled, since averaging would blend fine stain away."""
    size = min(image.width, SAMPLED_SIDE), min(image.height, SAMPLED_SIDE)
    tissue, stained = masks(image.resize(size, Image.Resampling.NEAREST))
    return float(stained.sum() / tissue.sum()) if tissue.mean() >= LEAST_TISSUE else 0.0


def shift(pixels: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """As another laboratory might have stained it: each dye stronger or weaker, and a little off in hue."""
    amounts = np.exp(rng.uniform(-strength, strength, (3, 1)))
    dyes = STAINS * amounts * np.exp(rng.uniform(-strength, strength, (3, 3)) / 3)
    return as_pixels(DENSITY.take(pixels) @ (np.linalg.inv(STAINS) @ dyes).astype(np.float32))


def as_pixels(density: np.ndarray) -> np.ndarray:
    return (np.exp(-density) * 256 - 0.5).clip(0, 255).astype(np.uint8)

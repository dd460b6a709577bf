"""Images for which no location can be told, and why."""

import numpy as np
from PIL import Image
from scipy import ndimage

from lakeloc.images.store.normalising import glass
from lakeloc.images.store.stain import DENSITY, LEAST_TISSUE, THINNEST_TISSUE

NO_TISSUE, NO_STAIN, BLURRED, LOW_SCORE = "no tissue", "no stain", "blurred", "low score"
H_AND_E, FLUORESCENCE, NOT_A_SLIDE = "H&E", "fluorescence", "not a stained section"
SIDE_JUDGED = 350
BLACK, MOSTLY, PURE_SHARE = 50, 0.5, 0.7
PINKER, PINK_SHARE = 1.4, 0.35
ODD_SHARE, OFF_THE_PLANE = 0.1, 0.068
LEAST_SHARPNESS = 0.22


def by_colour(overview: Image.Image) -> str | None:
    pixels = np.asarray(overview.reduce(max(1, max(overview.size) // SIDE_JUDGED)))
    if (np.median(pixels, 2) < BLACK).mean() > MOSTLY:
        lit = pixels[pixels.max(2) > BLACK]
        return (
            FLUORESCENCE if len(lit) and (2 * lit.min(1).astype(int) < lit.max(1)).mean() > PURE_SHARE else NOT_A_SLIDE
        )
    density = DENSITY.take(pixels) - glass(pixels)
    if (is_tissue := density.mean(2) > THINNEST_TISSUE / 2).mean() < LEAST_TISSUE:
        return NO_TISSUE
    red, green, blue = density[is_tissue].T
    if (green > PINKER * np.maximum(red, blue) + 0.03).mean() > PINK_SHARE:  # eosin takes out green alone
        return H_AND_E
    # Whatever their hues, the mixtures of two dyes lie in one plane. A photograph's colours do not.
    if len(dense := density[density.mean(2) > THINNEST_TISSUE]):
        hues = dense / np.linalg.norm(dense, axis=1, keepdims=True)
        if np.linalg.eigvalsh(hues.T @ hues / len(hues))[0] > OFF_THE_PLANE**2:
            return NOT_A_SLIDE
    is_odd = (green < 0.33 * (red + blue) - 0.03) | (np.minimum(red, blue) < 0.15 * green - 0.1)  # no dye gives these
    return NOT_A_SLIDE if is_odd.mean() > ODD_SHARE else None


def sharpness(patch: np.ndarray) -> float:
    """The finest detail against that of a nucleus's size."""
    fine = ndimage.gaussian_filter(patch[..., 1].astype(np.float32), 0.8)  # without the noise of the sensor and of JPEG
    middle = ndimage.gaussian_filter(fine, 1.5)
    return float((fine - middle).std() / max(1e-6, (middle - ndimage.uniform_filter(middle, 15)).std()))

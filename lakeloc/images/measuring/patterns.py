"""Measurements of a stain's pattern: where the DAB lies about the nuclei, and what shapes it has.

They are ratios, so they depend little on how strong the stain is. Lengths are in microns.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cv2
import numpy as np

from lakeloc.images.measuring.nuclei import Dyes, Nuclei, blurred, find_nuclei, find_unstained_nuclei
from lakeloc.images.measuring.stain import BACKGROUND_DAB, dye_amounts

SCALES = (0.6, 1.2, 2.4, 4.8)
THICKNESSES = (1.5, 3, 5, 8)
RINGS = np.array([[0.2, 0.6], [1.2, 1.6], [2, 2.5]])
"""The circles on which a nucleus and two rings around it are read, in radii of the nucleus."""
DIRECTIONS = np.exp(2j * np.pi * np.arange(12) / 12)
TINY = 1e-3

Blurs = Callable[[float], np.ndarray]
"""A dye under a Gaussian of so many pixels."""


def _specific(dab: np.ndarray) -> np.ndarray:
    """Returns a picture's DAB above its background, as a share of its strongest."""
    background, strongest = np.percentile(dab[::2, ::2], [10, 99.5]).tolist()
    background = min(background, BACKGROUND_DAB)
    return ((dab - background) / max(strongest - background, BACKGROUND_DAB)).clip(0, 1.2)


def _about_nuclei(nuclei: Nuclei, dab: np.ndarray, haematoxylin: np.ndarray) -> np.ndarray:
    """Returns the DAB in the nuclei and in two rings around them, as means over the stained cells."""
    offsets = nuclei.radius[:, None, None, None] * RINGS[..., None] * DIRECTIONS
    places = (nuclei.x + 1j * nuclei.y)[:, None, None, None] + offsets
    rows = places.imag.astype(int).clip(0, dab.shape[0] - 1)
    columns = places.real.astype(int).clip(0, dab.shape[1] - 1)

    samples = dab[rows, columns]  # nuclei × rings × circles × directions
    nucleus, inner, outer = samples.mean((2, 3)).T
    total = nucleus + inner + outer + TINY
    around = samples[:, 1:].reshape(len(samples), 4, len(DIRECTIONS))
    of_cells = [
        nucleus / total,
        inner / total,
        nucleus,
        nucleus > 1.5 * inner,
        inner > 1.5 * nucleus,
        around.std(1).mean(1) / total,
        around.max(1).std(1) / total,
        samples[:, 0].std((1, 2)) / total,
        haematoxylin[rows[:, 0], columns[:, 0]].mean((1, 2)),
    ]
    weights = total**2
    return np.array(of_cells) @ weights / (weights.sum() + TINY)


def _shapes(dab: Blurs, sigma: float) -> list[float]:
    """Returns how much of the DAB forms ridges, blobs, holes, gaps and edges of one size, by its curvatures."""
    smooth = dab(sigma)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *order, scale=sigma**2 / 4) for order in ((2, 0), (0, 2), (1, 1)))
    spread = cv2.magnitude((xx - yy) / 2, xy)
    lower = (xx + yy) / 2 - spread
    upper = (xx + yy) / 2 + spread
    edges = cv2.magnitude(*(cv2.Sobel(smooth, -1, *order, scale=sigma / 8) for order in ((1, 0), (0, 1))))

    shapes = -lower - abs(upper), -upper, lower, upper - abs(lower), edges
    weights = blurred(smooth, sigma) + TINY
    weights /= weights.sum()
    return [np.log(np.vdot(np.maximum(shape, 0) ** 2, weights) + TINY**2) / 2 for shape in shapes]


def _thickness(dab: np.ndarray, mpp: float) -> list[float]:
    """Returns the share of the DAB that is thicker than each of some discs, and that of the gaps which they close."""
    total = dab.sum() + TINY
    shares = []
    for thickness in THICKNESSES:
        side = 2 * max(1, round(thickness / mpp / 2)) + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
        shares.append(cv2.morphologyEx(dab, cv2.MORPH_OPEN, disc).sum() / total)
        shares.append(total / (cv2.morphologyEx(dab, cv2.MORPH_CLOSE, disc).sum() + TINY))
    return shares


def _beside_counterstain(dab: Blurs, haematoxylin: Blurs, sigma: float) -> list[float]:
    """Returns how the two dyes' details of one size go together, and how skewed the DAB's are."""
    brown, blue = (dye(sigma / 2) - dye(2 * sigma) for dye in (dab, haematoxylin))
    weights = dab(sigma) + TINY
    weights /= weights.sum()
    brown_spread, blue_spread = (np.vdot(dye * dye, weights) ** 0.5 + TINY for dye in (brown, blue))
    correlation = np.vdot(brown * blue, weights) / brown_spread / blue_spread
    skew = np.vdot(brown * brown * brown, weights) / brown_spread**3
    return [correlation, skew]


def _measure(pixels: np.ndarray, mpp: float) -> np.ndarray:
    haematoxylin, amount = (blurred(dye, 0.35 / mpp).clip(0) for dye in cv2.split(dye_amounts(pixels)))
    dab = _specific(amount)
    bare_counterstain = (haematoxylin - amount / 2).clip(0)  # strong DAB passes for some of it
    brown, blue = (cache(partial(blurred, dye)) for dye in (dab, haematoxylin))  # the scales share their Gaussians
    measurements: list[Any] = [
        _about_nuclei(find_nuclei(Dyes(haematoxylin, dab), mpp), dab, bare_counterstain),
        _about_nuclei(find_unstained_nuclei(Dyes(haematoxylin, amount), mpp), dab, bare_counterstain),
        *(_shapes(brown, scale / mpp) for scale in SCALES),
        *(_beside_counterstain(brown, blue, scale / mpp) for scale in SCALES),
        _thickness(dab, mpp),
        np.histogram(dab, [0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 2], weights=dab)[0] / (dab.sum() + TINY),
    ]
    return np.concatenate(measurements)


def measure_patterns(pictures: np.ndarray, mpp: float) -> np.ndarray:
    """Returns pictures × measurements, for pictures in the standard colours with so many microns a pixel."""
    return np.array([_measure(pixels, mpp) for pixels in pictures], np.float32)

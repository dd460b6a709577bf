"""The scale of a picture, from the size of its nuclei; and whether it is sharp enough to show them."""

from collections.abc import Iterator

import cv2
import numpy as np

from lakeloc.images.measuring.nuclei import Dyes, blurred, local_maximum, places_of, roundness

STEPS_IN_AN_OCTAVE = 3
FINEST_STEP = -3
"""The Gaussians that are tried have a sigma of 2 ** (step / 3) pixels, from this step up."""
OCTAVES = 4
STEPS = np.arange(FINEST_STEP, STEPS_IN_AN_OCTAVE * (OCTAVES + 1))
FAINTEST_SPOT = 0.02
FEWEST_SPOTS = 20
WEIGHT_OF_BROWN_SPOTS = 0.3  # they are nuclei only for some proteins
SMOOTHING_STEPS = 1.5
MICRONS_OF_THE_USUAL_SPOT = 1.63
"""The sigma of the commonest spot, as a median over sections of a known scale."""
BLUR_OF_A_PIXEL = 0.5
MICRONS_OF_DETAIL = 0.75


def _spots_in_octave(picture: np.ndarray, first_step: int) -> Iterator[np.ndarray]:
    """Yields for each step up to a sigma of 2 the clarity of the spots that answer most to it."""
    sigmas = 2 ** (np.arange(first_step - 1, STEPS_IN_AN_OCTAVE + 3) / STEPS_IN_AN_OCTAVE)
    gaussians = [blurred(picture, sigma) for sigma in sigmas.tolist()]
    differences = [narrow - wide for narrow, wide in zip(gaussians, gaussians[2:], strict=False)]
    for finer, spots, coarser in zip(differences, differences[1:], differences[2:], strict=False):
        highest = local_maximum(np.maximum(np.maximum(finer, coarser), spots))
        rows, columns = places_of((spots == highest) & (spots > FAINTEST_SPOT))
        yield spots[rows, columns] * roundness(spots, rows, columns)


def _spots_by_step(picture: np.ndarray) -> list[np.ndarray]:
    """Returns for each of `STEPS` the clarity of the picture's spots of that size."""
    spots = list(_spots_in_octave(picture, FINEST_STEP))
    for _ in range(OCTAVES):
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        spots += _spots_in_octave(picture, 0)
    return spots


def mpp_from_nuclei(dyes: Dyes) -> float | None:
    """Returns the microns a pixel at which a picture's clearest spots are nuclei, or None if it has too few spots."""
    blue = _spots_by_step(dyes.blueness())
    dark = _spots_by_step(dyes.darkness())
    if sum(map(len, dark)) < FEWEST_SPOTS:
        return None

    # Weighed by their area, glands would win; weighed alike, grains would.
    of_blue = np.array([(clarity**3).sum() for clarity in blue])
    of_dark = np.array([(clarity**3).sum() for clarity in dark])
    evidence = (of_blue + WEIGHT_OF_BROWN_SPOTS * of_dark) * 2 ** (1.5 * STEPS / STEPS_IN_AN_OCTAVE)
    candidates = np.arange(STEPS[0] + 1, STEPS[-1], 0.1)
    smoothed = evidence @ np.exp(-((STEPS[:, None] - candidates) ** 2) / (2 * SMOOTHING_STEPS**2))
    sigma = 2 ** (candidates[smoothed.argmax()] / STEPS_IN_AN_OCTAVE)
    return float(MICRONS_OF_THE_USUAL_SPOT / np.sqrt(sigma**2 - BLUR_OF_A_PIXEL**2))


def sharpness(pixels: np.ndarray, mpp: float) -> float:
    """Returns the contrast of a picture's detail of a membrane's width, against that of detail of a nucleus's size."""
    zoom = min(1, mpp / MICRONS_OF_DETAIL)
    green = cv2.resize(pixels[..., 1].astype(np.float32), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    fine, middle, coarse, wide = (blurred(green, sigma) for sigma in (0.7, 1.4, 2.8, 5.6))
    return float((fine - middle).std() / max(1e-6, (coarse - wide).std()))

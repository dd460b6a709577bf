"""The scale of a stored image, and its nuclei."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from lakeloc.images.measuring import nuclei
from lakeloc.images.measuring.normalising import glass_density
from lakeloc.images.measuring.nuclei import FULL_DAB, MICRONS_OF_A_SIGMA, POSITIVE_DAB, WORKING_SIGMA, Dyes
from lakeloc.images.measuring.stain import DENSITY
from lakeloc.images.store.tiles import TiledImage

SIDE_FOR_THE_SCALE = 512


class Nuclei(NamedTuple):
    """The nuclei of an image, in its own pixels."""

    x: np.ndarray
    y: np.ndarray
    radius: np.ndarray
    is_positive: np.ndarray


@lru_cache(maxsize=1)  # counting and locating ask for it one after the other
def estimated_mpp(image: TiledImage) -> float | None:
    """Returns the microns a pixel at which an image's nuclei have their usual size, if it shows enough of them."""
    overview = np.asarray(image.overview)
    side = min(SIDE_FOR_THE_SCALE, image.width, image.height)
    shrink = image.width / overview.shape[1]
    tissue = ndimage.uniform_filter(DENSITY.take(overview[..., 0]).clip(max=FULL_DAB), max(1, round(side / shrink)))
    centre = shrink * np.array(np.unravel_index(tissue.argmax(), tissue.shape)[::-1])
    x, y = np.clip(centre - side / 2, 0, [image.width - side, image.height - side]).astype(int).tolist()

    sigma = nuclei.usual_sigma(Dyes.of(np.asarray(image.patch(x, y, side)), glass_density(overview)).darkness())
    return MICRONS_OF_A_SIGMA / sigma if sigma else None


def find_nuclei(image: TiledImage) -> Nuclei:
    """Finds an image's nuclei, and marks those that hold DAB."""
    mpp = image.mpp or estimated_mpp(image)
    if not mpp:
        return Nuclei(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, bool))
    shrink = max(1, MICRONS_OF_A_SIGMA / mpp / WORKING_SIGMA)
    dyes = Dyes.of(np.asarray(image.shrunk(shrink)), glass_density(np.asarray(image.overview)))
    x, y, radius = nuclei.find_nuclei(dyes, mpp * shrink)
    is_positive = ndimage.uniform_filter(dyes.dab, 3)[y.astype(int), x.astype(int)] > POSITIVE_DAB
    return Nuclei(x * shrink, y * shrink, radius * shrink, is_positive)

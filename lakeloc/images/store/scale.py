"""What a stored image's densest tissue tells of its scale and its focus."""

from functools import lru_cache

import cv2
import numpy as np

from lakeloc.images.measuring.nuclei import FULL_DAB, Dyes
from lakeloc.images.measuring.scale import mpp_from_nuclei
from lakeloc.images.measuring.stain import DENSITY
from lakeloc.images.store.tiles import TiledImage

SIDE_OF_THE_DETAIL = 512


@lru_cache(maxsize=1)  # refusing, measuring and locating ask for it one after the other
def densest_detail(image: TiledImage) -> np.ndarray:
    """Returns the pixels of the square with the most tissue, at full resolution."""
    red = np.asarray(image.overview)[::4, ::4, 0]
    side = min(SIDE_OF_THE_DETAIL, image.width, image.height)
    shrink = image.width / red.shape[1]
    window = max(1, round(side / shrink))
    tissue = cv2.blur(DENSITY.take(red).clip(max=FULL_DAB), (window, window))
    centre = shrink * np.array(np.unravel_index(tissue.argmax(), tissue.shape)[::-1])
    x, y = np.clip(centre - side / 2, 0, [image.width - side, image.height - side]).astype(int).tolist()
    return np.asarray(image.patch(x, y, side))


@lru_cache(maxsize=1)
def estimated_mpp(image: TiledImage) -> float | None:
    """Returns the microns a pixel at which an image's nuclei have their usual size, if it shows enough of them."""
    return mpp_from_nuclei(Dyes.of(densest_detail(image), image.glass))


def mpp_of(image: TiledImage) -> float | None:
    """Returns an image's microns a pixel as they were given, or else as they are estimated."""
    return image.mpp or estimated_mpp(image)

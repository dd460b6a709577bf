"""Images for which no location can be told, and why."""

import numpy as np
from PIL import Image
from scipy import ndimage

from lakeloc.images.measuring.scale import sharpness
from lakeloc.images.measuring.stain import (
    CLEARLY_ONE_DYE,
    DAB,
    DARK,
    DENSITY,
    FAINTEST_STAIN,
    HAEMATOXYLIN,
    LEAST_STAINED,
    LEAST_TISSUE,
    THINNEST_TISSUE,
    UNMIXING_WITHOUT_GREEN,
    dye_amounts,
    glass_density,
)
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.scale import densest_detail, mpp_of
from lakeloc.images.store.tiles import TiledImage

# The values of the column `unknown_reason`.
NO_TISSUE = "no tissue"
NO_STAIN = "no stain"
BLURRED = "blurred"
NO_FIT = "fits no location"
LOW_SCORE = "low score"
H_AND_E = "H&E"
FLUORESCENCE = "fluorescence"
NOT_A_SLIDE = "not a stained section"
SWAPPED = "red and blue swapped"
RED_CHROMOGEN = "red chromogen"
LOW_MAGNIFICATION = "low magnification"

AEC = np.array([0.274, 0.679, 0.680])  # as in Ruifrok and Johnston's table
AEC_SHARE = 0.4  # real DAB unmixes to less than 0.1 of it

THIRDS = np.full(3, 1 / 3, np.float32)  # a product with it is a mean over colours, and much faster
SIDE_JUDGED = 350
BLACK = 50  # the value of a byte
SATURATED = 25
EOSIN_GREEN_RATIO = 1.4  # of the optical density in green to that in red or blue
OFF_THE_PLANE = 0.068
LEAST_SHARPNESS = 0.19
LEAST_GRAIN = 0.065
DARKEST_COUNTERSTAIN = 1.2  # an optical density, which only DAB exceeds
PURE_STAIN = 1.5  # the ratio of the optical densities in blue and in red
COARSEST_MPP = 2.2  # a nucleus is then three pixels wide
FINEST_ESTIMATE = 0.4  # blur makes nuclei look larger, and so passes for a higher magnification

# Where a dye's density in green lies, from 0 at its weaker colour to 1 at its stronger. Real DAB has 0.3 to 0.9.
PURPLE_BROWN = 0.9
HUES_APART = 0.35

# The fractions of pixels above which an image counts as being of that kind.
BLACK_FRACTION = 0.5
PURE_FRACTION = 0.7
PINK_FRACTION = 0.35
ODD_FRACTION = 0.1
FRACTION_OF_A_DYE = 0.02
LARGEST_SPOT = 0.01
IN_LARGE_AREAS = 0.1


def reason_from_colours(overview: Image.Image) -> str | None:
    """Returns why an image's colours rule out a bright-field section stained with DAB, or None if they do not."""
    pixels = np.asarray(overview.reduce(max(1, max(overview.size) // SIDE_JUDGED)))
    is_black = (pixels < BLACK) @ THIRDS > 0.5
    if is_black.mean() > BLACK_FRACTION:
        return FLUORESCENCE if _has_pure_colours(pixels) else NOT_A_SLIDE

    glass = glass_density(pixels)
    density = DENSITY.take(pixels) - glass
    is_tissue = density @ THIRDS > THINNEST_TISSUE / 2
    if is_tissue.mean() < LEAST_TISSUE:
        return NO_TISSUE
    if _has_eosin(density[is_tissue]):
        return H_AND_E

    # Strong DAB leaves the camera no blue light, and its hue then means nothing.
    is_saturated = (pixels[..., 2] < SATURATED) & (_is_brown(density) | (is_black))
    tissue = density[is_tissue & ~is_saturated]
    if not len(tissue):
        return NOT_A_SLIDE
    thick_tissue = tissue[tissue @ THIRDS > THINNEST_TISSUE]
    if _needs_three_dyes(thick_tissue) or _has_colours_of_no_dye(tissue):
        return NOT_A_SLIDE
    if _has_swapped_hues(thick_tissue) or _has_only_brown_nuclei(density, is_tissue):
        return SWAPPED
    if _has_red_chromogen(tissue):
        return RED_CHROMOGEN
    dab = dye_amounts(pixels, UNMIXING_WITHOUT_GREEN, glass)[..., 1]  # without the grain of the nuclei under it
    return BLURRED if _is_stain_smooth(density, dab, is_tissue & ~is_saturated) else None


def reason_from_detail(image: TiledImage, settings: ImageSettings) -> str | None:
    """Returns why an image does not show the parts of its cells, or None if it does."""
    mpp = mpp_of(image) or 0
    if sharpness(densest_detail(image), image.mpp or max(mpp, FINEST_ESTIMATE)) < LEAST_SHARPNESS:
        return BLURRED
    if not settings.mpp or not (image.mpp or settings.estimate_scale):
        return None
    return LOW_MAGNIFICATION if mpp > max(COARSEST_MPP, 2 * settings.mpp) else None  # a model may know such a scale


def _has_red_chromogen(density: np.ndarray) -> bool:
    """Whether much of the stain is AEC, once it is unmixed into AEC, DAB and the image's own counterstain."""
    red, _, blue = density.T
    stain = density[blue > PURE_STAIN * red.clip(FAINTEST_STAIN)]
    if len(stain) <= LEAST_STAINED * len(density):
        return False
    bluish = density[red > CLEARLY_ONE_DYE * blue.clip(THINNEST_TISSUE)]
    has_counterstain = len(bluish) > FRACTION_OF_A_DYE * len(density)
    counterstain = np.median(bluish / bluish[:, :1], 0) if has_counterstain else HAEMATOXYLIN
    _, dab, aec = (stain @ np.linalg.pinv([counterstain, DAB, AEC])).T
    return np.median(aec / (dab + aec)) > AEC_SHARE


def _is_brown(density: np.ndarray) -> np.ndarray:
    """Marks the pixels that take out most of the blue light and least of the red, as DAB does."""
    red, green, blue = np.moveaxis(density, -1, 0)
    return (red < green) & (green < blue)


def _has_swapped_hues(density: np.ndarray) -> bool:
    """Whether the brown is as purple as haematoxylin usually is, and the blue as pure as DAB's mirror image."""
    red, green, blue = density.T
    place_of_green = []
    for most, least in ((blue, red), (red, blue)):
        is_of_dye = most > CLEARLY_ONE_DYE * np.maximum(least, 0.02)
        if is_of_dye.sum() <= FRACTION_OF_A_DYE * len(density):
            return False
        place_of_green.append(np.median((green - least)[is_of_dye] / (most - least)[is_of_dye]))
    in_brown, in_blue = place_of_green
    return in_blue < PURPLE_BROWN < in_brown and in_brown > in_blue + HUES_APART


def _has_only_brown_nuclei(density: np.ndarray, is_tissue: np.ndarray) -> bool:
    """Whether nothing is blue, and what is dark lies in separate small spots.

    An unstained section looks like that with red and blue swapped. A stain so strong that it hides the counterstain
    covers whole areas.
    """
    red, _, blue = density[is_tissue].T
    if np.mean(red > blue) > FRACTION_OF_A_DYE or np.array_equal(red, blue):
        return False
    darkness = density.mean(2)
    darkest = np.percentile(darkness[is_tissue], 99)
    if darkest > DARKEST_COUNTERSTAIN:
        return False
    is_dark = darkness > darkest / 2
    sizes = np.bincount(ndimage.label(is_dark)[0].ravel())[1:]
    return sizes[sizes > LARGEST_SPOT * is_tissue.sum()].sum() < IN_LARGE_AREAS * is_dark.sum()


def _is_stain_smooth(density: np.ndarray, dab: np.ndarray, is_tissue: np.ndarray) -> bool:
    """Whether the dark brown has no grain at all, as dirt above the section has."""
    red, _, blue = np.moveaxis(density, -1, 0)
    is_stained = is_tissue & (blue > CLEARLY_ONE_DYE * red) & (blue > DARK)  # shaded glass is smooth too
    if is_stained.mean() < LEAST_TISSUE:
        return False
    grain = np.abs(dab - ndimage.uniform_filter(dab, 15))
    return np.median(grain[is_stained] / dab[is_stained]) < LEAST_GRAIN


def _has_pure_colours(pixels: np.ndarray) -> bool:
    """Returns whether the lit pixels of a dark image are mostly of saturated colours, as fluorescence is."""
    lit = pixels[pixels.max(2) > BLACK]
    if not len(lit):
        return False
    is_pure = 2 * lit.min(1).astype(int) < lit.max(1)
    return is_pure.mean() > PURE_FRACTION


def _has_eosin(density: np.ndarray) -> bool:
    """Returns whether many of the pixels are pink from eosin, which takes out green alone."""
    red, green, blue = density.T
    is_pink = green > EOSIN_GREEN_RATIO * np.maximum(red, blue) + 0.03
    return is_pink.mean() > PINK_FRACTION


def _needs_three_dyes(density: np.ndarray) -> bool:
    """Returns whether the pixels' hues stray from one plane, as those of a photograph do.

    Whatever their hues, the mixtures of two dyes lie in one plane.
    """
    if not len(density):
        return False
    hues = density / np.linalg.norm(density, axis=1, keepdims=True)
    smallest_eigenvalue = np.linalg.eigvalsh(hues.T @ hues / len(hues))[0]
    return smallest_eigenvalue > OFF_THE_PLANE**2


def _has_colours_of_no_dye(density: np.ndarray) -> bool:
    """Returns whether many of the pixels have colours that no dye gives."""
    red, green, blue = density.T
    absorbs_too_little_green = green < 0.33 * (red + blue) - 0.03
    absorbs_too_little_red_or_blue = np.minimum(red, blue) < 0.15 * green - 0.1
    is_odd = (absorbs_too_little_green | absorbs_too_little_red_or_blue) & ~_is_brown(density)
    return is_odd.mean() > ODD_FRACTION

"""Nuclei as round spots of either dye, found by differences of Gaussians (Lindeberg 1998)."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from lakeloc.images.measuring.stain import UNMIXING_WITHOUT_GREEN, optical_density

MICRONS_OF_A_SIGMA = 1.9
"""The Gaussian to which the usual nucleus answers most."""
SURROUNDINGS = 1.6  # times a spot's sigma
LEAST_CONTRAST = 0.04
SIZES_OF_NUCLEI = (1, 1.5)
RADIUS = 1.7  # times a spot's sigma
LEAST_SEPARATION = 0.75  # times the sum of two spots' radii
WIDEST_NUCLEUS = 11  # microns
WEIGHT_OF_HOLES = 0.5
LEAST_ROUNDNESS = 0.6
SAMPLED_SIDE = 256

# Optical densities.
FAINTEST_COUNTERSTAIN = 0.1
USUAL_COUNTERSTAIN = 0.25
FULL_DAB = 0.6
FAINT_DAB = 0.15
HIDING_DAB = 0.2


class Dyes(NamedTuple):
    """The amount of each dye in each pixel."""

    haematoxylin: np.ndarray
    dab: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, glass: np.ndarray) -> "Dyes":
        """Unmixes the dyes of an image in its own colours."""
        return cls.unmixed(optical_density(pixels, glass, 0), optical_density(pixels, glass, 2))

    @classmethod
    def unmixed(cls, red: np.ndarray, blue: np.ndarray) -> "Dyes":
        """Returns the dyes that give these optical densities."""
        weights = UNMIXING_WITHOUT_GREEN[::2].T.tolist()
        return cls(*(cv2.addWeighted(red, of_red, blue, of_blue, 0).clip(0) for of_red, of_blue in weights))

    def darkness(self) -> np.ndarray:
        """Returns a picture from 0 to 1 in which a pale blue nucleus stands out as much as a dark brown one."""
        unstained = _sample(self.haematoxylin)[_sample(self.dab) < FAINT_DAB]
        full_counterstain = max(FAINTEST_COUNTERSTAIN, np.percentile(unstained, 99) if len(unstained) else 0)
        return np.tanh(np.maximum(self.haematoxylin / np.float32(full_counterstain), self.dab / FULL_DAB))

    def blueness(self) -> np.ndarray:
        """Returns a picture from 0 to 1 of the counterstain, without the part of dark DAB that passes for it."""
        clear = self.haematoxylin / (1 + np.square(self.dab / HIDING_DAB))
        return np.tanh(clear / np.float32(max(USUAL_COUNTERSTAIN, np.percentile(_sample(clear), 99))))


class Nuclei(NamedTuple):
    """The nuclei of a picture, in its own pixels."""

    x: np.ndarray
    y: np.ndarray
    radius: np.ndarray


def _sample(picture: np.ndarray) -> np.ndarray:
    step = max(2, len(picture) // SAMPLED_SIDE)
    return picture[::step, ::step]


def blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    """Returns a picture under a Gaussian of so many pixels."""
    side = 2 * round(3 * sigma) + 1
    return cv2.GaussianBlur(picture, (side, side), sigma, borderType=cv2.BORDER_REFLECT)


def square(microns: float, mpp: float) -> np.ndarray:
    """Returns a kernel of about this width, with an odd number of pixels."""
    side = 2 * max(1, round(microns / mpp / 2 - 0.5)) + 1
    return np.ones((side, side), np.uint8)


def local_maximum(picture: np.ndarray) -> np.ndarray:
    """Returns the largest value in and around each pixel."""
    return cv2.dilate(picture, np.ones((3, 3), np.uint8))


def places_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows and columns of a mask's pixels, several times as fast as `np.nonzero`."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def roundness(spots: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns for some peaks of a picture a number from 0 for a ridge to 1 for a round spot, from their curvatures."""
    width = spots.shape[1]
    neighbours = width * np.arange(-1, 2)[:, None, None] + np.arange(-1, 2)[:, None]
    around = spots.take(rows * width + columns + neighbours, mode="clip")  # 3 × 3 × peaks
    xx = around[1, 0] + around[1, 2] - 2 * around[1, 1]
    yy = around[0, 1] + around[2, 1] - 2 * around[1, 1]
    xy = (around[0, 0] + around[2, 2] - around[0, 2] - around[2, 0]) / 4
    return (4 * (xx * yy - xy**2) / ((xx + yy) ** 2 + 1e-12)).clip(0)


def find_nuclei(dyes: Dyes, mpp: float) -> Nuclei:
    """Finds the nuclei of a picture that has so many microns a pixel, whether they are blue or brown."""
    return _find_spots(dyes.darkness(), mpp, 0)


def find_unstained_nuclei(dyes: Dyes, mpp: float) -> Nuclei:
    """Finds nuclei as blue spots and as holes in the DAB. Where that lies around them, its own spots are none."""
    holes = cv2.morphologyEx(dyes.dab, cv2.MORPH_BLACKHAT, square(WIDEST_NUCLEUS, mpp))
    return _find_spots(dyes.blueness() + WEIGHT_OF_HOLES * np.tanh(holes / FULL_DAB), mpp, LEAST_ROUNDNESS)


def _find_spots(picture: np.ndarray, mpp: float, least_roundness: float) -> Nuclei:
    """Returns the spots of a nucleus's size that stand out from their surroundings."""
    found = [_peaks(picture, size * MICRONS_OF_A_SIGMA / mpp, least_roundness) for size in SIZES_OF_NUCLEI]
    rows, columns, radii, contrasts = map(np.concatenate, zip(*found, strict=True))
    kept = _suppress_overlap(np.column_stack([rows, columns]), radii, contrasts)
    return Nuclei(columns[kept] + 0.5, rows[kept] + 0.5, radii[kept])


def _peaks(picture: np.ndarray, sigma: float, least_roundness: float) -> tuple[np.ndarray, ...]:
    """Returns the row, the column, the radius and the contrast of each spot of about one size."""
    centre = blurred(picture, sigma)
    spots = centre - blurred(centre, sigma * (SURROUNDINGS**2 - 1) ** 0.5)
    rows, columns = places_of((spots == local_maximum(spots)) & (spots > LEAST_CONTRAST))
    is_round = roundness(spots, rows, columns) >= least_roundness
    rows = rows[is_round]
    columns = columns[is_round]
    return rows, columns, np.full(len(rows), RADIUS * sigma), spots[rows, columns]


def _suppress_overlap(centres: np.ndarray, radii: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Returns the spots that remain when each one, from the clearest down, has removed those that it overlaps."""
    order = np.argsort(-contrasts, kind="stable")
    centres = centres[order]
    radii = radii[order]
    pairs = KDTree(centres, balanced_tree=False).query_pairs(
        2 * LEAST_SEPARATION * radii.max(initial=0), output_type="ndarray"
    )
    distances = np.linalg.norm(centres[pairs[:, 0]] - centres[pairs[:, 1]], axis=1)
    overlapping = pairs[distances < LEAST_SEPARATION * radii[pairs].sum(1)]

    is_kept = np.ones(len(order), bool)
    for clearer, fainter in overlapping[np.argsort(overlapping[:, 0], kind="stable")].tolist():
        if is_kept[clearer]:
            is_kept[fainter] = False
    return order[is_kept]

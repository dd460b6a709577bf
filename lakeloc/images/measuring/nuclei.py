"""Nuclei as round spots of either dye, found by differences of Gaussians (Lindeberg 1998). They also tell the scale."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.spatial import KDTree

from lakeloc.images.measuring.stain import UNMIXING_WITHOUT_GREEN, dye_amounts

MICRONS_OF_A_SIGMA = 1.9
"""The Gaussian to which the usual nucleus answers most. In images of a known scale it is 1.2 to 3."""
WORKING_SIGMA = 1.5
"""A picture is shrunk until its usual nucleus answers most to a Gaussian of this many pixels."""
SIGMA_STEP = 2 ** (1 / 3)
SIGMAS_TRIED = 1.5 * SIGMA_STEP ** np.arange(12)
SURROUNDINGS = 1.6  # times a spot's sigma
LEAST_CONTRAST = 0.04
FEWEST_NUCLEI = 20
SIZES_OF_NUCLEI = (1, 1.5)
RADIUS = 1.7  # times a spot's sigma
LEAST_SEPARATION = 0.75  # times the sum of two spots' radii

# Optical densities.
FAINTEST_COUNTERSTAIN = 0.1
FULL_DAB = 0.6
POSITIVE_DAB = 0.15


class Dyes(NamedTuple):
    """The amount of each dye in each pixel."""

    haematoxylin: np.ndarray
    dab: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, glass: np.ndarray) -> "Dyes":
        """Unmixes the dyes of an image in its own colours."""
        amounts = dye_amounts(pixels, UNMIXING_WITHOUT_GREEN, glass).clip(0)
        return cls(amounts[..., 0], amounts[..., 1])

    def darkness(self) -> np.ndarray:
        """Returns a picture from 0 to 1 in which a pale blue nucleus stands out as much as a dark brown one."""
        unstained = self.haematoxylin[::2, ::2][self.dab[::2, ::2] < POSITIVE_DAB]
        full_counterstain = max(FAINTEST_COUNTERSTAIN, np.percentile(unstained, 99) if len(unstained) else 0)
        return np.tanh(np.maximum(self.haematoxylin / np.float32(full_counterstain), self.dab / FULL_DAB))


class Nuclei(NamedTuple):
    """The nuclei of a picture, in its own pixels."""

    x: np.ndarray
    y: np.ndarray
    radius: np.ndarray


def _difference_of_gaussians(darkness: np.ndarray, sigma: float) -> np.ndarray:
    """Returns how much darker each place is than its surroundings."""
    centre = ndimage.gaussian_filter(darkness, sigma, truncate=3)
    return centre - ndimage.gaussian_filter(centre, sigma * (SURROUNDINGS**2 - 1) ** 0.5, truncate=3)


def usual_sigma(darkness: np.ndarray) -> float | None:
    """Returns the size of the spots that cover most of a picture, or None if it has too few."""
    spectrum = fft.dctn(darkness)  # for wide Gaussians, that is the faster way
    rows, columns = (np.linspace(0, np.pi, side, endpoint=False, dtype=np.float32) for side in darkness.shape)

    def gaussian(sigma: float) -> np.ndarray:
        return np.outer(np.exp(-((sigma * rows) ** 2) / 2), np.exp(-((sigma * columns) ** 2) / 2))

    filters = (gaussian(sigma) - gaussian(SURROUNDINGS * sigma) for sigma in SIGMAS_TRIED.tolist())
    spots = np.array([fft.idctn(spectrum * each) for each in filters])
    is_peak = (spots == ndimage.maximum_filter(spots, 3)) & (spots > 2 * LEAST_CONTRAST)
    is_peak[[0, -1]] = False
    steps = np.nonzero(is_peak)[0]
    if len(steps) < FEWEST_NUCLEI:
        return None
    sigmas = SIGMAS_TRIED[steps]
    weights = spots[is_peak] ** 2 * sigmas
    return float(np.exp(np.average(np.log(sigmas), weights=weights)))


def find_nuclei(dyes: Dyes, mpp: float) -> Nuclei:
    """Finds the nuclei of a picture that has so many microns a pixel."""
    darkness = dyes.darkness()
    found = [_peaks(darkness, size * MICRONS_OF_A_SIGMA / mpp) for size in SIZES_OF_NUCLEI]
    rows, columns, radii, contrasts = map(np.concatenate, zip(*found, strict=True))
    kept = _suppress_overlap(np.column_stack([rows, columns]), radii, contrasts)
    return Nuclei(columns[kept] + 0.5, rows[kept] + 0.5, radii[kept])


def _peaks(darkness: np.ndarray, sigma: float) -> tuple[np.ndarray, ...]:
    """Returns the row, the column, the radius and the contrast of each spot of about one size."""
    spots = _difference_of_gaussians(darkness, sigma)
    rows, columns = np.nonzero((spots == ndimage.maximum_filter(spots, 3)) & (spots > LEAST_CONTRAST))
    return rows, columns, np.full(len(rows), RADIUS * sigma), spots[rows, columns]


def _suppress_overlap(centres: np.ndarray, radii: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Returns the spots that remain when each one, from the clearest down, has removed those that it overlaps."""
    order = np.argsort(-contrasts, kind="stable")
    centres = centres[order]
    radii = radii[order]
    pairs = KDTree(centres).query_pairs(2 * LEAST_SEPARATION * radii.max(initial=0), output_type="ndarray")
    distances = np.linalg.norm(centres[pairs[:, 0]] - centres[pairs[:, 1]], axis=1)
    overlapping = pairs[distances < LEAST_SEPARATION * radii[pairs].sum(1)]

    is_kept = np.ones(len(order), bool)
    for clearer, fainter in overlapping[np.argsort(overlapping[:, 0], kind="stable")].tolist():
        if is_kept[clearer]:
            is_kept[fainter] = False
    return order[is_kept]

"""The DAB in each cell's nucleus, cytoplasm and membrane, read along rays from the middle of its nucleus."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from lakeloc.images.measuring.nuclei import Dyes, Nuclei
from lakeloc.images.measuring.stain import DAB, HAEMATOXYLIN, carbon_mask, optical_density

NUCLEUS = "nucleus"
COMPARTMENTS = (NUCLEUS, "cytoplasm", "membrane")
WORKING_MPP = 1.25
"""Cells are measured in a picture of so many microns a pixel, unless the image is coarser."""
ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False, dtype=np.float32)
STEPS_ON_A_RAY = 6
IN_THE_NUCLEUS = 1  # microns from its middle
NEIGHBOURS = 4
REACH = 0.7  # times the distance to the neighbours, so that a ray crosses the membrane between them
SMEARING = 2  # a pixel spreads a membrane over about twice its width

# Microns outside the nucleus.
START_OF_A_RAY = 0.6
END_OF_A_RAY = np.array([2.5, 8])

DIFFUSE_DAB = 0.3  # an optical density. A darker cytoplasm is a strong membrane's stain that has run into it
BLUEST_MIXTURE = 0.7  # the ratio of the densities in blue and in red under which a pixel has only haematoxylin

Finder = Callable[[Dyes, float], Nuclei]


class Cells(NamedTuple):
    """The cells of an image, in its own pixels."""

    x: np.ndarray
    y: np.ndarray
    radius: np.ndarray
    """Of the nucleus."""
    dab: np.ndarray
    """Optical densities, as cells × `COMPARTMENTS`."""

    def grades(self, compartments: Collection[str], limits: Sequence[float]) -> np.ndarray:
        """Returns each cell's intensity: how many of the limits its DAB exceeds, in the most stained compartment."""
        columns = [COMPARTMENTS.index(name) for name in compartments]
        return np.searchsorted(limits, self.dab[:, columns].max(1))


def _dab_density(red: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Returns the DAB in the decimal optical densities that QuPath uses.

    Real haematoxylin is greyer than the standard one, so the DAB is faded out from grey pixels to blue ones.
    """
    of_red, of_blue = (np.linalg.inv([HAEMATOXYLIN[::2], DAB[::2]])[:, 1] / np.log(10)).tolist()
    slope = (of_red + of_blue) / (1 - BLUEST_MIXTURE)
    standard = cv2.addWeighted(red, of_red, blue, of_blue, 0)
    return np.minimum(standard, cv2.addWeighted(red, -slope * BLUEST_MIXTURE, blue, slope, 0)).clip(0)


def _along_rays(dab: np.ndarray, nuclei: Nuclei, distances: np.ndarray) -> np.ndarray:
    """Returns the DAB at some distances of steps × cells, as steps × cells × rays."""
    x, y, distances = (values.astype(np.float32)[..., None] for values in (nuclei.x, nuclei.y, distances))
    columns = (x + distances * np.cos(ANGLES)).astype(np.int32).clip(0, dab.shape[1] - 1)
    rows = (y + distances * np.sin(ANGLES)).astype(np.int32).clip(0, dab.shape[0] - 1)
    return dab.take(rows * dab.shape[1] + columns)


def _medians(rows: np.ndarray) -> np.ndarray:
    """Returns the median of each row of an even length. For short rows, sorting is faster than `np.median`."""
    middle = rows.shape[1] // 2
    return np.sort(rows)[:, middle - 1 : middle + 1].mean(1)


def _dab_by_compartment(dab: np.ndarray, nuclei: Nuclei, mpp: float) -> np.ndarray:
    """Returns the DAB of cells × compartments. Around the nucleus it is the median ray's, and so no neighbour's.

    The membrane's is what a ray's darkest place has above the cytoplasm, since an even brown is no membrane.
    """
    centres = np.column_stack([nuclei.x, nuclei.y])
    spacing = KDTree(centres, balanced_tree=False).query(centres, 1 + NEIGHBOURS)[0][:, 1:].mean(1)
    ends = np.clip(REACH * spacing, *(nuclei.radius + END_OF_A_RAY[:, None] / mpp))
    around = _along_rays(dab, nuclei, np.linspace(nuclei.radius + START_OF_A_RAY / mpp, ends, STEPS_ON_A_RAY))

    nucleus = _medians(_along_rays(dab, nuclei, np.array(IN_THE_NUCLEUS / mpp)))
    cytoplasm = _medians(np.concatenate(around[: STEPS_ON_A_RAY // 2], axis=1))
    darkest = _medians(around.max(0))
    membrane = np.maximum(SMEARING * (darkest - cytoplasm), darkest - DIFFUSE_DAB)
    return np.column_stack([nucleus, cytoplasm, membrane])


def measure_cells(
    pixels: np.ndarray, glass: np.ndarray, mpp: float, shrink: float, finders: Iterable[Finder]
) -> dict[Finder, Cells]:
    """Measures the cells of a picture with so many microns a pixel, which is `shrink` times smaller than its image."""
    red, blue = (optical_density(pixels, glass, colour) for colour in (0, 2))
    dyes = Dyes.unmixed(red, blue)
    is_carbon = carbon_mask(red, blue)
    dab = _dab_density(red, blue)
    for amounts in (*dyes, dab):
        amounts[is_carbon] = 0

    def cells_around(nuclei: Nuclei) -> Cells:
        x, y, radius = shrink * np.array(nuclei)
        return Cells(x, y, radius, _dab_by_compartment(dab, nuclei, mpp))

    return {find: cells_around(find(dyes, mpp)) for find in finders}

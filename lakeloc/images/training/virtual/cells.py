"""The cells of a virtual stain: grown around a real section's nuclei, or drawn into it. Lengths are in microns."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from lakeloc.images.training.virtual.textures import Canvas

FEWEST_NUCLEI = 4
NUCLEUS_RADII = 2.6, 6.5
LEAST_CONTRAST = 0.04


class Cells(NamedTuple):
    """Maps of a picture's cells."""

    number: np.ndarray
    """The cell that lies nearest to each pixel."""
    depth: np.ndarray
    """How far a pixel lies inside its cell's border; negative between the cells."""
    nucleus: np.ndarray
    """A soft mask."""
    haematoxylin: np.ndarray


def _pixel_places(canvas: Canvas, warp: float) -> np.ndarray:
    """Returns each pixel's place, moved a little so that no border is straight."""
    places = np.indices((canvas.side, canvas.side), np.float32) * canvas.mpp
    return np.stack([axis + warp * canvas.noise(3) + warp / 4 * canvas.noise(1) for axis in places], -1)


def _territories(places: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pixel's cell and its depth in it. A cell grows to its radius, or until it meets another."""
    distances, numbers = KDTree(centres).query(places, 2)
    nearest, second = np.moveaxis(distances, -1, 0)
    number = numbers[..., 0]
    between_centres = np.linalg.norm(centres[number] - centres[numbers[..., 1]], axis=-1)
    to_neighbour = (second**2 - nearest**2) / (2 * between_centres)
    return number, np.minimum(to_neighbour, radii[number] - nearest)


def _narrowest_cell(rim: float) -> float:
    """Returns the width of a cell with the smallest nucleus and that rim around it."""
    return 2 * (NUCLEUS_RADII[0] + rim)


def grown_cells(haematoxylin: np.ndarray, rim: float, widest: float, canvas: Canvas) -> Cells | None:
    """Returns cells around the section's own nuclei, if it shows enough of them, with room for such a rim."""
    spots = ndimage.gaussian_filter(haematoxylin, 1.6 / canvas.mpp)
    spots -= ndimage.gaussian_filter(spots, 3 / canvas.mpp)
    is_centre = (spots == ndimage.maximum_filter(spots, max(3, round(7 / canvas.mpp)))) & (spots > LEAST_CONTRAST)
    centres = np.argwhere(is_centre) * canvas.mpp
    if len(centres) < FEWEST_NUCLEI:
        return None
    narrowest = _narrowest_cell(rim)
    distances, _ = KDTree(centres).query(centres, 2)  # the nearest is the nucleus itself
    if np.median(distances[:, 1]) < narrowest:
        return None

    radii = canvas.between(narrowest / 2 + 0.5, 0.4 * widest) * np.exp(canvas.rng.normal(0, 0.12, len(centres)))
    number, depth = _territories(_pixel_places(canvas, 0.5), centres, radii)
    sharp = ndimage.gaussian_filter(haematoxylin, 0.6 / canvas.mpp)
    is_dark = ((sharp / sharp[is_centre].clip(0.1)[number] - 0.55) * 6).clip(0, 1)
    is_near_centre = np.linalg.norm(_pixel_places(canvas, 0) - centres[number], axis=-1) < 6
    return Cells(number, depth, is_dark * is_near_centre * canvas.inside(depth), haematoxylin)


def drawn_cells(haematoxylin: np.ndarray, rim: float, widest: float, canvas: Canvas) -> Cells:
    """Returns a nest of cells in the section, with at least such a rim around their nuclei."""
    rng = canvas.rng
    width = canvas.log_uniform(_narrowest_cell(rim), widest)
    steps = np.arange(-1.5 * width, canvas.side * canvas.mpp + 2 * width, width) + canvas.between(0, width)
    centres = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    centres += rng.normal(0, canvas.between(0.15, 0.3) * width, centres.shape)

    # The cells of a tissue are often stretched one way.
    angle = canvas.between(0, np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = turn * np.exp(canvas.log_uniform(0.05, 0.7) * np.array([1, -1]))
    middle = canvas.side * canvas.mpp / 2
    places = (_pixel_places(canvas, canvas.between(0.03, 0.11) * width) - middle) @ stretch + middle

    radii = width * canvas.between(0.45, 1.1) * np.exp(rng.normal(0, 0.12, len(centres)))
    radii[_are_stroma(centres, canvas)] = -1
    number, depth = _territories(places, centres, radii)
    nucleus_depth = np.minimum(_depth_in_nuclei(places, centres, number, width, rim, canvas), depth - 0.4)
    nucleus = canvas.inside(nucleus_depth)

    cytoplasm = canvas.between(0.02, 0.25) * canvas.grain(0.8, 0.3) * canvas.inside(depth - canvas.between(-0.5, 0.5))
    chromatin = canvas.between(0.1, 0.9) * np.exp(rng.normal(0, 0.2, len(centres)))[number]
    pale_middle = 1 - canvas.between(0, 0.5) * (nucleus_depth / 1.5).clip(0, 1)
    drawn = cytoplasm * (1 - nucleus) + nucleus * chromatin * pale_middle * canvas.grain(0.6, canvas.between(0.1, 0.35))
    in_nest = canvas.inside(depth + 1)
    return Cells(number, depth, nucleus, in_nest * drawn + (1 - in_nest) * haematoxylin)


def _are_stroma(centres: np.ndarray, canvas: Canvas) -> np.ndarray:
    """Marks the places that get no cell, so that the real section shows there."""
    pixels = (centres / canvas.mpp).astype(int).clip(0, canvas.side - 1)
    field = canvas.noise(9)[pixels[:, 0], pixels[:, 1]]
    is_stroma = field < np.quantile(field, max(0, canvas.between(-0.5, 0.6)))
    is_stroma[np.linalg.norm(pixels - canvas.side / 2, axis=1).argmin()] = False
    return is_stroma


def _depth_in_nuclei(
    places: np.ndarray, centres: np.ndarray, number: np.ndarray, width: float, rim: float, canvas: Canvas
) -> np.ndarray:
    """Returns how far each pixel lies inside its cell's nucleus. The section passes by those of some large cells."""
    rng = canvas.rng
    radius = min(width / 2 - rim, canvas.between(*NUCLEUS_RADII))
    radii = radius * np.exp(rng.normal(0, 0.18, len(centres)))
    radii[rng.random(len(centres)) < (width - 2.5 * radius) / (2 * width)] = -1
    offsets = places - (centres + rng.normal(0, 0.25 * (width / 2 - radius), centres.shape))[number]
    ovals = np.eye(2) + rng.normal(0, 0.14, (len(centres), 2, 2))
    return radii[number] - np.hypot(*np.einsum("yxij,yxj->iyx", ovals[number], offsets))

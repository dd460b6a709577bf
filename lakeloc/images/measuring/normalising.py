"""Each image's own glass, haematoxylin and DAB are estimated (after Macenko et al. 2009), and made standard."""

from dataclasses import dataclass

import numpy as np

from lakeloc.images.measuring.stain import (
    DAB,
    DENSITY,
    HAEMATOXYLIN,
    THINNEST_TISSUE,
    as_pixels,
    dye_amounts,
    glass_density,
    sampled_pixels,
)

FEWEST_PIXELS = 200
EXTREME_PERCENTILES = 0.5, 99.5
WIDEST_TURN = np.radians(10)  # an image with little of a dye tells its colour badly
STRENGTH_PERCENTILE = 99.5
STANDARD_GLASS = 0.05
STANDARD_STRENGTHS = np.array([0.9, 1.5])  # of haematoxylin and of DAB
LARGEST_GAIN = 2.5


def _angles_in_plane(densities: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Returns the angle of each row of optical densities, projected onto the plane's two axes."""
    x, y = (densities @ plane.T).T
    return np.arctan2(y, x)


def _estimate_dyes(tissue: np.ndarray) -> np.ndarray:
    """Returns the colours of haematoxylin and DAB: the two extreme directions in the plane in which the pixels lie."""
    standard_dyes = np.array([HAEMATOXYLIN, DAB])

    # The two leading eigenvectors span the plane. They are turned so that angles grow from haematoxylin to DAB.
    _, eigenvectors = np.linalg.eigh(tissue.T @ tissue)
    plane = eigenvectors[:, :0:-1].T
    plane *= np.sign([plane[0].sum(), plane[1] @ (DAB - HAEMATOXYLIN)])[:, None]

    expected = _angles_in_plane(standard_dyes, plane)
    extremes = np.percentile(_angles_in_plane(tissue, plane), EXTREME_PERCENTILES)
    angles = extremes.clip(expected - WIDEST_TURN, expected + WIDEST_TURN)
    if angles[1] - angles[0] > WIDEST_TURN:
        return np.column_stack([np.cos(angles), np.sin(angles)]) @ plane
    return standard_dyes


@dataclass(frozen=True)
class Normaliser:
    """The stain normalisation of one image, which maps its glass and dyes to the standard ones."""

    glass: np.ndarray
    """The optical density of the image's glass."""
    matrix: np.ndarray
    """The map from the image's optical densities to standard ones."""

    @classmethod
    def of(cls, overview: np.ndarray) -> "Normaliser":
        """Estimates an image's normaliser. Of a grey image, or one with little tissue, only the glass is changed."""
        glass = glass_density(overview)
        pixels = sampled_pixels(overview)
        density = DENSITY.take(pixels) - glass
        is_tissue = density.mean(1) > THINNEST_TISSUE
        if is_tissue.sum() < FEWEST_PIXELS or (overview[..., 0] == overview[..., 2]).all():
            return cls(glass, np.eye(3, dtype=np.float32))

        unmixing = np.linalg.pinv(_estimate_dyes(density[is_tissue].astype(float)))
        strengths = np.percentile(dye_amounts(pixels[is_tissue], unmixing, glass), STRENGTH_PERCENTILE, axis=0)
        gains = (STANDARD_STRENGTHS / strengths.clip(1e-6)).clip(1 / LARGEST_GAIN, LARGEST_GAIN)
        matrix = (unmixing * gains) @ np.array([HAEMATOXYLIN, DAB])
        return cls(glass, matrix.astype(np.float32))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the pixels in the standard colours."""
        offset = STANDARD_GLASS - self.glass @ self.matrix
        row_of_offsets = np.tile(offset, (pixels.shape[-2], 1))  # a whole row is faster to broadcast
        return as_pixels(DENSITY.take(pixels) @ self.matrix + row_of_offsets)

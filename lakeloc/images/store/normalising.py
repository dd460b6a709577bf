"""Each image's own glass, haematoxylin and DAB are estimated (after Macenko et al. 2009), and made standard."""

from dataclasses import dataclass

import numpy as np

from lakeloc.images.store.stain import DAB, DENSITY, HAEMATOXYLIN, THINNEST_TISSUE, as_pixels

PIXELS_SAMPLED, FEWEST_PIXELS = 60_000, 200
DARKEST_GLASS = 0.35  # an optical density. If the brightest pixels are darker, they are tissue
EXTREMES = 0.5, 99.5
WIDEST_TURN = np.radians(10)  # an image with little of a dye tells its colour badly
STRONG, STANDARD_GLASS = 99.5, 0.05
STANDARD_STRENGTHS, LARGEST_GAIN = np.array([0.9, 1.5]), 2.5


def glass(pixels: np.ndarray) -> np.ndarray:
    """The optical density of the brightest part of an image, in each colour."""
    density = DENSITY.take(pixels.reshape(-1, 3)[:: max(1, pixels.size // 3 // PIXELS_SAMPLED)])
    sums = density.sum(1)
    found = np.median(density[sums <= np.percentile(sums, 5)], 0)
    return found * min(1, DARKEST_GLASS / max(1e-6, found.mean()))


def _dyes(tissue: np.ndarray) -> np.ndarray:
    """The two extreme directions in the plane in which the pixels lie."""
    standard = np.array([HAEMATOXYLIN, DAB])
    plane = np.linalg.eigh(tissue.T @ tissue)[1][:, :0:-1].T
    plane *= np.sign([plane[0].sum(), plane[1] @ (DAB - HAEMATOXYLIN)])[:, None]
    angles, expected = (np.arctan2(*(each @ plane.T).T[::-1]) for each in (tissue, standard))
    found = np.percentile(angles, EXTREMES).clip(expected - WIDEST_TURN, expected + WIDEST_TURN)
    dyes = np.column_stack([np.cos(found), np.sin(found)]) @ plane
    return dyes if found[1] - found[0] > WIDEST_TURN else standard


@dataclass(frozen=True)
class Normaliser:
    glass: np.ndarray
    matrix: np.ndarray
    """From the image's optical densities to standard ones."""

    @classmethod
    def of(cls, overview: np.ndarray) -> "Normaliser":
        white = glass(overview)
        density = DENSITY.take(overview.reshape(-1, 3)[:: max(1, overview.size // 3 // PIXELS_SAMPLED)]) - white
        tissue = density[density.mean(1) > THINNEST_TISSUE]
        if len(tissue) < FEWEST_PIXELS or (overview[..., 0] == overview[..., 2]).all():
            return cls(white, np.eye(3, dtype=np.float32))
        unmixing = np.linalg.pinv(_dyes(tissue.astype(float)))
        strengths = np.percentile(tissue @ unmixing, STRONG, axis=0)
        gains = (STANDARD_STRENGTHS / strengths.clip(1e-6)).clip(1 / LARGEST_GAIN, LARGEST_GAIN)
        return cls(white, (unmixing * gains @ np.array([HAEMATOXYLIN, DAB])).astype(np.float32))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        whole_row = np.tile(STANDARD_GLASS - self.glass @ self.matrix, (pixels.shape[-2], 1))  # faster to broadcast
        return as_pixels(DENSITY.take(pixels) @ self.matrix + whole_row)

"""Random fields, of which virtual cells get their shapes and their grain."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

BANK_SIDE = 384
STEPS_IN_AN_OCTAVE = 2


@cache
def _random_bank(step: int) -> np.ndarray:
    """Returns a large field of one coarseness, from which small ones are cut. Smoothing each anew would be slow."""
    white = np.random.default_rng(0).standard_normal((BANK_SIDE, BANK_SIDE), np.float32)
    smooth = ndimage.gaussian_filter(white, 2 ** (step / STEPS_IN_AN_OCTAVE), mode="wrap")
    return (smooth - smooth.mean()) / smooth.std()


@dataclass(frozen=True)
class Canvas:
    """A square picture that is being painted, and the random numbers for it. Lengths are in microns."""

    side: int
    """In pixels."""
    mpp: float
    rng: np.random.Generator

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.between(np.log(low), np.log(high))))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def noise(self, microns: float) -> np.ndarray:
        """Returns a field of mean 0 and variance 1, whose features have about this radius."""
        step = round(STEPS_IN_AN_OCTAVE * np.log2(np.clip(microns / self.mpp, 0.5, BANK_SIDE / 8)))
        top, left = self.rng.integers(BANK_SIDE - self.side, size=2)
        return _random_bank(step)[top : top + self.side, left : left + self.side]

    def grain(self, microns: float, strength: float) -> np.ndarray:
        """Returns a field of factors whose mean is 1."""
        return np.exp(strength * self.noise(microns) - strength**2 / 2)

    def inside(self, depth: np.ndarray) -> np.ndarray:
        """Returns a mask with a soft edge, from each pixel's depth under a surface."""
        return (0.5 + depth / max(0.6, self.mpp)).clip(0, 1)

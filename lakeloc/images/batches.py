"""Training batches, cut from the tiles and augmented by the readers. A step's batch depends only on the seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lakeloc.contracts import Arrays
from lakeloc.images import stain
from lakeloc.images.settings import ImageSettings
from lakeloc.images.store import Place

PIXELS_A_READ = 8_000_000


def draw_pairs(members: Sequence[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """Pairs from the images of one label set each, and of two sets at least: every anchor has both kinds of partner."""
    weights = np.sqrt([len(images) for images in members])
    distinct = rng.choice(len(members), min(2, len(members)), replace=False, p=weights / weights.sum())
    others = rng.choice(len(members), (size + 1) // 2 - len(distinct), p=weights / weights.sum())
    return np.concatenate(
        [rng.choice(members[each], 2, replace=len(members[each]) < 2) for each in (*distinct, *others)]
    )


def augment(image: Image.Image, settings: ImageSettings, rng: np.random.Generator) -> np.ndarray:
    image = image.rotate(
        rng.uniform(-settings.rotation, settings.rotation), Image.Resampling.BILINEAR, fillcolor="white"
    )
    pixels = np.asarray(image)[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    return stain.shift(pixels, settings.stain_shift, rng) if settings.stain_shift else pixels


@dataclass(frozen=True)
class BatchSource:
    places: list[Place]
    targets: np.ndarray
    members: list[np.ndarray]
    corners: np.ndarray | None
    """Images × patches × (x, y) for branch P; None for branch D."""
    settings: ImageSettings
    seed: tuple[int, ...]
    steps: range

    @property
    def _batch_factor(self) -> int:
        return 1 if self.corners is None else self.settings.patch_size // self.settings.training_patch_size

    def ranges(self) -> list[range]:
        side = self.settings.view_size if self.corners is None else self.settings.patch_size
        at_once = max(1, PIXELS_A_READ // (self.settings.batch_size * side**2))
        return [self.steps[start : start + at_once] for start in range(0, len(self.steps), at_once)]

    def read(self, steps: range) -> list[Arrays]:
        return [self._batch(np.random.default_rng([*self.seed, step])) for step in steps]

    def _batch(self, rng: np.random.Generator) -> Arrays:
        drawn = draw_pairs(self.members, self.settings.batch_size * self._batch_factor, rng)
        pixels = np.stack([augment(self._cut(number, rng), self.settings, rng) for number in drawn])
        return {"pixels": pixels, "targets": self.targets[drawn]}

    def _cut(self, number: int, rng: np.random.Generator) -> Image.Image:
        image, size, reach = (
            self.places[number].open(),
            self.settings.training_patch_size,
            self.settings.patch_size // 2,
        )
        if self.corners is None:
            return image.view(self.settings.view_share, self.settings.view_size)
        shifted = rng.choice(self.corners[number]) + reach - size // 2 + rng.integers(-reach, reach + 1, 2)
        x, y = np.clip(shifted, 0, (image.width - size, image.height - size)).tolist()
        return image.patch(x, y, size)


@dataclass(frozen=True)
class ViewSource:
    """What branch D sees of each image, unchanged."""

    places: list[Place]
    settings: ImageSettings

    def ranges(self) -> list[slice]:
        size = self.settings.batch_size
        return [slice(start, start + size) for start in range(0, len(self.places), size)]

    def read(self, span: slice) -> tuple[list[Place], np.ndarray]:
        places, settings = self.places[span], self.settings
        return places, np.stack(
            [np.asarray(place.open().view(settings.view_share, settings.view_size)) for place in places]
        )

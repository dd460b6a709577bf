"""Training batches, cut from the tiles and augmented by the readers. A step's batch depends only on the seed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store import stain
from lakeloc.images.store.normalising import Normaliser
from lakeloc.images.store.parts import StoredImage
from lakeloc.images.store.standard import StandardImage, normaliser_of, scale_of

NORMALISERS_KEPT = 10_000


class BatchPlan(NamedTuple):
    """All that a reader needs for one step."""

    images: list[StoredImage]
    corners: np.ndarray | None
    """Images × patches × (x, y) for branch P; None for branch D."""
    targets: np.ndarray
    rng: np.random.Generator


def draw_pairs(members: Sequence[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """Pairs from the images of one label set each, and of two sets at least: every anchor has both kinds of partner."""
    weights = np.sqrt([len(images) for images in members])
    distinct = rng.choice(len(members), min(2, len(members)), replace=False, p=weights / weights.sum())
    others = rng.choice(len(members), (size + 1) // 2 - len(distinct), p=weights / weights.sum())
    return np.concatenate([rng.choice(members[i], 2, replace=len(members[i]) < 2) for i in (*distinct, *others)])


@lru_cache(NORMALISERS_KEPT)
def _normaliser(image: StoredImage, scale: float) -> Normaliser:
    return normaliser_of(image.open(), scale)


def standard(image: StoredImage, settings: ImageSettings) -> StandardImage:
    scale = scale_of(image.mpp, settings)
    return StandardImage(image.open(), scale, _normaliser(image, scale) if settings.normalise_stain else None)


def augment(pixels: np.ndarray, settings: ImageSettings, rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(-settings.rotation, settings.rotation)
    image = Image.fromarray(pixels).rotate(angle, Image.Resampling.BILINEAR, fillcolor="white")
    pixels = np.asarray(image)[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    return stain.shift(pixels, settings.stain_shift, rng) if settings.stain_shift else pixels


def _cut(settings: ImageSettings, plan: BatchPlan, number: int, rng: np.random.Generator) -> np.ndarray:
    image, size, reach = standard(plan.images[number], settings), settings.training_patch_size, settings.patch_size // 2
    if plan.corners is None:
        return image.view(settings)
    x, y = (rng.choice(plan.corners[number]) + reach - size // 2 + rng.integers(-reach, reach + 1, 2)).tolist()
    return image.patch(x, y, size, np.exp(rng.uniform(-settings.zoom, settings.zoom)) if settings.zoom else 1)


def read_batches(settings: ImageSettings, plans: Sequence[BatchPlan]) -> pa.Table:
    """A row for each picture, one batch after another."""
    numbered = ((plan, number) for plan in plans for number in range(len(plan.images)))
    return _pictures([augment(_cut(settings, plan, number, plan.rng), settings, plan.rng) for plan, number in numbered])


def read_views(settings: ImageSettings, images: Sequence[StoredImage]) -> pa.Table:
    """What branch D sees of each image, unchanged."""
    return _pictures([standard(image, settings).view(settings) for image in images])


def _pictures(pictures: list[np.ndarray]) -> pa.Table:
    return pa.table({"pixels": pa.FixedSizeListArray.from_arrays(np.stack(pictures).ravel(), pictures[0].size)})


def pixels_of(block: pa.Table) -> np.ndarray:
    """Pictures × side × side × 3."""
    side = round((block["pixels"].type.list_size / 3) ** 0.5)
    return np.concatenate([chunk.flatten() for chunk in block["pixels"].chunks]).reshape(-1, side, side, 3)

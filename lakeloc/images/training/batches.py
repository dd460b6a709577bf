"""Training batches, cut from the tiles and augmented by the readers. A step's batch depends only on the seed."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lakeloc.images.annotating.patches import cut_into_squares
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.normalising import Normaliser
from lakeloc.images.store.parts import StoredImage
from lakeloc.images.store.stain import stain_weights
from lakeloc.images.store.standard import StandardImage
from lakeloc.images.training.augmenting import augment
from lakeloc.images.training.virtual.stains import Pattern, paint

NORMALISERS_KEPT = 10_000
USUAL_MPP = 0.5


class BatchPlan(NamedTuple):
    """The plan of one step's batch: the images, where to cut them, and the random numbers."""

    images: list[StoredImage]
    corners: np.ndarray | None
    """Images × patches × (x, y) for branch P; None for branch D."""
    patterns: Sequence[Pattern]
    """The virtual stains of the first images. The others keep their own."""
    targets: np.ndarray
    rng: np.random.Generator


def draw_pairs(rows_by_set: Sequence[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws the rows of a batch, in pairs that share a set of labels.

    The pairs come from two sets at least, so that every anchor has a positive and a negative.
    """
    n_sets = len(rows_by_set)
    weights = np.sqrt([len(rows) for rows in rows_by_set])
    probabilities = weights / weights.sum()

    n_pairs = (size + 1) // 2
    distinct_sets = rng.choice(n_sets, min(2, n_sets), replace=False, p=probabilities)
    other_sets = rng.choice(n_sets, n_pairs - len(distinct_sets), p=probabilities)

    pairs = []
    for label_set in (*distinct_sets, *other_sets):
        rows = rows_by_set[label_set]
        pairs.append(rng.choice(rows, 2, replace=len(rows) < 2))
    return np.concatenate(pairs)


@lru_cache(NORMALISERS_KEPT)
def _cached_scale_and_normaliser(image: StoredImage, settings: ImageSettings) -> tuple[float, Normaliser | None]:
    standard = StandardImage.of(image.open(), settings)
    return standard.scale, standard.normaliser


def open_standard(image: StoredImage, settings: ImageSettings) -> StandardImage:
    """Opens a stored image as the model sees it. What that takes is cached, since training reads it again and again."""
    return StandardImage(image.open(), *_cached_scale_and_normaliser(image, settings))


def _random_patch(
    image: StandardImage, corners: np.ndarray, size: int, zoom: float, settings: ImageSettings, rng: np.random.Generator
) -> np.ndarray:
    """Cuts a square that is centred anywhere within one of the full patches at `corners`."""
    half_patch = settings.patch_size // 2
    centre = rng.choice(corners) + half_patch
    jitter = rng.integers(-half_patch, half_patch + 1, 2)
    x, y = (centre - size // 2 + jitter).tolist()
    return image.patch(x, y, size, zoom)


def _training_patch(image: StandardImage, plan: BatchPlan, number: int, settings: ImageSettings) -> np.ndarray:
    """Returns one of the plan's patches at a random zoom: with a virtual stain, or with some of its real one."""
    assert plan.corners is not None
    rng = plan.rng
    size = settings.training_patch_size
    zoom = np.exp(rng.uniform(-settings.zoom, settings.zoom)) if settings.zoom else 1
    cut = partial(_random_patch, image, plan.corners[number], zoom=zoom, settings=settings, rng=rng)

    if number < len(plan.patterns):
        return paint(cut(size), plan.patterns[number], (settings.mpp or USUAL_MPP) / zoom, rng)
    if not settings.weigh_by_stain or 2 * size > zoom * min(image.size):
        return cut(size)
    squares = cut_into_squares(cut(2 * size), size)
    return squares[stain_weights(squares).argmax()]


def read_batches(settings: ImageSettings, plans: Sequence[BatchPlan]) -> pa.Table:
    """Returns a row for each augmented picture of the plans, one batch after another."""
    pictures = []
    for plan in plans:
        for number, stored in enumerate(plan.images):
            image = open_standard(stored, settings)
            pixels = image.view(settings) if plan.corners is None else _training_patch(image, plan, number, settings)
            pictures.append(augment(pixels, settings, plan.rng))
    return _pictures_as_table(pictures)


def read_views(settings: ImageSettings, images: Sequence[StoredImage]) -> pa.Table:
    """Returns a row for each image with what branch D sees of it, not augmented, and its `size` for the model."""
    opened = [open_standard(image, settings) for image in images]
    views = _pictures_as_table([image.view(settings) for image in opened])
    return views.append_column("size", pa.array([image.size for image in opened]))


def _pictures_as_table(pictures: list[np.ndarray]) -> pa.Table:
    """Packs square pictures of one size into the column `pixels`, which `pixels_of` unpacks."""
    values = np.stack(pictures).ravel()
    return pa.table({"pixels": pa.FixedSizeListArray.from_arrays(values, pictures[0].size)})


def pixels_of(block: pa.Table) -> np.ndarray:
    """Returns a block's pictures as an array of pictures × side × side × 3."""
    column = block["pixels"]
    side = round((column.type.list_size / 3) ** 0.5)
    values = np.concatenate([chunk.flatten() for chunk in column.chunks])
    return values.reshape(-1, side, side, 3)

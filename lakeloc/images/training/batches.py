"""Training batches, cut from the tiles and augmented by the readers. A step's batch depends only on the seed."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lakeloc.images.annotating.patches import cut_into_squares
from lakeloc.images.measuring.stain import stain_weights
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.standard import StandardImage
from lakeloc.images.training.augmenting import augment
from lakeloc.images.training.surveying import SurveyedImage
from lakeloc.images.training.virtual.stains import Pattern, paint

USUAL_MPP = 0.5


class BatchPlan(NamedTuple):
    """The plan of one step's batch: the images, what they teach, and the random numbers."""

    images: list[SurveyedImage]
    patterns: Sequence[Pattern]
    """The virtual stains of the first images. The others keep their own."""
    targets: np.ndarray
    rng: np.random.Generator


def _chances_of_sets(rows_by_set: Sequence[np.ndarray]) -> np.ndarray:
    weights = np.sqrt([len(rows) for rows in rows_by_set])
    return weights / weights.sum()


def draw_pool(rows_by_set: Sequence[np.ndarray], size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
    """Draws about so many rows for a run of batches, from each set of labels as many as it is likely to be drawn."""
    if sum(map(len, rows_by_set)) <= size:
        return rows_by_set
    shares = np.ceil(size * _chances_of_sets(rows_by_set)).clip(2).astype(int)
    return [rng.choice(rows, min(n, len(rows)), replace=False) for rows, n in zip(rows_by_set, shares, strict=True)]


def draw_pairs(
    rows_by_set: Sequence[np.ndarray], size: int, rng: np.random.Generator, pool: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Draws the rows of a batch, in pairs that share a set of labels; from the pool, if there is one.

    The pairs come from two sets at least, so that every anchor has a positive and a negative.
    """
    n_sets = len(rows_by_set)
    probabilities = _chances_of_sets(rows_by_set)

    n_pairs = (size + 1) // 2
    distinct_sets = rng.choice(n_sets, min(2, n_sets), replace=False, p=probabilities)
    other_sets = rng.choice(n_sets, n_pairs - len(distinct_sets), p=probabilities)

    pairs = []
    for label_set in (*distinct_sets, *other_sets):
        rows = (pool or rows_by_set)[label_set]
        pairs.append(rng.choice(rows, 2, replace=len(rows) < 2))
    return np.concatenate(pairs)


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
    corners = plan.images[number].corners
    assert corners is not None
    rng = plan.rng
    size = settings.training_patch_size
    zoom = np.exp(rng.uniform(-settings.zoom, settings.zoom)) if settings.zoom else 1
    cut = partial(_random_patch, image, corners, zoom=zoom, settings=settings, rng=rng)

    if number < len(plan.patterns):
        return paint(cut(size), plan.patterns[number], (settings.mpp or USUAL_MPP) / zoom, rng)
    if not settings.weigh_by_stain or 2 * size > zoom * min(image.size):
        return cut(size)
    squares = cut_into_squares(cut(2 * size), size)
    return squares[stain_weights(squares).argmax()]


def read_patch_batches(settings: ImageSettings, plans: Sequence[BatchPlan]) -> pa.Table:
    """Returns a row for each augmented patch of the plans, one batch after another. Each image is opened once."""
    n_patches = Counter(image for plan in plans for image in plan.images)
    opened = {image: image.open(n) for image, n in n_patches.items()}
    pictures = [
        augment(_training_patch(opened[image], plan, number, settings), settings, plan.rng)
        for plan in plans
        for number, image in enumerate(plan.images)
    ]
    return _pictures_as_table(pictures)


def read_view_batches(settings: ImageSettings, plans: Sequence[BatchPlan]) -> pa.Table:
    """Returns a row for each augmented view of the plans, one batch after another. Each view is made once."""
    view_of = cache(lambda image: image.open().view(settings))
    return _pictures_as_table([augment(view_of(image), settings, plan.rng) for plan in plans for image in plan.images])


def read_views(settings: ImageSettings, images: Sequence[SurveyedImage]) -> pa.Table:
    """Returns a row for each image with what branch D sees of it, not augmented."""
    return _pictures_as_table([image.open().view(settings) for image in images])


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

"""The steps that train branch D or P, and the images that all branches learn from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import TypeVar

import numpy as np
import pandas as pd
import torch

from lakeloc.contracts import Arrays, Batch, Worker
from lakeloc.evaluation.splits import rows_by_value, rows_of_rank
from lakeloc.images.annotating.calls import called_mask
from lakeloc.images.annotating.locating import Locator
from lakeloc.images.annotating.patches import stained_squares
from lakeloc.images.annotating.preparing import map_shape, unpacked, waits_for_branch_d
from lakeloc.images.model.network import Branch, branch_scores
from lakeloc.images.model.objective import BranchObjective
from lakeloc.images.model.settings import OPERATIONS_PER_PIXEL, OPERATIONS_PER_TILE, ImageSettings
from lakeloc.images.store.parts import RECORDS_IN_A_FILE, StoredImage
from lakeloc.images.training.batches import (
    BatchPlan,
    draw_pairs,
    draw_pool,
    pixels_of,
    read_patch_batches,
    read_view_batches,
    read_views,
)
from lakeloc.images.training.surveying import SurveyedImage, survey
from lakeloc.images.training.virtual.sampler import VirtualStainSampler
from lakeloc.images.training.virtual.stains import Pattern

FEWEST_STEPS = {"d": 80, "p": 400}
PASSES = {"d": 15, "p": 40}
MOST_STEPS = 50_000
TILES_PER_IMAGE = 32
MOST_TILES = 40_000
READS_PLANNED_AT_ONCE = 100
PIXELS_PER_READ = 8_000_000
IMAGES_IN_A_POOL = 128
"""One read cuts its patches from so many images, so that a fetched record gives several."""
VALIDATION_PATCHES = 3
WARMUP = 0.05

Item = TypeVar("Item")


@dataclass(frozen=True)
class LabelledImages:
    """All of a dataset's images with their labels, and the rows that train and validate."""

    images: list[StoredImage]
    label_sets: np.ndarray
    """Each image's set of locations, as the number of a row of `targets`."""
    targets: np.ndarray
    """Sets × labels, with 1 where a set has a label."""
    train_rows: np.ndarray
    validation_rows: np.ndarray
    seed: int
    virtual: VirtualStainSampler | None
    origins: pd.DataFrame
    """Each image's study and protein; empty where it has none."""

    def targets_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns the targets of the images at these rows, as images × labels."""
        return self.targets[self.label_sets[rows]]

    def validation_metrics(self, scores: np.ndarray, multi_label: bool) -> dict[str, float]:
        """Returns the fraction of validation images whose scores call exactly the true locations."""
        is_right = called_mask(scores, multi_label) == self.targets_of(self.validation_rows)
        metric = "subset_accuracy" if multi_label else "accuracy"
        return {metric: float(is_right.all(1).mean())}


def _chunks(items: list[Item], size: int) -> list[list[Item]]:
    """Splits a list into consecutive lists of `size` items; the last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def _count_steps(branch_name: str, settings: ImageSettings, n_images: int, world_size: int) -> int:
    """Returns a branch's steps: as they are set, or else from the epochs, or else from the number of images."""
    steps = settings.d_steps if branch_name == "d" else settings.p_steps
    if steps:
        return steps

    steps_per_epoch = n_images / (settings.batch_size * world_size)
    steps = math.ceil(settings.epochs * steps_per_epoch)
    if steps:
        return steps

    steps = math.ceil(PASSES[branch_name] * steps_per_epoch)
    return min(MOST_STEPS, max(FEWEST_STEPS[branch_name], steps))


def count_tiles(settings: ImageSettings, n_images: int) -> int:
    """Returns how many tiles branch S learns from: as that is set, or else by the number of images."""
    return settings.s_tiles or min(MOST_TILES, TILES_PER_IMAGE * n_images)


def training_operations(settings: ImageSettings, n_images: int) -> float:
    """Returns about how many floating-point operations a training takes. With gradients, a pixel costs three times."""
    of_d = _count_steps("d", settings, n_images, 1) * settings.view_size**2
    of_p = _count_steps("p", settings, n_images, 1) * settings.patch_size * settings.training_patch_size
    of_batches = 3 * OPERATIONS_PER_PIXEL * settings.batch_size
    of_s = OPERATIONS_PER_TILE * count_tiles(settings, n_images)
    of_branch = {"d": of_batches * of_d, "p": of_batches * of_p, "s": of_s}
    return sum(of_branch[name] for name in settings.branches)


class WorkerImages:
    """One worker's shard of the training images, and those that validate, surveyed once for several stages."""

    def __init__(self, data: LabelledImages, settings: ImageSettings, worker: Worker) -> None:
        self.data = data
        self.worker = worker
        self.rows = rows_of_rank(data.train_rows, data.label_sets, worker.rank, worker.world_size)
        self._survey = partial(survey, settings, map_shape(settings))

    def _surveyed(self, rows: np.ndarray) -> list[SurveyedImage]:
        groups = _chunks([self.data.images[row] for row in rows], RECORDS_IN_A_FILE)
        return [image for block in self.worker.map(self._survey, groups) for image in unpacked(block["image"])]

    @cached_property
    def training(self) -> list[SurveyedImage]:
        return self._surveyed(self.rows)

    @cached_property
    def validation(self) -> list[SurveyedImage]:
        return self._surveyed(self.data.validation_rows)


class ImageStage:
    """The `Stage` that trains one branch, whose name is "d" or "p". `guide` is branch D, which places the patches."""

    def __init__(self, name: str, objective: BranchObjective, guide: Branch | None, images: WorkerImages) -> None:
        self.name = name
        self.objective = objective
        self.guide = guide
        self.images = images
        self.data = images.data
        self.worker = images.worker
        self.settings = objective.branch.settings
        self.steps = _count_steps(name, self.settings, len(self.data.train_rows), self.worker.world_size)

    def prepare(self, batch: Batch) -> Batch:
        """Returns the batch as it is, since the readers have augmented it."""
        return batch

    def optimiser(self) -> torch.optim.Optimizer:
        return self.objective.optimiser()

    def learning_rate(self, step: int) -> float:
        """Returns a step's rate: a cosine decay after a warm-up, or one that falls tenfold with each third."""
        peak = self.settings.learning_rate
        progress = (step + 0.5) / self.steps
        if self.settings.schedule == "thirds":
            return peak * 0.1 ** int(3 * progress)

        warmup = progress / WARMUP
        decay = (1 + math.cos(math.pi * progress)) / 2
        return peak * min(warmup, decay)

    def _with_patches(self, images: list[SurveyedImage]) -> list[SurveyedImage]:
        """Returns the images with their patches placed, by branch D if the survey had to leave that to it."""
        if not waits_for_branch_d(self.settings):
            return images

        assert self.guide is not None
        locator = Locator(self.settings, self.guide.eval(), self.objective.branch)
        groups = _chunks(images, self.settings.batch_size)
        placed = []
        for group, block in zip(groups, self.worker.map(partial(read_views, self.settings), groups), strict=True):
            views = pixels_of(block)
            for image, view, heatmap in zip(group, views, locator.heatmaps(views), strict=True):
                placed.append(image.with_patches(heatmap, view, self.settings))
        return placed

    def batches(self, first_step: int) -> Iterator[Arrays]:
        """Yields this worker's batch for each step from `first_step` on. Its readers make them, several to a task."""
        settings = self.settings
        is_of_patches = self.name == "p"
        images = self._with_patches(self.images.training) if is_of_patches else self.images.training
        read = partial(read_patch_batches if is_of_patches else read_view_batches, settings)
        side = settings.patch_size if is_of_patches else settings.view_size
        steps_per_read = max(1, PIXELS_PER_READ // (settings.batch_size * side**2))
        positions_by_set = rows_by_value(self.data.label_sets[self.images.rows])

        steps = range(first_step, self.steps)
        reads = [(number, list(of_read)) for number, of_read in groupby(steps, lambda step: step // steps_per_read)]
        for planned_together in _chunks(reads, READS_PLANNED_AT_ONCE):
            groups = [self._plan_read(images, positions_by_set, *each) for each in planned_together]
            for plans, block in zip(groups, self.worker.map(read, groups), strict=True):
                for plan, pixels in zip(plans, np.split(pixels_of(block), len(plans)), strict=True):
                    yield {"pixels": pixels, "targets": plan.targets}

    def _plan_read(
        self, images: list[SurveyedImage], positions_by_set: Sequence[np.ndarray], number: int, steps: list[int]
    ) -> list[BatchPlan]:
        """Returns the plans of the steps that one read serves. They depend only on the seed, the rank and the step."""
        data = self.data
        settings = self.settings
        seeds = data.seed, ord(self.name), self.worker.rank
        batch_size = settings.batch_size
        pool = positions_by_set
        if self.name == "p":
            batch_size *= settings.patch_size // settings.training_patch_size
            pool = draw_pool(positions_by_set, IMAGES_IN_A_POOL, np.random.default_rng([*seeds, number, 1]))

        plans = []
        for step in steps:
            rng = np.random.default_rng([*seeds, step])
            drawn = draw_pairs(positions_by_set, batch_size, rng, pool)
            targets = data.targets_of(self.images.rows[drawn])
            patterns: list[Pattern] = []
            if self.name == "p" and data.virtual:
                patterns, virtual_targets = data.virtual.draw(settings.virtual_stains * batch_size, rng)
                targets[: len(patterns)] = virtual_targets
            plans.append(BatchPlan([images[position] for position in drawn], patterns, targets, rng))
        return plans

    @cached_property
    def _validation_pixels(self) -> list[np.ndarray]:
        """The pictures of each validation image: its view for branch D, or its first patches for branch P."""
        settings = self.settings
        if self.name == "d":
            views = pixels_of(read_views(settings, self.images.validation))
            return list(views[:, None])

        pixels = []
        for surveyed in self._with_patches(self.images.validation):
            assert surveyed.corners is not None
            image = surveyed.open(VALIDATION_PATCHES)
            corners = surveyed.corners[:VALIDATION_PATCHES].tolist()
            patches = np.array([image.patch(x, y, settings.patch_size) for x, y in corners])
            pixels.append(stained_squares(patches, settings)[0])
        return pixels

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Returns the fraction of validation images for which this branch calls exactly the true locations."""
        if not len(self.data.validation_rows):
            return {}

        pictures_by_image = (torch.from_numpy(pixels).to(self.worker.device) for pixels in self._validation_pixels)
        logits = torch.stack([self.objective.branch(pictures).logits for pictures in pictures_by_image])

        # The scores of "p" are the mean over an image's pictures, which also suits branch D's single view.
        multi_label = self.objective.multi_label
        scores = branch_scores(None, logits, multi_label)["p"].cpu().numpy()
        return self.data.validation_metrics(scores, multi_label)

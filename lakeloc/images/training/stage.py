"""The steps that train one branch of DeePSLoc."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch

from lakeloc.contracts import Arrays, Batch, Worker
from lakeloc.evaluation.splits import rows_by_value, rows_of_rank
from lakeloc.images.annotating.calls import called_mask
from lakeloc.images.annotating.locating import Locator
from lakeloc.images.annotating.patches import place_patches, stained_squares
from lakeloc.images.model.network import Branch, branch_scores
from lakeloc.images.model.objective import BranchObjective
from lakeloc.images.model.settings import OPERATIONS_PER_PIXEL, ImageSettings
from lakeloc.images.store.parts import StoredImage
from lakeloc.images.training.batches import BatchPlan, draw_pairs, open_standard, pixels_of, read_batches, read_views
from lakeloc.images.training.virtual.sampler import VirtualStainSampler
from lakeloc.images.training.virtual.stains import Pattern

FEWEST_STEPS = {"d": 80, "p": 400}
PASSES = {"d": 15, "p": 40}
MOST_STEPS = 50_000
STEPS_PLANNED_AT_ONCE = 1000
PIXELS_PER_READ = 8_000_000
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

    def targets_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns the targets of the images at these rows, as images × labels."""
        return self.targets[self.label_sets[rows]]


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


def training_operations(settings: ImageSettings, n_images: int) -> float:
    """Returns about how many floating-point operations a training takes. With gradients, a pixel costs three times."""
    of_d = _count_steps("d", settings, n_images, 1) * settings.view_size**2
    of_p = _count_steps("p", settings, n_images, 1) * settings.patch_size * settings.training_patch_size
    return 3 * OPERATIONS_PER_PIXEL * settings.batch_size * (settings.branch_d * of_d + of_p)


class ImageStage:
    """The `Stage` that trains one branch, whose name is "d" or "p". `guide` is branch D, which places the patches."""

    def __init__(
        self, name: str, objective: BranchObjective, guide: Branch | None, data: LabelledImages, worker: Worker
    ) -> None:
        self.name = name
        self.objective = objective
        self.guide = guide
        self.data = data
        self.worker = worker
        self.settings = objective.branch.settings
        self.steps = _count_steps(name, self.settings, len(data.train_rows), worker.world_size)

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

    @torch.no_grad()
    def _patch_corners(self, images: list[StoredImage]) -> np.ndarray:
        """Returns where branch D places each image's patches for training, as images × patches × (x, y)."""
        n_patches = self.settings.training_patches or self.settings.patches
        settings = replace(self.settings, patches=n_patches)
        groups = _chunks(images, settings.batch_size)

        if self.guide is not None:
            self.guide.eval()
        locator = Locator(self.guide, self.objective.branch)

        corners = []
        for block in self.worker.map(partial(read_views, self.settings), groups):
            views = pixels_of(block)
            heatmaps, _ = locator.run_branch_d(views)
            for (width, height), view, heatmap in zip(block["size"].to_pylist(), views, heatmaps, strict=True):
                patches = place_patches(heatmap, view, width, height, settings)
                corners.append([(patch.x, patch.y) for patch in patches])
        return np.array(corners)

    def batches(self, first_step: int) -> Iterator[Arrays]:
        """Yields this worker's batch for each step from `first_step` on, drawn from its own shard of the images."""
        data = self.data
        worker = self.worker
        rows = rows_of_rank(data.train_rows, data.label_sets, worker.rank, worker.world_size)
        images = [data.images[row] for row in rows]
        positions_by_set = rows_by_value(data.label_sets[rows])

        corners = None
        batch_size = self.settings.batch_size
        if self.name == "p":
            corners = self._patch_corners(images)
            batch_size *= self.settings.patch_size // self.settings.training_patch_size

        def plan_step(step: int) -> BatchPlan:
            rng = np.random.default_rng([data.seed, ord(self.name), worker.rank, step])
            drawn = draw_pairs(positions_by_set, batch_size, rng)
            targets = data.targets_of(rows[drawn])
            patterns: list[Pattern] = []
            if self.name == "p" and data.virtual:
                patterns, virtual_targets = data.virtual.draw(self.settings.virtual_stains * batch_size, rng)
                targets[: len(patterns)] = virtual_targets
            return BatchPlan(
                images=[images[position] for position in drawn],
                corners=None if corners is None else corners[drawn],
                patterns=patterns,
                targets=targets,
                rng=rng,
            )

        for start in range(first_step, self.steps, STEPS_PLANNED_AT_ONCE):
            stop = min(start + STEPS_PLANNED_AT_ONCE, self.steps)
            yield from self._read_planned([plan_step(step) for step in range(start, stop)])

    def _read_planned(self, plans: list[BatchPlan]) -> Iterator[Arrays]:
        """Yields each plan's batch. The worker's readers make them, several to a task."""
        settings = self.settings
        side = settings.patch_size if self.name == "p" else settings.view_size
        batches_per_read = max(1, PIXELS_PER_READ // (settings.batch_size * side**2))
        groups = _chunks(plans, batches_per_read)

        blocks = self.worker.map(partial(read_batches, settings), groups)
        for group, block in zip(groups, blocks, strict=True):
            for plan, pixels in zip(group, np.split(pixels_of(block), len(group)), strict=True):
                yield {"pixels": pixels, "targets": plan.targets}

    @cached_property
    def _validation_pixels(self) -> list[np.ndarray]:
        """The pictures of each validation image: its view for branch D, or its first patches for branch P."""
        settings = self.settings
        images = [self.data.images[row] for row in self.data.validation_rows]
        if self.name == "d":
            views = pixels_of(read_views(settings, images))
            return list(views[:, None])

        corners_by_image = self._patch_corners(images)[:, :VALIDATION_PATCHES].tolist()
        pixels = []
        for stored, corners in zip(images, corners_by_image, strict=True):
            image = open_standard(stored, settings)
            patches = np.array([image.patch(x, y, settings.patch_size) for x, y in corners])
            pixels.append(stained_squares(patches, settings)[0])
        return pixels

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Returns the fraction of validation images for which this branch calls exactly the true locations."""
        rows = self.data.validation_rows
        if not len(rows):
            return {}

        pictures_by_image = (torch.from_numpy(pixels).to(self.worker.device) for pixels in self._validation_pixels)
        logits = torch.stack([self.objective.branch(pictures).logits for pictures in pictures_by_image])

        # The scores of "p" are the mean over an image's pictures, which also suits branch D's single view.
        multi_label = self.objective.multi_label
        scores = branch_scores(None, logits, multi_label)["p"].cpu().numpy()
        is_right = called_mask(scores, multi_label) == self.data.targets_of(rows)

        metric = "subset_accuracy" if multi_label else "accuracy"
        return {metric: float(is_right.all(1).mean())}

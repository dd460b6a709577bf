"""The steps that train one branch of DeePSLoc."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from lakeloc.contracts import Arrays, Batch, Worker
from lakeloc.evaluation.splits import rows_by_value, share_of_rank
from lakeloc.images.annotating.calls import chosen
from lakeloc.images.annotating.locating import Locator
from lakeloc.images.annotating.patches import place_patches
from lakeloc.images.model.network import Branch, branch_scores
from lakeloc.images.model.objective import BranchObjective
from lakeloc.images.store.parts import StoredImage
from lakeloc.images.store.standard import scale_of
from lakeloc.images.training.batches import BatchPlan, draw_pairs, pixels_of, read_batches, read_views, standard

FEWEST_STEPS = {"d": 80, "p": 400}
PASSES = {"d": 15, "p": 40}
MOST_STEPS, STEPS_PLANNED_AT_ONCE = 50_000, 1000
PIXELS_PER_READ = 8_000_000
VALIDATION_PATCHES = 3
WARMUP = 0.05


@dataclass(frozen=True)
class LabelledImages:
    images: list[StoredImage]
    sets: np.ndarray
    """Each image's set of locations, as a row of `targets`."""
    targets: np.ndarray
    train_rows: np.ndarray
    validation_rows: np.ndarray
    seed: int


class ImageStage:
    def __init__(
        self, name: str, objective: BranchObjective, guide: Branch, data: LabelledImages, worker: Worker
    ) -> None:
        """`guide` is branch D, whose view places the patches."""
        self.name, self.objective, self.guide, self.data, self.worker = name, objective, guide, data, worker
        self.settings = settings = guide.settings
        a_pass = len(data.train_rows) / (settings.batch_size * worker.world_size)
        by_size = min(MOST_STEPS, max(FEWEST_STEPS[name], math.ceil(PASSES[name] * a_pass)))
        self.steps = getattr(settings, f"{name}_steps") or math.ceil(settings.epochs * a_pass) or by_size

    def prepare(self, batch: Batch) -> Batch:
        return batch  # the readers have augmented it

    def optimiser(self) -> torch.optim.Optimizer:
        return self.objective.optimiser()

    def learning_rate(self, step: int) -> float:
        settings, progress = self.settings, (step + 0.5) / self.steps
        if settings.schedule == "thirds":
            return settings.learning_rate * 0.1 ** int(3 * progress)
        return settings.learning_rate * min(progress / WARMUP, (1 + math.cos(math.pi * progress)) / 2)

    @torch.no_grad()
    def _corners(self, images: list[StoredImage]) -> np.ndarray:
        corners, size = [], self.settings.batch_size
        settings = replace(self.settings, patches=self.settings.training_patches or self.settings.patches)
        groups = [images[start : start + size] for start in range(0, len(images), size)]
        blocks = self.worker.map(partial(read_views, settings), groups)
        for group, views in zip(groups, map(pixels_of, blocks), strict=True):
            maps, _ = Locator(self.guide.eval(), self.guide).look(views)
            for image, view, heat in zip(group, views, maps, strict=True):
                width, height = (round(side * scale_of(image.mpp, settings)) for side in (image.width, image.height))
                corners.append([at[:2] for at in place_patches(heat, view, width, height, settings)])
        return np.array(corners)

    def batches(self, first_step: int) -> Iterator[Arrays]:
        data, worker, settings, is_p = self.data, self.worker, self.settings, self.name == "p"
        rows = share_of_rank(data.train_rows, data.sets, worker.rank, worker.world_size)
        images, members = [data.images[row] for row in rows], rows_by_value(data.sets[rows])
        corners = self._corners(images) if is_p else None
        size = settings.batch_size * (settings.patch_size // settings.training_patch_size if is_p else 1)
        side = settings.patch_size if is_p else settings.view_size
        per_read = max(1, PIXELS_PER_READ // (settings.batch_size * side**2))

        def plan(step: int) -> BatchPlan:
            rng = np.random.default_rng([data.seed, ord(self.name), worker.rank, step])
            drawn = draw_pairs(members, size, rng)
            own = None if corners is None else corners[drawn]
            return BatchPlan([images[i] for i in drawn], own, data.targets[data.sets[rows[drawn]]], rng)

        for start in range(first_step, self.steps, STEPS_PLANNED_AT_ONCE):
            plans = list(map(plan, range(start, min(start + STEPS_PLANNED_AT_ONCE, self.steps))))
            groups = [plans[first : first + per_read] for first in range(0, len(plans), per_read)]
            for group, block in zip(groups, worker.map(partial(read_batches, settings), groups), strict=True):
                for own, pixels in zip(group, np.split(pixels_of(block), len(group)), strict=True):
                    yield {"pixels": pixels, "targets": own.targets}

    @cached_property
    def _validation_pixels(self) -> list[np.ndarray]:
        """For each image, its view or its first patches."""
        held, settings = [self.data.images[row] for row in self.data.validation_rows], self.settings
        if self.name == "d":
            return list(pixels_of(read_views(settings, held))[:, None])
        placed = zip(
            (standard(image, settings) for image in held),
            self._corners(held)[:, :VALIDATION_PATCHES].tolist(),
            strict=True,
        )
        return [np.array([image.patch(x, y, settings.patch_size) for x, y in corners]) for image, corners in placed]

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        data, multi_label = self.data, self.objective.multi_label
        if not len(data.validation_rows):
            return {}
        views = (torch.from_numpy(pixels).to(self.worker.device) for pixels in self._validation_pixels)
        logits = torch.stack([self.objective.branch(pixels).logits for pixels in views])
        scores = branch_scores(logits[:, 0], logits, multi_label)["p"].cpu().numpy()
        right = chosen(scores, multi_label) == data.targets[data.sets[data.validation_rows]]
        return {"subset_accuracy" if multi_label else "accuracy": float(right.all(1).mean())}

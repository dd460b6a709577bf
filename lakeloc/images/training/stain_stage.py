"""The steps that fit branch S. Its backbone is frozen, so each tile is read once, and every step sees them all."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from lakeloc.contracts import Arrays, Batch
from lakeloc.devices import on_device
from lakeloc.images.annotating.locating import Locator
from lakeloc.images.annotating.preparing import packed, read_tiles, stain_input, unpacked
from lakeloc.images.model.objective import StainObjective
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.model.stain_branch import tile_features
from lakeloc.images.training.batches import BatchPlan, pixels_of, read_patch_batches
from lakeloc.images.training.stage import WorkerImages, count_tiles
from lakeloc.images.training.virtual.stains import Pattern

STEPS = 200
LEARNING_RATE = 0.02
TILES_PER_READ = 32
WEIGHT_OF_A_RARE_SET = 0.3
LEAST_SPREAD = 1e-3


class Tiles(NamedTuple):
    """The tiles that branch S learns from."""

    features: np.ndarray
    targets: np.ndarray
    origins: pd.DataFrame
    """The study and the protein of each tile's image, and whether its stain is virtual."""


def equal_weights(targets: np.ndarray, origins: pd.DataFrame) -> np.ndarray:
    """Returns weights that make sets of locations equal, then the studies of a set, and the proteins of a study.

    A set of several locations, or of none, counts less, since it is rarer.
    """
    groups = origins[["study", "protein"]].assign(set=np.unique(targets, axis=0, return_inverse=True)[1])
    n_studies = groups.groupby("set")["study"].transform("nunique")
    n_proteins = groups.groupby(["set", "study"])["protein"].transform("nunique")
    n_rows = groups.groupby(["set", "study", "protein"])["set"].transform("size")
    is_rare = ((targets == 1).sum(1) > 1) | ~targets.any(1)
    weights = np.where(is_rare, WEIGHT_OF_A_RARE_SET, 1) / (n_studies * n_proteins * n_rows).to_numpy()
    return weights / weights.sum()


def as_batch(tiles: Tiles) -> Arrays:
    """Returns the tiles with their weights. The real and the virtual ones are balanced apart, and keep their shares."""
    is_virtual = tiles.origins["is_virtual"].to_numpy()
    origins = tiles.origins.copy()
    origins.loc[is_virtual, ["study", "protein"]] = ""  # a painted stain is of no protein

    weights = np.zeros(len(origins), np.float32)
    for is_of_kind in (is_virtual, ~is_virtual):
        if is_of_kind.any():
            weights[is_of_kind] = is_of_kind.mean() * equal_weights(tiles.targets[is_of_kind], origins[is_of_kind])
    return {"features": tiles.features, "targets": tiles.targets, "weights": weights}


def _read(settings: ImageSettings, plan: BatchPlan) -> pa.Table:
    """Returns one row with what branch S reads of the plan's augmented tiles."""
    pictures = pixels_of(read_patch_batches(settings, [plan]))
    return pa.table({"tiles": packed([read_tiles(pictures)])})


class StainStage:
    """The `Stage` that fits branch S. A model that is fine-tuned keeps its parent's standardisation."""

    name = "s"
    steps = STEPS

    def __init__(self, objective: StainObjective, images: WorkerImages, *, is_fresh: bool) -> None:
        self.objective = objective
        self.images = images
        self.is_fresh = is_fresh
        self.data = images.data
        self.worker = images.worker
        self.settings = objective.branch.settings

    def prepare(self, batch: Batch) -> Batch:
        return batch

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.objective.parameters())

    def learning_rate(self, step: int) -> float:
        return LEARNING_RATE * (1 + math.cos(math.pi * step / self.steps)) / 2

    def _plan_read(self, positions: Sequence[int], number: int) -> BatchPlan:
        """Returns the plan of some tiles of a few images. It depends only on the seed, the rank and the number."""
        rng = np.random.default_rng([self.data.seed, ord(self.name), self.worker.rank, number])
        targets = self.data.targets_of(self.images.rows[positions])
        patterns: list[Pattern] = []
        if self.data.virtual:
            patterns, virtual_targets = self.data.virtual.draw(self.settings.virtual_stains * len(positions), rng)
            targets[: len(patterns)] = virtual_targets
        return BatchPlan([self.images.training[position] for position in positions], patterns, targets, rng)

    def _draw_images(self) -> list[np.ndarray]:
        """Draws the image of each tile, for one read after another. An image that will weigh more is drawn more."""
        rows = self.images.rows
        chances = np.sqrt(equal_weights(self.data.targets_of(rows), self.data.origins.iloc[rows]))
        n_tiles = math.ceil(count_tiles(self.settings, len(self.data.train_rows)) / self.worker.world_size)
        rng = np.random.default_rng([self.data.seed, self.worker.rank])
        drawn = np.sort(rng.choice(len(rows), n_tiles, p=chances / chances.sum()))  # so that a read opens few images
        return [rng.permutation(part) for part in np.array_split(drawn, math.ceil(n_tiles / TILES_PER_READ))]

    @cached_property
    def tiles(self) -> Tiles:
        """This worker's tiles, which its readers cut, paint and measure."""
        reads = self._draw_images()
        plans = [self._plan_read(positions.tolist(), number) for number, positions in enumerate(reads)]
        blocks = self.worker.map(partial(_read, self.settings.for_tiles()), plans)
        batches = on_device((unpacked(block["tiles"])[0] for block in blocks), self.worker.device)
        features = torch.cat([tile_features(batch, bf16=self.settings.bf16).cpu() for batch in batches])

        is_virtual = np.concatenate([np.arange(len(plan.images)) < len(plan.patterns) for plan in plans])
        origins = self.data.origins.iloc[self.images.rows[np.concatenate(reads)]].assign(is_virtual=is_virtual)
        return Tiles(features.numpy(), np.concatenate([plan.targets for plan in plans]), origins)

    def batches(self, first_step: int) -> Iterator[Arrays]:
        """Standardises the regressions' features, and returns all the tiles as the batch of every step."""
        batch = as_batch(self.tiles)
        if self.is_fresh:
            features = torch.from_numpy(batch["features"])
            for regression, own in self.objective.branch.with_their_features(features):
                regression.mean.copy_(own.mean(0))
                regression.spread.copy_(own.std(0, correction=0).clamp_min(LEAST_SPREAD))
        return repeat(batch)

    @cached_property
    def _validation_features(self) -> torch.Tensor:
        locator = Locator(self.settings, None, None, self.objective.branch)
        images = (image.stored.load().open() for image in self.images.validation)
        return torch.cat([locator.stain_features([stain_input(image, self.settings)]) for image in images])

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Returns the fraction of validation images for which this branch calls exactly the true locations."""
        if not len(self.data.validation_rows):
            return {}
        branch = self.objective.branch
        scores = branch(self._validation_features).softmax(-1) @ branch.sets
        return self.data.validation_metrics(scores.cpu().numpy(), bool(self.settings.multi_label))

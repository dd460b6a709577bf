"""Training DeePSLoc: branch D, then the patches that it places, then branch P."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lakeloc.contracts import Arrays, InputError, Stream, Worker
from lakeloc.evaluation.plan import SplitPlan
from lakeloc.evaluation.splits import TRAIN, VALIDATION, capped_sample, rows_by_value, share_of_rank
from lakeloc.images.batches import BatchSource, ViewSource
from lakeloc.images.calls import chosen
from lakeloc.images.loss import BranchObjective, PairMaker
from lakeloc.images.manifest import SEPARATOR
from lakeloc.images.network import Branch, DeePSLoc, branch_scores, make_backbone
from lakeloc.images.patches import place_patches
from lakeloc.images.settings import ImageSettings
from lakeloc.images.store import Place, places
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import StoredModel

FEWEST_STEPS = {"d": 80, "p": 400}
PASSES = {"d": 15, "p": 40}
MOST_STEPS = 50_000
MOST_VALIDATION_IMAGES, VALIDATION_PATCHES = 32, 3
WARMUP = 0.05


class Trainee(DeePSLoc):
    """The network, with the attention modules that only training needs."""

    def __init__(self, n_labels: int, settings: ImageSettings) -> None:
        super().__init__(n_labels, settings)
        self.pairs = torch.nn.ModuleDict({name: PairMaker(self.d.n_features) for name in ("d", "p")})


class ImageTask:
    def __init__(
        self, dataset: Dataset, plan: SplitPlan, settings: ImageSettings, seed: int, parent: StoredModel | None
    ) -> None:
        self.dataset, self.seed, self.parent, self.sets = dataset, seed, parent, plan.labels
        self.train_rows = plan.rows(TRAIN)
        self.validation_rows = capped_sample(
            plan.rows(VALIDATION), plan.labels, MOST_VALIDATION_IMAGES, np.random.default_rng(seed)
        )
        sets = [name.split(SEPARATOR) for name in plan.names]
        trained = [sets[number] for number in np.unique(self.sets[self.train_rows])]
        self.labels = list(dict.fromkeys([*(parent.card["labels"] if parent else []), *sorted(set(chain(*trained)))]))
        self.targets_of_set = np.array([[label in each for label in self.labels] for each in sets], np.float32)
        several = any(len(each) > 1 for each in trained)
        if several and settings.multi_label is False:
            raise InputError(f"{dataset} has images with several locations. Leave settings.multi_label unset.")
        self.settings = replace(settings, multi_label=several or bool(settings.multi_label))

    def prepare(self, stream: Stream) -> None:
        """The backbone's weights are fetched once, here, so that workers need no access to a hub."""
        self.places = [
            place
            for piece in self.dataset.pieces(np.zeros_like(self.sets))
            for place in places(self.dataset.lake, piece)
        ]
        settings = self.settings
        try:
            if settings.weights and not self.parent:
                with storage.local_copy(self.dataset.lake.resolve(settings.weights)) as path:
                    backbone = make_backbone(settings, pretrained=True, pretrained_cfg_overlay={"file": str(path)})
            else:
                backbone = make_backbone(settings, pretrained=settings.pretrained and not self.parent)
            with torch.no_grad():
                for side in (settings.view_size, settings.patch_size):
                    backbone.eval()(torch.zeros(1, 3, side, side))
        except Exception as error:  # timm, the hub and the weights' readers each have their own
            raise InputError(
                f"The backbone {settings.backbone} cannot be used: {str(error).splitlines()[0][:200]}. "
                "Give settings.backbone the "
                "name of a timm model that takes any image size; without access to the hub, "
                "give settings.weights a file."
            ) from None
        self.backbone_weights = backbone.state_dict() if settings.weights or settings.pretrained else None

    def build(self) -> Trainee:
        network = Trainee(len(self.labels), self.settings)
        if self.parent:
            self.parent.load_into(network)
        elif self.backbone_weights:
            network.d.backbone.load_state_dict(self.backbone_weights)
            network.p.backbone.load_state_dict(self.backbone_weights)
        return network

    def stages(self, network: Trainee, worker: Worker) -> Iterator["ImageStage"]:
        for name, branch in (("d", network.d), ("p", network.p)):
            objective = BranchObjective(branch, network.pairs[name], bool(self.settings.multi_label))  # type: ignore[arg-type]
            yield ImageStage(self, name, objective, network.d, worker)

    def finish(self, network: Trainee, worker: Worker) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        return {"settings": asdict(self.settings), "labels": self.labels}, {}


@dataclass
class ImageStage:
    task: ImageTask
    name: str
    objective: BranchObjective
    guide: Branch
    """Branch D, whose activation places the patches."""
    worker: Worker

    def __post_init__(self) -> None:
        settings = self.task.settings
        a_pass = len(self.task.train_rows) / (settings.batch_size * self.worker.world_size)
        by_size = min(MOST_STEPS, max(FEWEST_STEPS[self.name], math.ceil(PASSES[self.name] * a_pass)))
        self.steps = getattr(settings, f"{self.name}_steps") or math.ceil(settings.epochs * a_pass) or by_size

    def optimiser(self) -> torch.optim.Optimizer:
        return self.objective.optimiser()

    def learning_rate(self, step: int) -> float:
        settings, progress = self.task.settings, (step + 0.5) / self.steps
        if settings.schedule == "thirds":
            return settings.learning_rate * 0.1 ** int(3 * progress)
        return settings.learning_rate * min(progress / WARMUP, (1 + math.cos(math.pi * progress)) / 2)

    def _places(self, rows: np.ndarray) -> list[Place]:
        return [self.task.places[row] for row in rows]

    @torch.no_grad()
    def _corners(self, places: list[Place]) -> np.ndarray:
        corners, settings = [], self.task.settings
        settings = replace(settings, patches=settings.training_patches or settings.patches)
        for some_places, views in self.worker.stream(ViewSource(places, settings)):
            maps = self.guide.eval()(torch.from_numpy(views).to(self.worker.device)).features.mean(1).cpu().numpy()
            for place, view, activation in zip(some_places, views, maps, strict=True):
                corners.append(
                    [patch[:2] for patch in place_patches(activation, view, place.width, place.height, settings)]
                )
        return np.array(corners)

    def batches(self, first_step: int) -> Iterator[Arrays]:
        task, worker = self.task, self.worker
        rows = share_of_rank(task.train_rows, task.sets, worker.rank, worker.world_size)
        own, sets = self._places(rows), task.sets[rows]
        corners = self._corners(own) if self.name == "p" else None
        seed, steps = (task.seed, ord(self.name), worker.rank), range(first_step, self.steps)
        source = BatchSource(own, task.targets_of_set[sets], rows_by_value(sets), corners, task.settings, seed, steps)
        yield from chain.from_iterable(worker.stream(source))

    @cached_property
    def _validation_pixels(self) -> list[np.ndarray]:
        """For each image, its view or its first patches."""
        held, settings = self._places(self.task.validation_rows), self.task.settings
        if self.name == "d":
            return [np.array([place.open().view(settings.view_share, settings.view_size)]) for place in held]
        placed = zip(
            (place.open() for place in held), self._corners(held)[:, :VALIDATION_PATCHES].tolist(), strict=True
        )
        return [np.array([image.patch(x, y, settings.patch_size) for x, y in corners]) for image, corners in placed]

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        task, multi_label = self.task, self.objective.multi_label
        if not len(task.validation_rows):
            return {}
        views = (torch.from_numpy(pixels).to(self.worker.device) for pixels in self._validation_pixels)
        logits = torch.stack([self.objective.branch(pixels).logits for pixels in views])
        scores = branch_scores(logits[:, 0], logits, multi_label)["p"].cpu().numpy()
        right = chosen(scores, multi_label) == task.targets_of_set[task.sets[task.validation_rows]]
        return {"subset_accuracy" if multi_label else "accuracy": float(right.all(1).mean())}

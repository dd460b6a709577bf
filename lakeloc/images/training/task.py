"""Training DeePSLoc: branch D, then the patches that it places, then branch P."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import torch

from lakeloc.contracts import InputError, StorageError, Worker
from lakeloc.evaluation.plan import TrainingInputs
from lakeloc.evaluation.splits import TRAIN, VALIDATION, capped_sample
from lakeloc.images.annotating.locating import Locator
from lakeloc.images.model.network import DeePSLoc, make_backbone
from lakeloc.images.model.objective import BranchObjective, PairMaker
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.parts import stored_images
from lakeloc.images.store.records import SEPARATOR, ImageCard, ImageManifest
from lakeloc.images.training.batches import standard
from lakeloc.images.training.stage import ImageStage, LabelledImages
from lakeloc.lake import storage
from lakeloc.lake.datasets import rows_by_part
from lakeloc.lake.records import Provenance
from lakeloc.lake.root import Lake

MOST_VALIDATION_IMAGES = 32
TEMPERATURES = np.geomspace(0.25, 4, 25)


class TrainingNetwork(DeePSLoc):
    """With the attention modules that only training needs."""

    def __init__(self, n_labels: int, settings: ImageSettings) -> None:
        super().__init__(n_labels, settings)
        self.pairs = torch.nn.ModuleDict({name: PairMaker(self.d.n_features) for name in ("d", "p")})


class ImageTask:
    def __init__(self, inputs: TrainingInputs[ImageManifest, ImageCard]) -> None:
        dataset, plan, self.parent = inputs.dataset, inputs.plan, inputs.parent
        sets = [name.split(SEPARATOR) for name in plan.names]
        trained = [sets[number] for number in np.unique(plan.labels[plan.rows(TRAIN)])]
        inherited = self.parent.card.labels if self.parent else []
        self.labels = list(dict.fromkeys([*inherited, *sorted(set(chain(*trained)))]))
        several = any(len(each) > 1 for each in trained)
        if several and inputs.settings.multi_label is False:
            raise InputError(f"{dataset} has images with several locations. Leave settings.multi_label unset.")
        self.settings = replace(inputs.settings, multi_label=several or bool(inputs.settings.multi_label))
        self.backbone_weights = None if self.parent else _backbone_weights(dataset.lake, self.settings)
        everything = rows_by_part(dataset.manifest.parts, np.zeros_like(plan.labels))
        images = [image for own in everything for image in stored_images(dataset.lake, own)]
        if not self.settings.mpp and (known := [mpp for row in plan.rows(TRAIN) if (mpp := images[row].mpp)]):
            self.settings = replace(self.settings, mpp=round(float(np.median(known)), 4))
        targets = np.array([[label in each for label in self.labels] for each in sets], np.float32)
        rng = np.random.default_rng(inputs.seed)
        held = capped_sample(plan.rows(VALIDATION), plan.labels, MOST_VALIDATION_IMAGES, rng)
        self.data = LabelledImages(images, plan.labels, targets, plan.rows(TRAIN), held, inputs.seed)

    def build(self) -> TrainingNetwork:
        network = TrainingNetwork(len(self.labels), self.settings)
        if self.parent:
            self.parent.load_into(network)
        elif self.backbone_weights:
            network.d.backbone.load_state_dict(self.backbone_weights)
            network.p.backbone.load_state_dict(self.backbone_weights)
        return network

    def stages(self, network: TrainingNetwork, worker: Worker) -> Iterator[ImageStage]:
        for name, branch in (("d", network.d), ("p", network.p)):
            objective = BranchObjective(branch, network.pairs[name], bool(self.settings.multi_label))  # type: ignore[arg-type]
            yield ImageStage(name, objective, network.d, self.data, worker)

    def finish(self, last_stage: ImageStage, provenance: Provenance) -> tuple[ImageCard, dict[str, pa.Table]]:
        temperature = self._temperature(Locator(last_stage.guide, last_stage.objective.branch))
        return ImageCard(**dict(provenance), settings=self.settings, labels=self.labels, temperature=temperature), {}

    def _temperature(self, locator: Locator) -> float:
        """The divisor of the logits that makes the validation images' locations most likely."""
        data, multi_label = self.data, bool(self.settings.multi_label)
        if not len(rows := data.validation_rows):
            return 1
        findings = [locator.find([standard(data.images[row], self.settings)])[0] for row in rows]
        # A few images that are all right would ask for certainty, so one in every so many counts as wrong (Platt 1999).
        doubt, truth = 1 / (len(rows) + 2), data.targets[data.sets[rows]]
        targets = (1 - doubt) * truth + doubt / len(self.labels)

        def loss(temperature: float) -> float:
            scores = np.clip([each.scores(self.settings, temperature)["d+p"] for each in findings], 1e-6, 1 - 1e-6)
            return -(targets * np.log(scores) + multi_label * (1 - targets) * np.log(1 - scores)).sum()

        return float(min(TEMPERATURES, key=loss))


def _backbone_weights(lake: Lake, settings: ImageSettings) -> dict[str, torch.Tensor] | None:
    """They are fetched once, here, so that workers need no access to a hub."""
    try:
        if settings.weights:
            with storage.local_copy(lake.resolve(settings.weights)) as path:
                backbone = make_backbone(settings, pretrained=True, pretrained_cfg_overlay={"file": str(path)})
        else:
            backbone = make_backbone(settings, pretrained=settings.pretrained)
        with torch.no_grad():
            for side in (settings.view_size, settings.patch_size):
                backbone.eval()(torch.zeros(1, 3, side, side))
    except StorageError:
        raise
    except Exception as error:  # timm, the hub and the weights' readers each have their own
        raise InputError(
            f"The backbone {settings.backbone} cannot be used: {str(error).splitlines()[0][:200]}. "
            "Give settings.backbone the name of a timm model that takes any image size; "
            "without access to the hub, give settings.weights a file."
        ) from None
    return backbone.state_dict() if settings.weights or settings.pretrained else None

"""Training DeePSLoc: branch D, then the patches that it places, then branch P, then branch S."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import torch

from lakeloc import storage
from lakeloc.contracts import Worker
from lakeloc.errors import InputError, StorageError
from lakeloc.evaluation.plan import TrainingInputs
from lakeloc.evaluation.splits import TRAIN, VALIDATION, capped_sample
from lakeloc.images.annotating.locating import Locator
from lakeloc.images.annotating.preparing import model_input
from lakeloc.images.annotating.scoring import indicator_matrix
from lakeloc.images.model.network import DeePSLoc, make_backbone
from lakeloc.images.model.objective import BranchObjective, PairMaker, StainObjective
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.parts import StoredImage, stored_images
from lakeloc.images.store.records import SEPARATOR, ImageCard, ImageManifest
from lakeloc.images.store.scale import estimated_mpp
from lakeloc.images.training.stage import ImageStage, LabelledImages, WorkerImages
from lakeloc.images.training.stain_stage import StainStage
from lakeloc.images.training.virtual.sampler import VirtualStainSampler
from lakeloc.lake.records.cards import Provenance
from lakeloc.lake.records.datasets import rows_by_part
from lakeloc.lake.root import Lake
from lakeloc.tabular.sampling import evenly_spaced

MOST_VALIDATION_IMAGES = 32
IMAGES_FOR_THE_SCALE = 24
TEMPERATURES = np.geomspace(0.25, 4, 25)


class TrainingNetwork(DeePSLoc):
    """DeePSLoc with the attention modules that only the contrastive loss needs."""

    def __init__(self, n_labels: int, settings: ImageSettings, location_sets: np.ndarray) -> None:
        super().__init__(n_labels, settings, location_sets)
        paired = self.branches() if settings.beta else {}
        self.pairs = torch.nn.ModuleDict({name: PairMaker(branch.n_features) for name, branch in paired.items()})


class ImageTask:
    """The `TrainingTask` of images. Creating one settles the labels and settings, and fetches the backbone."""

    def __init__(self, inputs: TrainingInputs[ImageManifest, ImageCard]) -> None:
        dataset = inputs.dataset
        plan = inputs.plan
        train_rows = plan.rows(TRAIN)
        self.parent = inputs.parent

        label_sets = [name.split(SEPARATOR) for name in plan.names]
        trained_sets = [label_sets[number] for number in np.unique(plan.labels[train_rows])]
        trained_labels = sorted(set(chain(*trained_sets)))
        inherited_labels = self.parent.card.labels if self.parent else []
        self.labels = list(dict.fromkeys([*inherited_labels, *trained_labels, *inputs.settings.virtual_locations]))
        inherited_sets = self.parent.card.location_sets if self.parent else []
        all_sets = [*inherited_sets, *([label] for label in self.labels), *trained_sets]
        self.location_sets = list({frozenset(each): each for each in all_sets}.values())

        has_several_locations = any(len(label_set) > 1 for label_set in trained_sets)
        if has_several_locations and inputs.settings.multi_label is False:
            raise InputError(f"{dataset} has images with several locations. Leave settings.multi_label unset.")
        multi_label = has_several_locations or bool(inputs.settings.multi_label)
        self.settings = replace(inputs.settings, multi_label=multi_label)
        inherited_branches = self.parent.card.settings.branches if self.parent else ()
        self.is_s_fresh = "s" not in inherited_branches
        needs_backbone = "p" in self.settings.branches and "p" not in inherited_branches
        self.backbone_weights = _backbone_weights(dataset.lake, self.settings) if needs_backbone else None

        all_rows = rows_by_part(dataset.manifest.parts, np.zeros_like(plan.labels))
        images = [image for part_rows in all_rows for image in stored_images(dataset.lake, part_rows)]
        indexes = [part_rows.index(dataset.lake, ["study", "protein"]) for part_rows in all_rows]
        origins = pa.concat_tables(indexes).to_pandas().fillna("")
        locations_of_images = [label_sets[number] for number in plan.labels[train_rows]]
        self.n_proteins = _count_proteins(origins["protein"].iloc[train_rows].tolist(), locations_of_images)
        if self.parent:  # its own proteins may be the same ones
            self.n_proteins = dict(Counter(self.n_proteins) | Counter(self.parent.card.n_proteins))

        if not self.settings.mpp:
            self.settings = _with_median_mpp(self.settings, [images[row] for row in train_rows])
        virtual = None
        if self.settings.virtual_stains:
            virtual = VirtualStainSampler.from_known_locations(self.labels, multi_label)
        if not virtual:
            self.settings = _without_virtual_stains(self.settings)

        targets = indicator_matrix(label_sets, self.labels).astype(np.float32)
        rng = np.random.default_rng(inputs.seed)
        validation_rows = capped_sample(plan.rows(VALIDATION), plan.labels, MOST_VALIDATION_IMAGES, rng)
        self.data = LabelledImages(
            images, plan.labels, targets, train_rows, validation_rows, inputs.seed, virtual, origins
        )

    def build(self) -> TrainingNetwork:
        """Returns the network to train, with the parent's weights or the pretrained backbone's, if there are any."""
        network = TrainingNetwork(len(self.labels), self.settings, indicator_matrix(self.location_sets, self.labels))
        if self.backbone_weights:
            for branch in network.branches().values():
                branch.backbone.load_state_dict(self.backbone_weights)
        if self.parent:
            self.parent.load_into(network)
        if network.s is not None:
            for regression in (network.s.pooled, network.s.measured):
                regression.prior.copy_(regression.weight.detach())
        return network

    def stages(self, network: TrainingNetwork, worker: Worker) -> Iterator[ImageStage | StainStage]:
        """Yields the stage of each branch that the model has."""
        self.locator = Locator(self.settings, network.d, network.p, network.s)
        multi_label = bool(self.settings.multi_label)
        images = WorkerImages(self.data, self.settings, worker)
        for name, branch in network.branches().items():
            objective = BranchObjective(branch, getattr(network.pairs, name, None), multi_label)
            yield ImageStage(name, objective, network.d, images)
        if network.s is not None:
            images = WorkerImages(self.data, self.settings.for_tiles(), worker)
            yield StainStage(StainObjective(network.s), images, is_fresh=self.is_s_fresh)

    def finish(self, last_stage: object, provenance: Provenance) -> tuple[ImageCard, dict[str, pa.Table]]:
        """Calibrates the trained model, and returns its card. A model of images has no tables of its own."""
        temperature = self._fit_temperature()
        card = ImageCard(
            **dict(provenance),
            settings=self.settings,
            labels=self.labels,
            temperature=temperature,
            location_sets=self.location_sets if self.settings.s_weight else [],
            n_proteins=self.n_proteins,
        )
        return card, {}

    def _fit_temperature(self) -> float:
        """Returns the divisor of the logits that makes the validation images' locations most likely."""
        rows = self.data.validation_rows
        if not len(rows):
            return 1

        findings = []
        for row in rows:
            findings += self.locator.run([model_input(self.data.images[row].load().open(), self.settings)])

        # A few images that are all right would ask for certainty, so one in every so many counts as wrong (Platt 1999).
        smoothing = 1 / (len(rows) + 2)
        targets = (1 - smoothing) * self.data.targets_of(rows) + smoothing / len(self.labels)

        def cross_entropy(temperature: float) -> float:
            unclipped = [finding.scores(self.settings, temperature)["d+p"] for finding in findings]
            scores = np.clip(unclipped, 1e-6, 1 - 1e-6)
            log_likelihoods = targets * np.log(scores)
            if self.settings.multi_label:
                log_likelihoods = log_likelihoods + (1 - targets) * np.log(1 - scores)
            return -log_likelihoods.sum()

        return float(min(TEMPERATURES, key=cross_entropy))


def _count_proteins(proteins: list[str], locations_of_images: list[list[str]]) -> dict[str, int]:
    """Returns each location's number of proteins, from each image's protein and locations."""
    proteins_at: dict[str, set[str]] = defaultdict(set)
    for protein, locations in zip(proteins, locations_of_images, strict=True):
        if protein:
            for location in locations:
                proteins_at[location].add(protein)
    return {location: len(proteins_at[location]) for location in sorted(proteins_at)}


def _without_virtual_stains(settings: ImageSettings) -> ImageSettings:
    """Returns the settings for labels of which lakeloc cannot tell where in the cell they lie."""
    if settings.virtual_locations:
        remedy = "Give every location its name in the Human Protein Atlas, or Nuclear, Cytoplasmic or Membranous."
        raise InputError(f"settings.virtual_locations needs locations whose compartment is known. {remedy}")
    return replace(settings, virtual_stains=0)


def _with_median_mpp(settings: ImageSettings, images: list[StoredImage]) -> ImageSettings:
    """Returns the settings with the images' median microns a pixel: as they tell, or else as their nuclei suggest."""
    known_mpps = [image.mpp for image in images if image.mpp]
    if not known_mpps and settings.estimate_scale:
        sample = evenly_spaced(images, IMAGES_FOR_THE_SCALE)
        known_mpps = [mpp for image in sample if (mpp := estimated_mpp(image.open()))]
    if not known_mpps:
        return settings
    return replace(settings, mpp=round(float(np.median(known_mpps)), 4))


def _backbone_weights(lake: Lake, settings: ImageSettings) -> dict[str, torch.Tensor] | None:
    """Returns the backbone's pretrained weights, if it has any, and checks that it takes each size of picture.

    The weights are fetched once, in the driver, so that workers need no access to a hub.
    """
    try:
        if settings.weights:
            with storage.local_copy(lake.resolve(settings.weights)) as path:
                backbone = make_backbone(settings, pretrained=True, pretrained_cfg_overlay={"file": str(path)})
        else:
            backbone = make_backbone(settings, pretrained=settings.pretrained)

        with torch.no_grad():
            for side in (settings.view_size, settings.patch_size, settings.training_patch_size):
                backbone.eval()(torch.zeros(1, 3, side, side))
    except StorageError:
        raise
    except Exception as error:  # timm, the hub and the weights' readers each have their own
        cause = str(error).splitlines()[0][:200]
        raise InputError(
            f"The backbone {settings.backbone} cannot be used: {cause}. "
            "Give settings.backbone the name of a timm model that takes any image size; "
            "without access to the hub, give settings.weights a file."
        ) from None

    return backbone.state_dict() if settings.weights or settings.pretrained else None

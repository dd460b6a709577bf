"""The two branches at work on some images: where D sends P, and what both then say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lakeloc.devices import on_device
from lakeloc.images.annotating.patches import Patch, guiding_map
from lakeloc.images.annotating.preparing import Cutout, NetworkInput, cut_out, map_shape, network_input
from lakeloc.images.model.network import Branch, BranchOutput, branch_scores, chance_of_any_label
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.standard import StandardImage

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # on a CPU, larger batches fall out of its cache
LEAST_FIT = 0.75  # above a half, since any real stain looks more like the real training crops than like a virtual one
LEAST_FIT_OF_SEVERAL = 0.5  # doubt between labels lowers a multi-label model's fit too


@dataclass(frozen=True)
class Finding:
    """The two branches' output for one image: its patches, and each branch's logits."""

    patches: list[Patch]
    """The places of the patches, in the image's own pixels."""
    d_logits: torch.Tensor | None
    p_logits: torch.Tensor
    stain_weights: np.ndarray | None
    """How much each row of `p_logits` counts; None if all count alike."""

    def _chances_of_known_pattern(self, settings: ImageSettings) -> np.ndarray:
        """Returns for each of branch P's pictures the probability that its pattern is one of the model's."""
        if not settings.virtual_stains:
            return np.ones(len(self.p_logits), np.float32)
        return chance_of_any_label(self.p_logits, bool(settings.multi_label)).numpy()

    def fit(self, settings: ImageSettings) -> float:
        """Returns the share of the stain whose pattern is one of the model's."""
        return float(np.average(self._chances_of_known_pattern(settings), weights=self.stain_weights))

    def fits(self, settings: ImageSettings) -> bool:
        """Returns whether enough of the stain has one of the model's patterns for a call."""
        return self.fit(settings) >= (LEAST_FIT_OF_SEVERAL if settings.multi_label else LEAST_FIT)

    def scores(self, settings: ImageSettings, temperature: float) -> dict[str, np.ndarray]:
        """Returns each label's probability at this temperature, by branch D, by branch P, and by both."""
        d_logits = None if self.d_logits is None else self.d_logits[None] / temperature
        p_logits = self.p_logits[None] / temperature
        weights = None
        if self.stain_weights is not None:
            weights = torch.from_numpy(self.stain_weights * self._chances_of_known_pattern(settings).clip(1e-6))[None]
        batch_scores = branch_scores(d_logits, p_logits, bool(settings.multi_label), settings.d_weight, weights)
        return {branch: scores[0].numpy() for branch, scores in batch_scores.items()}


class Locator:
    """Runs both branches on images: D on each whole view, and then P on the patches that D's map places."""

    def __init__(self, d: Branch | None, p: Branch, batch_size: int | None = None) -> None:
        self.d = d
        self.p = p
        self.settings = p.settings
        self.batch_size = batch_size
        self.p_logits: Callable[[np.ndarray], torch.Tensor] = self._unquantised_p_logits
        """The function from patches to branch P's logits. A quantised one may replace it."""

    def _run_in_batches(self, branch: Branch, pixels: np.ndarray) -> list[BranchOutput]:
        """Runs a branch on pictures, in batches of a size that suits its device, and returns each batch's output."""
        device = branch.mean.device
        pixels_per_picture = pixels[0, ..., 0].size
        size = self.batch_size or max(1, PIXELS_AT_ONCE[device.type] // pixels_per_picture)
        arrays = ({"pixels": pixels[start : start + size]} for start in range(0, len(pixels), size))
        return [branch(batch["pixels"]) for batch in on_device(arrays, device)]

    def _unquantised_p_logits(self, patches: np.ndarray) -> torch.Tensor:
        outputs = self._run_in_batches(self.p, patches)
        return torch.cat([output.logits for output in outputs]).cpu()

    @torch.no_grad()
    def _activations(self, views: np.ndarray) -> tuple[np.ndarray, Sequence[torch.Tensor | None]]:
        """Returns for each view branch D's activation and its logits; zeros and None, if the model has no D."""
        if self.d is None:
            return np.zeros((len(views), *map_shape(self.settings))), [None] * len(views)

        outputs = self._run_in_batches(self.d, views)
        activations = torch.cat([output.features.mean(1) for output in outputs]).cpu().numpy()
        logits = torch.cat([output.logits for output in outputs]).cpu()
        return activations, logits.unbind()

    def heatmaps(self, views: np.ndarray) -> list[np.ndarray]:
        """Returns for each view the map that places its patches."""
        activations, _ = self._activations(views)
        return [guiding_map(each, view, self.settings) for each, view in zip(activations, views, strict=True)]

    def run_branch_d(self, inputs: Sequence[NetworkInput]) -> tuple[list[Cutout], Sequence[torch.Tensor | None]]:
        """Returns what branch P reads of each image, and branch D's logits. Patches that waited for D are cut now."""
        activations, logits = self._activations(np.array([each.view for each in inputs]))
        cutouts = [
            cutout if isinstance(cutout, Cutout) else cut_out(cutout, view, activation, self.settings)
            for (view, cutout), activation in zip(inputs, activations, strict=True)
        ]
        return cutouts, logits

    @torch.no_grad()
    def run(self, inputs: Sequence[NetworkInput]) -> list[Finding]:
        """Returns a finding for each image, from both branches."""
        cutouts, d_logits = self.run_branch_d(inputs)

        # Branch P takes the pictures of all the images as one list.
        pictures = np.concatenate([cutout.pictures for cutout in cutouts])
        p_logits = self.p_logits(pictures).unflatten(0, (len(inputs), -1))
        return [
            Finding(cutout.patches, of_d, of_p, cutout.stain_weights)
            for cutout, of_d, of_p in zip(cutouts, d_logits, p_logits, strict=True)
        ]

    def find(self, images: Sequence[StandardImage]) -> list[Finding]:
        """Prepares the images on this thread, and returns a finding for each."""
        return self.run([network_input(image, self.settings) for image in images])

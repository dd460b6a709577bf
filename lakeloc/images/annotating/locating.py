"""The two branches at work on some images: where D sends P, and what both then say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lakeloc.devices import on_device
from lakeloc.images.annotating.patches import Patch, guiding_map, place_patches, stained_squares
from lakeloc.images.model.network import Branch, BranchOutput, branch_scores, chance_of_any_label
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.standard import StandardImage

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # on a CPU, larger batches fall out of its cache
MAP_SHAPE_WITHOUT_D = 16, 16
LEAST_FIT = 0.75  # above a half, since any real stain looks more like the real training crops than like a virtual one
LEAST_FIT_OF_SEVERAL = 0.5  # doubt between labels lowers a multi-label model's fit too


@dataclass(frozen=True)
class Finding:
    """The two branches' output for one image: its patches, their pixels, and each branch's logits."""

    patches: list[Patch]
    """The places of the patches, in the model's pixels."""
    pixels: np.ndarray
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
    def run_branch_d(self, views: np.ndarray) -> tuple[list[np.ndarray], Sequence[torch.Tensor | None]]:
        """Returns for each view the map that places its patches, and branch D's logits if the model has it."""
        if self.d is None:
            no_activation = np.zeros(MAP_SHAPE_WITHOUT_D)
            heatmaps = [guiding_map(no_activation, view, self.settings) for view in views]
            return heatmaps, [None] * len(views)

        outputs = self._run_in_batches(self.d, views)
        activations = torch.cat([output.features.mean(1) for output in outputs]).cpu().numpy()
        heatmaps = [
            guiding_map(activation, view, self.settings) for activation, view in zip(activations, views, strict=True)
        ]
        logits = torch.cat([output.logits for output in outputs]).cpu()
        return heatmaps, logits.unbind()

    @torch.no_grad()
    def find(self, images: Sequence[StandardImage]) -> list[Finding]:
        """Returns a finding for each image, from both branches."""
        views = np.array([image.view(self.settings) for image in images])
        heatmaps, d_logits = self.run_branch_d(views)

        patches_by_image = [
            place_patches(heatmap, view, *image.size, self.settings)
            for image, heatmap, view in zip(images, heatmaps, views, strict=True)
        ]
        pixels = np.array(
            [_cut_patches(image, patches) for image, patches in zip(images, patches_by_image, strict=True)]
        )

        # Branch P takes the pictures of all the images as one list.
        pictures, weights = zip(*(stained_squares(patches, self.settings) for patches in pixels), strict=True)
        p_logits = self.p_logits(np.concatenate(pictures)).unflatten(0, (len(images), -1))
        return list(map(Finding, patches_by_image, pixels, d_logits, p_logits, weights))


def _cut_patches(image: StandardImage, patches: Sequence[Patch]) -> list[np.ndarray]:
    """Returns the pixels of each patch."""
    return [image.patch(patch.x, patch.y, patch.size) for patch in patches]

"""The two branches at work on some images: where D sends P, and what both then say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lakeloc.devices import on_device
from lakeloc.images.annotating.patches import Patch, guiding_map, place_patches
from lakeloc.images.model.network import Branch, BranchOutput, branch_scores
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.standard import StandardImage

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # on a CPU, larger batches fall out of its cache


@dataclass(frozen=True)
class Finding:
    patches: list[Patch]
    """In the model's pixels."""
    pixels: np.ndarray
    d_logits: torch.Tensor
    p_logits: torch.Tensor

    def scores(self, settings: ImageSettings, temperature: float) -> dict[str, np.ndarray]:
        d, p = self.d_logits[None] / temperature, self.p_logits[None] / temperature
        found = branch_scores(d, p, bool(settings.multi_label), settings.d_weight)
        return {name: each[0].numpy() for name, each in found.items()}


class Locator:
    def __init__(self, d: Branch, p: Branch, batch_size: int | None = None) -> None:
        self.d, self.p, self.settings, self.batch_size = d, p, d.settings, batch_size
        self.p_logits: Callable[[np.ndarray], torch.Tensor] = self._exact_logits

    def _run(self, branch: Branch, pixels: np.ndarray) -> list[BranchOutput]:
        device = branch.mean.device
        size = self.batch_size or max(1, PIXELS_AT_ONCE[device.type] // pixels[0, ..., 0].size)
        arrays = ({"pixels": pixels[start : start + size]} for start in range(0, len(pixels), size))
        return [branch(batch["pixels"]) for batch in on_device(arrays, device)]

    def _exact_logits(self, patches: np.ndarray) -> torch.Tensor:
        return torch.cat([each.logits for each in self._run(self.p, patches)]).cpu()

    @torch.no_grad()
    def look(self, views: np.ndarray) -> tuple[list[np.ndarray], torch.Tensor]:
        """The maps that place the patches, and branch D's logits."""
        outputs = self._run(self.d, views)
        activations = torch.cat([each.features.mean(1) for each in outputs]).cpu().numpy()
        maps = [guiding_map(each, view, self.settings) for each, view in zip(activations, views, strict=True)]
        return maps, torch.cat([each.logits for each in outputs]).cpu()

    @torch.no_grad()
    def find(self, images: Sequence[StandardImage]) -> list[Finding]:
        maps, d_logits = self.look(views := np.array([image.view(self.settings) for image in images]))
        seen = zip(images, maps, views, strict=True)
        placed = [place_patches(heat, view, *image.size, self.settings) for image, heat, view in seen]
        pixels = np.array([[image.patch(*at[:3]) for at in own] for image, own in zip(images, placed, strict=True)])
        p_logits = self.p_logits(pixels.reshape(-1, *pixels.shape[2:]))
        return list(map(Finding, placed, pixels, d_logits, p_logits.unflatten(0, (len(images), -1))))

"""The branches at work on some images: where D sends P, and what all then say."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from lakeloc.contracts import Arrays
from lakeloc.devices import on_device
from lakeloc.images.annotating.patches import Patch, guiding_map
from lakeloc.images.annotating.preparing import Cutout, ModelInput, NetworkInput, StainInput, cut_out, map_shape
from lakeloc.images.model.network import Branch, BranchOutput, branch_scores, chance_of_any_label
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.model.stain_branch import StainBranch, tile_features

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # on a CPU, larger batches fall out of its cache
LEAST_FIT = 0.75  # above a half, since any real stain looks more like the real training crops than like a virtual one
LEAST_FIT_OF_SEVERAL = 0.5  # doubt between labels lowers a multi-label model's fit too


@dataclass(frozen=True)
class Finding:
    """The branches' output for one image: its patches, and the logits of each branch that the model has."""

    patches: list[Patch]
    """The places of the patches, in the image's own pixels."""
    d_logits: torch.Tensor | None = None
    p_logits: torch.Tensor | None = None
    stain_weights: np.ndarray | None = None
    """How much each row of `p_logits` counts; None if all count alike."""
    s_logits: torch.Tensor | None = None
    """A logit for each of `s_sets`, which is sets × labels."""
    s_sets: torch.Tensor | None = None

    def _chances_of_known_pattern(self, settings: ImageSettings) -> np.ndarray:
        """Returns for each of branch P's pictures the probability that its pattern is one of the model's."""
        assert self.p_logits is not None
        if not settings.virtual_stains:
            return np.ones(len(self.p_logits), np.float32)
        return chance_of_any_label(self.p_logits, bool(settings.multi_label)).numpy()

    def fit(self, settings: ImageSettings) -> float:
        """Returns the share of the stain whose pattern is one of the model's. P tells that better than S does."""
        if self.p_logits is not None:
            return float(np.average(self._chances_of_known_pattern(settings), weights=self.stain_weights))
        assert self.s_logits is not None
        return float(chance_of_any_label(self.s_logits, multi_label=False)) if settings.virtual_stains else 1

    def fits(self, settings: ImageSettings) -> bool:
        """Returns whether enough of the stain has one of the model's patterns for a call."""
        return self.fit(settings) >= (LEAST_FIT_OF_SEVERAL if settings.multi_label else LEAST_FIT)

    def _scores_of_networks(self, settings: ImageSettings, temperature: float) -> dict[str, np.ndarray]:
        """Returns each label's probability by branch D, by branch P, and by both."""
        if self.p_logits is None:
            return {}
        d_logits = None if self.d_logits is None else self.d_logits[None] / temperature
        p_logits = self.p_logits[None] / temperature
        weights = None
        if self.stain_weights is not None:
            chances = self._chances_of_known_pattern(settings)
            weights = torch.from_numpy(self.stain_weights * chances.clip(1e-6))[None]
        batch_scores = branch_scores(d_logits, p_logits, bool(settings.multi_label), settings.d_weight, weights)
        return {branch: scores[0].numpy() for branch, scores in batch_scores.items()}

    def scores(self, settings: ImageSettings, temperature: float) -> dict[str, np.ndarray]:
        """Returns each label's probability at this temperature by each branch, and under "d+p" by all together."""
        scores = self._scores_of_networks(settings, temperature)
        if self.s_logits is not None and self.s_sets is not None:
            scores["s"] = ((self.s_logits / temperature).softmax(-1) @ self.s_sets).numpy()
            scores["d+p"] = settings.s_weight * scores["s"] + (1 - settings.s_weight) * scores.get("d+p", 0)
        return scores


def _in_batches(arrays: Arrays, size: int) -> Iterator[Arrays]:
    """Yields so many pictures at a time, each with its rows of the other arrays."""
    for start in range(0, len(arrays["pixels"]), size):
        yield {name: values[start : start + size] for name, values in arrays.items()}


class Locator:
    """Runs a model's branches on images: D on each whole view, P on the patches that D's map places, and S on tiles."""

    def __init__(
        self,
        settings: ImageSettings,
        d: Branch | None,
        p: Branch | None,
        s: StainBranch | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.d = d
        self.p = p
        self.s = s
        self.settings = settings
        self.batch_size = batch_size
        self.p_logits: Callable[[np.ndarray], torch.Tensor] = self._unquantised_p_logits
        """The function from patches to branch P's logits. A quantised one may replace it."""

    def _run_in_batches(self, branch: Branch, pixels: np.ndarray) -> list[BranchOutput]:
        """Runs a branch on pictures, in batches of a size that suits its device, and returns each batch's output."""
        device = branch.mean.device
        pixels_per_picture = pixels[0, ..., 0].size
        size = self.batch_size or max(1, PIXELS_AT_ONCE[device.type] // pixels_per_picture)
        return [branch(batch["pixels"]) for batch in on_device(_in_batches({"pixels": pixels}, size), device)]

    def _unquantised_p_logits(self, patches: np.ndarray) -> torch.Tensor:
        assert self.p is not None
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

    def _run_networks(self, inputs: Sequence[NetworkInput]) -> list[Finding]:
        """Returns a finding for each image, from the branches D and P."""
        cutouts, d_logits = self.run_branch_d(inputs)

        # Branch P takes the pictures of all the images as one list.
        pictures = np.concatenate([cutout.pictures for cutout in cutouts])
        p_logits = self.p_logits(pictures).unflatten(0, (len(inputs), -1))
        return [
            Finding(cutout.patches, of_d, of_p, cutout.stain_weights)
            for cutout, of_d, of_p in zip(cutouts, d_logits, p_logits, strict=True)
        ]

    def stain_features(self, inputs: Sequence[StainInput]) -> torch.Tensor:
        """Returns images × features for branch S. It is linear, so it reads the weighted mean of an image's tiles."""
        assert self.s is not None
        device = self.s.pooled.mean.device
        shares = np.array([each.shares for each in inputs], np.float32)
        tiles = {}
        for name in inputs[0].tiles:
            tiles[name] = np.concatenate([each.tiles[name] for each in inputs])
        size = self.batch_size or PIXELS_AT_ONCE[device.type] // tiles["dab"][0].size
        batches = on_device(_in_batches(tiles, size), device)
        features = torch.cat([tile_features(batch, bf16=self.settings.bf16) for batch in batches])
        return (features.unflatten(0, shares.shape) * features.new_tensor(shares)[..., None]).sum(1)

    @torch.no_grad()
    def run(self, inputs: Sequence[ModelInput]) -> list[Finding]:
        """Returns a finding for each image, from all branches."""
        of_networks = [each.of_networks for each in inputs if each.of_networks]
        of_s = [each.of_s for each in inputs if each.of_s]
        findings = self._run_networks(of_networks) if of_networks else [Finding(each.patches) for each in of_s]
        if self.s is None:
            return findings
        s_logits = self.s(self.stain_features(of_s)).cpu()
        sets = self.s.sets.cpu()
        return [replace(each, s_logits=logits, s_sets=sets) for each, logits in zip(findings, s_logits, strict=True)]

"""Branch S: logistic regressions on frozen features that are pooled where the stain is, and on measurements of it.

With few proteins, a network that is trained learns their tissues and their scanner. These features carry over.
"""

from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.contracts import Batch
from lakeloc.devices import mixed_precision
from lakeloc.images.model.settings import N_MEASUREMENTS, TILE_SIDE, ImageSettings

BACKBONE_FILE = Path(__file__).with_name("dinov2") / "weights.safetensors"
"""Every model's regressions rest on these weights, so they must never change."""
STEP = ".step"
"""The suffix of the tensor that tells what one unit is worth in each row of a matrix of eight bits."""
TOKEN_SIDE = 14
WIDTH = 384
BLOCKS = 9
PENALTIES = 0.05, 0.01
"""The strength of the ridge, for the frozen features and for the measurements."""
CONFIDENCE = 2
"""The factor on an image's logits. They are fitted on single tiles, and several tiles are more evidence than one."""


def untrained_backbone() -> VisionTransformer:
    """Returns DINOv2-small up to the block that is pooled."""
    shape = {"embed_dim": WIDTH, "depth": BLOCKS, "num_heads": 6}
    return VisionTransformer(TILE_SIDE, TOKEN_SIDE, num_classes=0, init_values=1, weight_init="skip", **shape)


@cache
def frozen_backbone(device: torch.device) -> VisionTransformer:
    """Returns the backbone that ships with lakeloc. All models share it, and none stores it."""
    with torch.device("meta"):
        backbone = untrained_backbone()
    stored = load_file(BACKBONE_FILE)
    weights = {name: stored[name] * stored.get(name + STEP, 1) for name in backbone.state_dict()}
    backbone.load_state_dict(weights, assign=True)
    return backbone.requires_grad_(False).eval().to(device)


@torch.no_grad()
def tile_features(tiles: Batch, *, bf16: bool) -> Tensor:
    """Returns tiles × features: the backbone's tokens, each weighed by its DAB, and then the measurements."""
    pixels = tiles["pixels"] / 255
    normalised = (pixels - pixels.new_tensor(IMAGENET_DEFAULT_MEAN)) / pixels.new_tensor(IMAGENET_DEFAULT_STD)
    inputs = normalised.permute(0, 3, 1, 2)
    backbone = frozen_backbone(inputs.device)
    with mixed_precision(inputs.device, wanted=bf16):
        (tokens,) = backbone.forward_intermediates(inputs, indices=1, intermediates_only=True)

    dab = F.avg_pool2d(tiles["dab"][:, None], TOKEN_SIDE)
    pooled = (tokens.float() * dab).sum((2, 3)) / dab.sum((2, 3))
    return torch.cat([pooled, tiles["measurements"]], 1)


class Regression(nn.Module):
    """A logistic regression on standardised features."""

    mean: Tensor
    spread: Tensor
    prior: Tensor

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_classes, n_features))
        self.bias = nn.Parameter(torch.zeros(n_classes))
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("spread", torch.ones(n_features))
        self.register_buffer("prior", torch.zeros(n_classes, n_features))  # the penalty pulls the weights towards it

    def forward(self, features: Tensor) -> Tensor:
        return F.linear((features - self.mean) / self.spread, self.weight, self.bias)


class StainBranch(nn.Module):
    """The two regressions of branch S. Their classes are sets of locations, which `sets` has as sets × labels.

    With a decision for each location, doubt between two would look the same as a stain in both.
    """

    sets: Tensor

    def __init__(self, sets: Tensor, settings: ImageSettings) -> None:
        super().__init__()
        self.settings = settings
        self.pooled = Regression(WIDTH, len(sets))
        self.measured = Regression(N_MEASUREMENTS, len(sets))
        self.register_buffer("sets", sets.float(), persistent=False)

    def with_their_features(self, features: Tensor) -> list[tuple[Regression, Tensor]]:
        """Returns each regression with its own columns of what `tile_features` returns."""
        return [(self.pooled, features[:, :WIDTH]), (self.measured, features[:, WIDTH:])]

    def forward(self, features: Tensor) -> Tensor:
        """Returns logits of images × sets, as a weighted mean of both regressions'."""
        pooled, measured = (regression(own) for regression, own in self.with_their_features(features))
        return CONFIDENCE * pooled.lerp(measured, self.settings.measured_share)

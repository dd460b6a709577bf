"""DeePSLoc (Liu, Wang and Du 2022): two branches of one shape. D sees the whole core, and P patches of it.

lakeloc adds a third, S, which reads the stain with frozen features.
"""

from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import timm
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lakeloc.devices import mixed_precision
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.model.stain_branch import StainBranch

DILATIONS = (2, 4)
PROBE_SIZE = 64


class BranchOutput(NamedTuple):
    """A branch's output for a batch of pictures."""

    features: Tensor
    """The backbone's last stage."""
    embedding: Tensor
    logits: Tensor


def make_backbone(settings: ImageSettings, **source: Any) -> Any:
    """Returns timm's backbone without its dropped stages. `source` tells timm where the weights come from.

    A transformer is told to take any size of image, through whichever options it understands.
    """
    last_stage = -1 - settings.dropped_stages
    create = partial(timm.create_model, settings.backbone, features_only=True, out_indices=(last_stage,))
    for any_size in ({"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}):
        with suppress(TypeError):
            return create(**any_size, **source)
    return create(**source)


def _conv_block(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    """Returns a convolution that keeps the map's size, with a batch norm and a ReLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class AtrousPyramid(nn.Module):
    """Atrous spatial pyramid pooling: convolutions of several dilations and a global mean, joined into one map."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        pointwise = _conv_block(inputs, channels)
        dilated = [_conv_block(inputs, channels, 3, dilation) for dilation in DILATIONS]
        self.local = nn.ModuleList([pointwise, *dilated])
        self.pooled = _conv_block(inputs, channels)
        self.join = _conv_block((len(self.local) + 1) * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        maps = [block(features) for block in self.local]
        pooled = self.pooled(features.mean((2, 3), keepdim=True)).expand_as(maps[0])
        return self.join(torch.cat([*maps, pooled], 1))


class Branch(nn.Module):
    """One of the two networks: a backbone, an atrous pyramid, and a linear classifier of the pyramid's mean."""

    worth_compiling = True
    mean: Tensor
    spread: Tensor

    def __init__(self, n_labels: int, settings: ImageSettings) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = make_backbone(settings)
        self.n_features = self.backbone.feature_info.channels()[-1]
        self.channels_last = str(getattr(self.backbone, "output_fmt", "")).endswith("NHWC")
        self.pyramid: nn.Module = AtrousPyramid(self.n_features, settings.channels)
        self.classifier = nn.Linear(settings.channels, n_labels)

        # The backbone's own normalisation of its input, on the scale of bytes.
        config = self.backbone.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(1, 3, 1, 1))
        self.register_buffer("spread", 255 * torch.tensor(config["std"]).view(1, 3, 1, 1))

        weights = list(self.backbone.parameters())
        n_frozen = round(settings.frozen_share * len(weights))
        for weight in weights[:n_frozen]:
            weight.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def freeze_unused_weights(self) -> None:
        """Freezes the weights of the dropped stages, which some of timm's backbones keep.

        They get no gradient, and several workers would wait for one.
        """
        weights = [weight for weight in self.backbone.parameters() if weight.requires_grad]
        if not weights:
            return
        self.backbone.eval()  # so that no statistic of a norm moves
        features = self.backbone(self.mean.new_zeros(1, 3, PROBE_SIZE, PROBE_SIZE))[-1]
        self.train(self.training)
        gradients = torch.autograd.grad(features.sum(), weights, allow_unused=True) if features.requires_grad else []
        for weight, gradient in zip_longest(weights, gradients):
            weight.requires_grad_(gradient is not None)

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode. With `frozen_norms`, the backbone stays in evaluation mode."""
        super().train(mode)
        self.backbone.train(mode and not self.settings.frozen_norms)
        return self

    def normalise_input(self, pixels: Tensor) -> Tensor:
        """Turns bytes of images × height × width × 3 into the backbone's input, of images × 3 × height × width."""
        # By whole rows, since broadcasting over three colours is several times slower.
        width = pixels.shape[2]
        mean = self.mean.flatten().repeat(width, 1)
        spread = self.spread.flatten().repeat(width, 1)
        return pixels.to(mean.dtype, copy=True).sub_(mean).div_(spread).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> BranchOutput:
        """Runs the branch on bytes of images × height × width × 3."""
        return self.forward_normalised(self.normalise_input(pixels), bf16=self.settings.bf16)

    def forward_normalised(self, inputs: Tensor, *, bf16: bool = False) -> BranchOutput:
        """Runs the branch on what `normalise_input` returns."""
        with mixed_precision(inputs.device, wanted=bf16):
            features = self.backbone(inputs)[-1]
            if self.channels_last:
                features = features.permute(0, 3, 1, 2)
            embedding = self.pyramid(features).float().mean((2, 3))
        return BranchOutput(features.float(), embedding, self.classifier(embedding))

    def fuse(self) -> None:
        """Folds each batch norm into its convolution, for inference."""
        from torch.fx.experimental.optimization import fuse

        self.eval()
        self.pyramid = fuse(self.pyramid, inplace=True)
        # Not every backbone can be traced.
        with suppress(torch.fx.proxy.TraceError, TypeError, RuntimeError, AssertionError):
            self.backbone = fuse(self.backbone, inplace=True)
        self.to(memory_format=torch.channels_last)


class DeePSLoc(nn.Module):
    """The whole model: branch D for the downsampled image, branch P for patches of it, and branch S."""

    def __init__(self, n_labels: int, settings: ImageSettings, location_sets: ArrayLike = ()) -> None:
        super().__init__()
        self.d = Branch(n_labels, settings) if "d" in settings.branches else None
        self.p = Branch(n_labels, settings) if "p" in settings.branches else None
        self.s = StainBranch(torch.tensor(location_sets), settings) if "s" in settings.branches else None

    def branches(self) -> dict[str, Branch]:
        """Returns those of the branches D and P that the model has, by name, D first."""
        return {name: branch for name, branch in (("d", self.d), ("p", self.p)) if branch is not None}


def branch_scores(
    d_logits: Tensor | None, p_logits: Tensor, multi_label: bool, d_weight: float = 0.5, weights: Tensor | None = None
) -> dict[str, Tensor]:
    """Returns the probabilities of images × labels by branch D, by branch P, and by both together.

    D's logits are images × labels, and P's are images × patches × labels. `weights` has each patch's say.
    """

    def probabilities(logits: Tensor) -> Tensor:
        return logits.sigmoid() if multi_label else logits.softmax(-1)

    def mean_of_patches(scores: Tensor) -> Tensor:
        if weights is None:
            return scores.mean(1)
        return (scores * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)

    by_p = mean_of_patches(probabilities(p_logits))
    if d_logits is None:
        return {"p": by_p, "d+p": by_p}

    fused_logits = d_weight * d_logits[:, None] + (1 - d_weight) * p_logits
    return {"d": probabilities(d_logits), "p": by_p, "d+p": mean_of_patches(probabilities(fused_logits))}


def chance_of_any_label(logits: Tensor, multi_label: bool) -> Tensor:
    """Returns the probability that a pattern is one of the model's. Only virtual stains teach it that one is not."""
    if multi_label:
        return 1 - (-logits).sigmoid().prod(-1)
    return logits.logsumexp(-1).sigmoid()  # against a logit of 0 for none of them

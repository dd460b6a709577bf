"""DeePSLoc (Liu, Wang and Du 2022): two branches of one shape. D sees the whole core, and P patches of it."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import timm
import torch
from torch import Tensor, nn

from lakeloc.devices import mixed_precision
from lakeloc.images.model.settings import ImageSettings

DILATIONS = (2, 4)


class BranchOutput(NamedTuple):
    features: Tensor
    """The backbone's last stage."""
    embedding: Tensor
    logits: Tensor


def make_backbone(settings: ImageSettings, **source: Any) -> Any:
    """A transformer is told to take any size, in whichever words it understands."""
    create = partial(
        timm.create_model, settings.backbone, features_only=True, out_indices=(-1 - settings.dropped_stages,)
    )
    for any_size in ({"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}):
        with suppress(TypeError):
            return create(**any_size, **source)
    return create(**source)


def _unit(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class AtrousPyramid(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.local = nn.ModuleList([_unit(inputs, channels), *(_unit(inputs, channels, 3, step) for step in DILATIONS)])
        self.pooled = _unit(inputs, channels)
        self.join = _unit((len(self.local) + 1) * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        maps = [branch(features) for branch in self.local]
        pooled = self.pooled(features.mean((2, 3), keepdim=True)).expand_as(maps[0])
        return self.join(torch.cat([*maps, pooled], 1))


class Branch(nn.Module):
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
        for name, key in (("mean", "mean"), ("spread", "std")):
            self.register_buffer(name, 255 * torch.tensor(self.backbone.pretrained_cfg[key]).view(1, 3, 1, 1))
        weights = list(self.backbone.parameters())
        for weight in weights[: round(settings.frozen_share * len(weights))]:
            weight.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.settings.frozen_norms)
        return self

    def scaled(self, pixels: Tensor) -> Tensor:
        """From bytes, as images × height × width × 3."""
        # By whole rows, since broadcasting over three colours is several times slower.
        mean, spread = (each.flatten().repeat(pixels.shape[2], 1) for each in (self.mean, self.spread))
        return pixels.to(mean.dtype, copy=True).sub_(mean).div_(spread).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> BranchOutput:
        return self.of_scaled(self.scaled(pixels), bf16=self.settings.bf16)

    def of_scaled(self, x: Tensor, *, bf16: bool = False) -> BranchOutput:
        with mixed_precision(x.device, wanted=bf16):
            features = self.backbone(x)[-1]
            features = features.permute(0, 3, 1, 2) if self.channels_last else features
            embedding = self.pyramid(features).float().mean((2, 3))
        return BranchOutput(features.float(), embedding, self.classifier(embedding))

    def fuse(self) -> None:
        """For inference: folds each batch norm into its convolution."""
        from torch.fx.experimental.optimization import fuse

        self.eval()
        self.pyramid = fuse(self.pyramid, inplace=True)
        with suppress(
            torch.fx.proxy.TraceError, TypeError, RuntimeError, AssertionError
        ):  # not every backbone can be traced
            self.backbone = fuse(self.backbone, inplace=True)
        self.to(memory_format=torch.channels_last)


class DeePSLoc(nn.Module):
    def __init__(self, n_labels: int, settings: ImageSettings) -> None:
        super().__init__()
        self.d, self.p = Branch(n_labels, settings), Branch(n_labels, settings)


def branch_scores(d_logits: Tensor, p_logits: Tensor, multi_label: bool, d_weight: float = 0.5) -> dict[str, Tensor]:
    """From logits of images × labels and of images × patches × labels."""

    def probabilities(logits: Tensor) -> Tensor:
        return logits.sigmoid() if multi_label else logits.softmax(-1)

    fused = d_weight * d_logits[:, None] + (1 - d_weight) * p_logits
    return {"d": probabilities(d_logits), "p": probabilities(p_logits).mean(1), "d+p": probabilities(fused).mean(1)}

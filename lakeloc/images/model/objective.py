"""The multi-marginal contrastive loss: attention blends, for each anchor, pairs of six difficulties."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.contracts import Batch
from lakeloc.images.model.network import Branch

MARGINS = (-1, -0.6, -0.2, 0.2, 0.6, 1)
PROJECTED, HEAD_WIDTH = 256, 128


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(PROJECTED, len(MARGINS) * HEAD_WIDTH) for _ in range(2))
        self.query_norm, self.key_norm = nn.LayerNorm(HEAD_WIDTH), nn.LayerNorm(HEAD_WIDTH)

    def forward(self, projected: Tensor, allowed: Tensor) -> Tensor:
        """Weights of heads × anchors × samples. An anchor with nothing allowed gets even ones, not NaN."""
        query = self.query_norm(self.query(projected).unflatten(1, (-1, HEAD_WIDTH))).transpose(0, 1)
        key = self.key_norm(self.key(projected).unflatten(1, (-1, HEAD_WIDTH))).transpose(0, 1)
        return (query @ key.mT / HEAD_WIDTH**0.5).masked_fill(~allowed, -1e9).softmax(-1)


class PairMaker(nn.Module):
    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.project = nn.Linear(n_features, PROJECTED)  # a 1 × 1 convolution and a mean commute
        self.positive, self.negative = Attention(), Attention()

    def forward(self, features: Tensor, positives: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
        projected = self.project(features.mean((2, 3)))
        return self.positive(projected, positives), self.negative(projected, negatives)


def pair_masks(targets: Tensor) -> tuple[Tensor, Tensor]:
    """Two samples are positives when their sets of labels are equal."""
    same = (targets[:, None] == targets[None]).all(-1)
    return same & ~torch.eye(len(same), dtype=torch.bool, device=same.device), ~same


def contrastive_losses(
    embedding: Tensor, to_positives: Tensor, to_negatives: Tensor, usable: Tensor
) -> tuple[Tensor, Tensor]:
    """The triplet loss, which moves only the embedding, and the attention loss, which moves only the weights."""

    def gaps(z: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return (z - positive @ z).norm(dim=-1) - (z - negative @ z).norm(dim=-1)

    def mean(losses: Tensor) -> Tensor:
        return (losses.mean(0) * usable).sum() / usable.sum().clamp_min(1)

    margins = embedding.new_tensor(MARGINS)[:, None]
    triplet = F.relu(gaps(embedding, to_positives.detach(), to_negatives.detach()) + 1)
    attention = (gaps(embedding.detach(), to_positives, to_negatives) - margins).abs()
    return mean(triplet), mean(attention)


class BranchObjective(nn.Module):
    def __init__(self, branch: Branch, pairs: PairMaker, multi_label: bool) -> None:
        super().__init__()
        self.branch, self.pairs, self.multi_label = branch, pairs, multi_label

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The main loss and the attention loss. The backbone runs once for both."""
        output, targets, beta = self.branch(batch["pixels"]), batch["targets"], self.branch.settings.beta
        classify = F.binary_cross_entropy_with_logits if self.multi_label else F.cross_entropy
        positives, negatives = pair_masks(targets)
        to_positives, to_negatives = self.pairs(output.features.detach(), positives, negatives)
        usable = positives.any(1) & negatives.any(1)
        triplet, attention = contrastive_losses(output.embedding, to_positives, to_negatives, usable)
        return (1 - beta) * classify(output.logits, targets) + beta * triplet, attention

    def forward(self, batch: Batch) -> Tensor:
        main, attention = self.losses(batch)
        return main + attention

    def optimiser(self) -> torch.optim.Optimizer:
        backbone = {id(weight) for weight in self.branch.backbone.parameters()}
        moving = [weight for weight in self.parameters() if weight.requires_grad]
        scale = self.branch.settings.backbone_rate_scale
        groups: list[dict[str, Any]] = [{"params": [w for w in moving if id(w) in backbone], "rate_scale": scale}]
        groups.append({"params": [w for w in moving if id(w) not in backbone]})
        return torch.optim.Adam([group for group in groups if group["params"]])

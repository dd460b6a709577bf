"""The losses. In the multi-marginal contrastive one, attention blends pairs of six difficulties for each anchor."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.contracts import Batch
from lakeloc.images.model.network import Branch
from lakeloc.images.model.stain_branch import PENALTIES, StainBranch

MARGINS = (-1, -0.6, -0.2, 0.2, 0.6, 1)
PROJECTED_WIDTH = 256
HEAD_WIDTH = 128
POSSIBLE_TARGET = 0.5
"""The target of each label that a virtual stain could be. Painted cytoplasm could be any organelle."""


class Attention(nn.Module):
    """Attention from each sample of a batch to the others, with one head for each margin."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(PROJECTED_WIDTH, len(MARGINS) * HEAD_WIDTH)
        self.key = nn.Linear(PROJECTED_WIDTH, len(MARGINS) * HEAD_WIDTH)
        self.query_norm = nn.LayerNorm(HEAD_WIDTH)
        self.key_norm = nn.LayerNorm(HEAD_WIDTH)

    def forward(self, projected: Tensor, allowed: Tensor) -> Tensor:
        """Returns weights of heads × anchors × samples. An anchor with nothing allowed gets even ones, not NaN."""
        query = self.query_norm(self.query(projected).unflatten(1, (-1, HEAD_WIDTH))).transpose(0, 1)
        key = self.key_norm(self.key(projected).unflatten(1, (-1, HEAD_WIDTH))).transpose(0, 1)
        similarities = query @ key.mT / HEAD_WIDTH**0.5
        return similarities.masked_fill(~allowed, -1e9).softmax(-1)


class PairMaker(nn.Module):
    """The module that blends a batch's samples into a positive and a negative, for each anchor and margin."""

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.project = nn.Linear(n_features, PROJECTED_WIDTH)  # a 1 × 1 convolution and a mean commute
        self.positive = Attention()
        self.negative = Attention()

    def forward(self, features: Tensor, positives: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the attention weights over each anchor's positives, and those over its negatives."""
        projected = self.project(features.mean((2, 3)))
        return self.positive(projected, positives), self.negative(projected, negatives)


def pair_masks(targets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns masks of anchors × samples: the positives, whose set of labels equals the anchor's, and the negatives."""
    same_labels = (targets[:, None] == targets[None]).all(-1)
    is_anchor = torch.eye(len(same_labels), dtype=torch.bool, device=same_labels.device)
    return same_labels & ~is_anchor, ~same_labels


def _distance_gaps(embedding: Tensor, to_positives: Tensor, to_negatives: Tensor) -> Tensor:
    """Returns each anchor's distance to its blended positive, less that to its negative, as heads × anchors."""
    positive_distance = (embedding - to_positives @ embedding).norm(dim=-1)
    negative_distance = (embedding - to_negatives @ embedding).norm(dim=-1)
    return positive_distance - negative_distance


def _masked_mean(losses: Tensor, usable: Tensor) -> Tensor:
    """Returns the mean of losses of heads × anchors, over the usable anchors; 0 if there are none."""
    return (losses.mean(0) * usable).sum() / usable.sum().clamp_min(1)


def contrastive_losses(
    embedding: Tensor, to_positives: Tensor, to_negatives: Tensor, usable: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the triplet loss and the attention loss. The first moves only the embedding, the second the weights."""
    margins = embedding.new_tensor(MARGINS)[:, None]
    triplet = F.relu(_distance_gaps(embedding, to_positives.detach(), to_negatives.detach()) + 1)
    attention = (_distance_gaps(embedding.detach(), to_positives, to_negatives) - margins).abs()
    return _masked_mean(triplet, usable), _masked_mean(attention, usable)


def _cross_entropies_of_any(logits: Tensor, is_possible: Tensor) -> Tensor:
    """Returns each row's loss if any of its possible classes is right. With none, the right one has a logit of 0."""
    is_right = torch.cat([is_possible, ~is_possible.any(1, keepdim=True)], 1)
    with_novel_logit = F.pad(logits, (0, 1))
    return with_novel_logit.logsumexp(1) - with_novel_logit.masked_fill(~is_right, -torch.inf).logsumexp(1)


class StainObjective(nn.Module):
    """Branch S's training loss: each regression's own, over weighted tiles, with a ridge penalty."""

    def __init__(self, branch: StainBranch) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, batch: Batch) -> Tensor:
        targets = batch["targets"]
        sets = self.branch.sets
        n_contradictions = (targets == 0).float() @ sets.T + (targets == 1).float() @ (1 - sets).T

        regressions = self.branch.with_their_features(batch["features"])
        losses = []
        for (regression, features), penalty in zip(regressions, PENALTIES, strict=True):
            of_tiles = _cross_entropies_of_any(regression(features), n_contradictions == 0)
            ridge = (regression.weight - regression.prior).square().sum() / 2
            losses.append(of_tiles @ batch["weights"] + penalty * ridge)
        return torch.stack(losses).sum()


class BranchObjective(nn.Module):
    """One branch's training loss: classification, the triplet loss, and the loss of the attention that makes pairs."""

    def __init__(self, branch: Branch, pairs: PairMaker | None, multi_label: bool) -> None:
        super().__init__()
        self.branch = branch
        branch.freeze_unused_weights()
        self.pairs = pairs
        self.multi_label = multi_label

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the main loss and the attention loss. The backbone runs once for both."""
        output = self.branch(batch["pixels"])
        targets = batch["targets"]
        classification = self._cross_entropy(output.logits, targets)
        if self.pairs is None:
            return classification, torch.zeros_like(classification)

        positives, negatives = pair_masks(targets)
        to_positives, to_negatives = self.pairs(output.features.detach(), positives, negatives)
        usable = positives.any(1) & negatives.any(1)
        triplet, attention = contrastive_losses(output.embedding, to_positives, to_negatives, usable)

        beta = self.branch.settings.beta
        return (1 - beta) * classification + beta * triplet, attention

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Returns the loss of classification. A virtual stain may be any of several labels, or none."""
        if self.multi_label:
            return F.binary_cross_entropy_with_logits(logits, targets, (targets != POSSIBLE_TARGET).float())
        if not self.branch.settings.virtual_stains:
            return F.cross_entropy(logits, targets)
        return _cross_entropies_of_any(logits, targets > 0).mean()

    def forward(self, batch: Batch) -> Tensor:
        main, attention = self.losses(batch)
        return main + attention

    def optimiser(self) -> torch.optim.Optimizer:
        """Returns Adam over the weights that are not frozen. The backbone's have a scale of their own for the rate."""
        backbone_ids = {id(weight) for weight in self.branch.backbone.parameters()}
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        backbone_weights = [weight for weight in trainable if id(weight) in backbone_ids]
        other_weights = [weight for weight in trainable if id(weight) not in backbone_ids]

        groups: list[dict[str, Any]] = [
            {"params": backbone_weights, "rate_scale": self.branch.settings.backbone_rate_scale},
            {"params": other_weights},
        ]
        return torch.optim.Adam([group for group in groups if group["params"]])

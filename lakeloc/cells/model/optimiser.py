"""scTransSort's optimisers."""

import math

import torch
from torch import nn

from lakeloc.cells.model.settings import CellSettings


def make_optimiser(network: nn.Module, settings: CellSettings) -> torch.optim.Optimizer:
    """Returns the optimiser that the settings name. Only matrices decay."""
    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    vectors = [weight for weight in network.parameters() if weight.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": vectors, "weight_decay": 0.0}]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9, fused=True)
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)


def learning_rate_at(progress: float, peak: float, settings: CellSettings) -> float:
    """Returns the rate after that share of the steps: it rises to its peak, and then falls along a cosine."""
    if progress < settings.warmup:
        return peak * progress / settings.warmup
    cosine = (1 + math.cos(math.pi * (progress - settings.warmup) / (1 - settings.warmup))) / 2
    return settings.final_learning_rate + (peak - settings.final_learning_rate) * cosine

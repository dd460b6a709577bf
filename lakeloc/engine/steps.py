"""A stage's optimiser steps. Nothing here needs Ray."""

from collections.abc import Iterator

import torch

from lakeloc.contracts import Stage
from lakeloc.devices import on_device, train_step


def seed_stage(seed: int, stage: int, step: int, rank: int) -> None:
    torch.manual_seed(hash((seed, stage, step, rank)))


def take_steps(
    stage: Stage, objective: torch.nn.Module, optimiser: torch.optim.Optimizer, first_step: int, device: torch.device
) -> Iterator[torch.Tensor]:
    """Yields each step's loss. `objective` is the stage's, perhaps wrapped for DDP."""
    objective.train()
    for step, batch in zip(range(first_step, stage.steps), on_device(stage.batches(first_step), device), strict=False):
        for group in optimiser.param_groups:
            group["lr"] = stage.learning_rate(step) * group.get("rate_scale", 1)
        yield train_step(objective, optimiser, batch)

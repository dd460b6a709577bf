"""The protocols through which a model's code meets the engine. They name no type of lakeloc's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    import torch

Range = TypeVar("Range")


class Map(Protocol):
    """Calls a function on each range of some data, perhaps in other processes, and yields the results in order.

    Tasks that are `mostly_python` take a core only in a process of their own.
    """

    def __call__(
        self,
        function: Callable[[Range], pa.Table],
        ranges: Sequence[Range],
        *,
        most_tasks: int | None = None,
        mostly_python: bool = False,
    ) -> Iterator[pa.Table]: ...


Arrays = dict[str, "np.ndarray"]
"""A batch before it is on a device. Readers thus never import torch, which takes seconds and memory."""
Batch = dict[str, "torch.Tensor"]
LoadPredictor = Callable[[str], Callable[["pa.Table"], "pa.Table"]]
"""A function that loads a model onto a device, once in each process. Its result turns a block of data into rows."""


@dataclass(frozen=True)
class Worker:
    """One process's place in a training run."""

    rank: int
    world_size: int
    device: torch.device
    cores: int
    map: Map


class Stage(Protocol):
    """A fixed number of optimiser steps, the same on every rank."""

    name: str
    steps: int

    @property
    def objective(self) -> torch.nn.Module:
        """The module that maps a batch to its loss, and holds the weights that this stage moves."""

    def prepare(self, batch: Batch) -> Batch:
        """Turns a batch into the objective's input. On a CPU it overlaps the step before, so it may read no weight."""

    def optimiser(self) -> torch.optim.Optimizer: ...

    def learning_rate(self, step: int) -> float: ...

    def batches(self, first_step: int) -> Iterator[Arrays]: ...

    def validate(self) -> dict[str, float]: ...

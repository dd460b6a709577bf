"""The errors that users see, and the protocols through which a model family meets the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    import torch


class LakelocError(Exception):
    """A job failed for a reason that the message explains in full."""

    exit_status = 1


class InputError(LakelocError):
    """A wrong call or bad input. The message names the file, the cause and the remedy."""

    exit_status = 2


def some(values: Iterable[object], most: int = 8) -> str:
    """The first few values, for a message."""
    listed = [str(value) for value in values]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more or "none"


class Source(Protocol):
    """Data in pieces that any process can read on its own."""

    def ranges(self) -> Sequence[Any]: ...

    def read(self, piece: Any, /) -> Any: ...


Stream = Callable[[Source], Iterator[Any]]
"""Reads every range of a source, in order."""

Arrays = dict[str, "np.ndarray"]
"""A batch before it is on a device. Readers thus never import torch, which takes seconds and memory."""
Batch = dict[str, "torch.Tensor"]


@dataclass(frozen=True)
class Worker:
    """One process's place in a training run."""

    rank: int
    world_size: int
    device: torch.device
    stream: Stream


class Stage(Protocol):
    """A fixed number of optimiser steps, the same on every rank."""

    name: str
    steps: int
    objective: torch.nn.Module
    """Maps a batch to its loss, and holds the weights that this stage moves."""

    def optimiser(self) -> torch.optim.Optimizer: ...

    def learning_rate(self, step: int) -> float: ...

    def batches(self, first_step: int) -> Iterator[Arrays]: ...

    def validate(self) -> dict[str, float]: ...


class TrainingTask(Protocol):
    def prepare(self, stream: Stream) -> None:
        """Runs once, before the workers start."""

    def build(self) -> torch.nn.Module:
        """Every weight that a checkpoint must hold."""

    def stages(self, network: Any, worker: Worker) -> Iterator[Stage]:
        """Each stage is asked for once the one before it has finished."""

    def finish(self, network: Any, worker: Worker) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """On rank 0: what the model records about itself, and its tables."""


class Predictor(Protocol):
    def __call__(self, batch: Any, /) -> pa.Table:
        """Table rows for what a source has read."""


ReadParts = Callable[[Sequence[str] | None], Iterator["pa.Table"]]
"""Reads those columns, or all, of a run's finished parts in order."""


@dataclass(frozen=True)
class Summary:
    """What a run's predictions add up to."""

    tables: dict[str, pa.Table]
    facts: dict[str, Any]
    """Columns of its row in `runs`."""
    warnings: list[str]


class Annotation(Protocol):
    """One model applied to one dataset."""

    table: str
    facts: dict[str, Any]
    warnings: list[str]

    @property
    def source(self) -> Source: ...

    @property
    def load(self) -> Callable[[str], Predictor]:
        """Called in each worker, with its device."""

    def summarise(self, read_parts: ReadParts) -> Summary: ...

    def rows(self, read_parts: ReadParts) -> Iterator[pa.Table]:
        """The rows of `table`, once the parts are summarised."""

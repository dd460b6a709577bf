"""What both engines do."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Protocol

from lakeloc import console
from lakeloc.contracts import LoadPredictor, Range

if TYPE_CHECKING:
    import pyarrow as pa

    from lakeloc.engine.loop import TrainingRun


@dataclass(frozen=True)
class Placement:
    gpu: bool
    workers: int


class Executor(Protocol):
    placement: Placement

    def map(
        self,
        function: Callable[[Range], pa.Table],
        ranges: Sequence[Range],
        *,
        most_tasks: int | None = None,
        then: LoadPredictor | None = None,
    ) -> Generator[pa.Table, None, None]:
        """The function's result for each range, in order.

        `then` is applied to each, on the placement's device. Its results for neighbouring ranges may come as one table.
        """

    def train(self, run: TrainingRun, show: Callable[[str, int, int], None]) -> None:
        """Runs the training loop on the placement's workers. `show` gets the stage, the step and the stage's steps."""


@cache
def gpus_in_use() -> int:
    """For a machine that has GPUs: how many of them torch can use. If none, the user is told why, once."""
    from lakeloc.devices import usable_gpus, why_no_gpu

    if not (usable := usable_gpus()):
        console.say(f"This machine's GPU is left out: {why_no_gpu()}.")
    return usable


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

"""What both engines do."""

from __future__ import annotations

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
    """Where a job's model runs: on GPUs or CPUs, and on how many workers."""

    gpu: bool
    workers: int


class Executor(Protocol):
    """An engine, which maps a function over ranges of data and runs the training loop."""

    placement: Placement

    def map(
        self,
        function: Callable[[Range], pa.Table],
        ranges: Sequence[Range],
        *,
        most_tasks: int | None = None,
        load_predictor: LoadPredictor | None = None,
        mostly_python: bool = False,
    ) -> Generator[pa.Table, None, None]:
        """Yields the function's result for each range, in order.

        Given `load_predictor`, each result goes through that predictor, on the placement's device. The predictions for
        neighbouring ranges may come as one table.
        """

    def train(self, run: TrainingRun, report: Callable[[str, int, int], None]) -> None:
        """Runs the training loop on the placement's workers. `report` gets the stage, its step and its length."""


@cache
def usable_gpu_count() -> int:
    """Returns how many GPUs torch can use, on a machine that has some. If none, the user is told why, once."""
    import torch

    from lakeloc.devices import why_no_gpu

    problem = why_no_gpu()
    if problem:
        console.say(f"This machine's GPU is left out: {problem}.")
        return 0
    return torch.cuda.device_count()


def cpu_count() -> int:
    """Returns the number of CPU cores that this process may use, by its affinity and its container's quota."""
    import loky

    return loky.cpu_count()

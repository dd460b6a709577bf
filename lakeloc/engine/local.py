"""The executor in this process: threads for the ranges, and the training loop on the calling thread."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import pyarrow as pa
from threadpoolctl import threadpool_limits

from lakeloc.contracts import InputError, LoadPredictor, Range, Worker
from lakeloc.engine.executor import Placement, cores, gpus_in_use
from lakeloc.engine.threads import in_threads
from lakeloc.spec import Job

if TYPE_CHECKING:
    from lakeloc.engine.loop import Report, TrainingRun


@contextmanager
def _callers_torch_restored() -> Iterator[None]:
    """The process may be a notebook, with a seed and a number of threads of its own."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    n_threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        torch.set_num_threads(n_threads)


def _has_gpu_driver() -> bool:
    """NVIDIA's or AMD's. Without one there is no need to ask torch, which takes seconds to load."""
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return os.path.exists("/dev/kfd")


class LocalExecutor:
    def __init__(self, job: Job) -> None:
        gpu = job.device != "cpu" and _has_gpu_driver() and gpus_in_use() > 0
        if job.device == "gpu" and not gpu:
            raise InputError("The job needs 1 GPU(s). This machine has 0 that torch can use. Use --device cpu.")
        self.job, self.placement = job, Placement(gpu, workers=1)

    def map(
        self,
        function: Callable[[Range], pa.Table],
        ranges: Sequence[Range],
        *,
        most_tasks: int | None = None,
        then: LoadPredictor | None = None,
    ) -> Generator[pa.Table, None, None]:
        n_threads = max(1, min(most_tasks or cores(), len(ranges)))
        if then is None or not ranges:
            yield from in_threads(function, ranges, n_threads)
            return
        with _callers_torch_restored():
            predict = then("cuda" if self.placement.gpu else "cpu")
            if self.placement.gpu:
                yield from map(predict, in_threads(function, ranges, cores()))
                return
            n_threads = min(n_threads, cores())
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(max(1, (self.job.workers or cores()) // n_threads))
            with threadpool_limits(1, "blas"):  # numpy's own threads would compete with these
                yield from in_threads(lambda own: predict(function(own)), ranges, n_threads)

    def train(self, run: TrainingRun, show: Report) -> None:
        import torch

        from lakeloc.engine.loop import run_worker

        device = torch.device("cuda" if self.placement.gpu else "cpu")
        with _callers_torch_restored():
            run_worker(run, Worker(rank=0, world_size=1, device=device, cores=cores(), map=self.map), show)

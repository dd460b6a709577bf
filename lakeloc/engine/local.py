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

from lakeloc.contracts import LoadPredictor, Range, Worker
from lakeloc.engine.executor import Placement, cpu_count, usable_gpu_count
from lakeloc.engine.processes import map_in_processes
from lakeloc.errors import InputError
from lakeloc.spec import Job
from lakeloc.threads import map_in_threads

if TYPE_CHECKING:
    from lakeloc.engine.loop import Report, TrainingRun

RANGES_WORTH_A_PROCESS = 40  # it takes two seconds to start


@contextmanager
def _restoring_torch_state() -> Iterator[None]:
    """Puts torch's random state and number of threads back afterwards, since the process may be a user's notebook."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return

    n_threads = torch.get_num_threads()
    try:
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(gpus):
            yield
    finally:
        torch.set_num_threads(n_threads)


def _without_blas_threads(results: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Yields the results of tasks, with which numpy's own threads would compete."""
    with threadpool_limits(1, "blas"):
        yield from results


def _has_gpu_driver() -> bool:
    """Returns whether NVIDIA's or AMD's driver is there. If not, torch need not be asked: it takes seconds to load."""
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return os.path.exists("/dev/kfd")


class LocalExecutor:
    """The `Executor` that runs a job in this process, on the CPU or on one GPU."""

    def __init__(self, job: Job) -> None:
        gpu = job.device != "cpu" and _has_gpu_driver() and usable_gpu_count() > 0
        if job.device == "gpu" and not gpu:
            raise InputError("The job needs 1 GPU(s). This machine has 0 that torch can use. Use --device cpu.")
        self.job = job
        self.placement = Placement(gpu, workers=1)

    def map(
        self,
        function: Callable[[Range], pa.Table],
        ranges: Sequence[Range],
        *,
        most_tasks: int | None = None,
        load_predictor: LoadPredictor | None = None,
        mostly_python: bool = False,
    ) -> Generator[pa.Table, None, None]:
        """Yields each range's result, from threads. On CPUs these predict too; a GPU is fed by the calling thread."""
        n_threads = max(1, min(most_tasks or cpu_count(), len(ranges)))
        n_processes = min(n_threads, cpu_count(), len(ranges) // RANGES_WORTH_A_PROCESS)
        if mostly_python and n_processes > 1:
            yield from map_in_processes(function, ranges, n_processes)
            return
        if load_predictor is None or not ranges:
            yield from _without_blas_threads(map_in_threads(function, ranges, n_threads))
            return

        with _restoring_torch_state():
            predict = load_predictor("cuda" if self.placement.gpu else "cpu")
            if self.placement.gpu:
                results: Iterator[pa.Table] = map(predict, map_in_threads(function, ranges, cpu_count()))
            else:
                n_threads = min(n_threads, cpu_count())
                self._divide_cores_among(n_threads)
                results = map_in_threads(lambda row_range: predict(function(row_range)), ranges, n_threads)
            yield from _without_blas_threads(results)

    def _divide_cores_among(self, n_threads: int) -> None:
        """Gives torch, if it is loaded, an equal part of the job's cores in each of the predicting threads."""
        torch = sys.modules.get("torch")
        if torch:
            n_cores = self.job.workers or cpu_count()
            torch.set_num_threads(max(1, n_cores // n_threads))

    def train(self, run: TrainingRun, report: Report) -> None:
        """Runs the training loop on the calling thread, as the only worker."""
        import torch

        from lakeloc.engine.loop import run_worker

        device = torch.device("cuda" if self.placement.gpu else "cpu")
        worker = Worker(rank=0, world_size=1, device=device, cores=cpu_count(), map=self.map)
        with _restoring_torch_state():
            run_worker(run, worker, report)

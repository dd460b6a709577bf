"""Which engine runs a job, and on which kind of device."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from lakeloc.contracts import Range
from lakeloc.engine.executor import Executor, usable_gpu_count
from lakeloc.engine.local import LocalExecutor
from lakeloc.engine.ray import session
from lakeloc.engine.ray.executor import RayExecutor
from lakeloc.errors import InputError
from lakeloc.spec import Job

OPERATIONS_WORTH_A_GPU = 1e13
"""About a minute on two CPUs. A GPU takes as long to get ready: torch and CUDA load, and the network is compiled."""


def on_cpus_if_small(job: Job, operations: float) -> Job:
    """Returns the job with `--device cpu` if the choice is lakeloc's, and the network's work would not repay a GPU."""
    if job.device == "auto" and operations < OPERATIONS_WORTH_A_GPU:
        return job.with_keys(device="cpu")
    return job


def executor_for(job: Job, *, training: bool = False) -> Executor:
    """Returns Ray's executor if the job names it, runs on a cluster or needs several processes; else the local one."""
    if is_on_ray(job):
        return RayExecutor(job)
    if training and (job.workers or 1) > 1:
        return _multiprocess_executor(job)

    local = LocalExecutor(job)
    if local.placement.gpu and _gpus_wanted(job) > 1:
        return _multiprocess_executor(job)
    return local


def is_on_ray(job: Job) -> bool:
    """Whether Ray runs even those of the job's tasks that need no GPU."""
    return job.engine == "ray" or is_on_a_cluster(job)


def is_on_a_cluster(job: Job) -> bool:
    """Whether the job's tasks may run on other machines."""
    return job.engine != "local" and session.is_provided()


def _gpus_wanted(job: Job) -> int:
    """Returns how many of this machine's GPUs the job asks for. The automatic engine takes them all by default."""
    if job.workers:
        return job.workers
    return usable_gpu_count() if job.engine == "auto" else 1


def _multiprocess_executor(job: Job) -> Executor:
    """Returns an executor for several workers, and refuses a job that insists on the local engine."""
    if job.engine == "local":
        raise InputError(f"The local engine is one process, and cannot run {job.workers} workers. Use --engine ray.")
    return RayExecutor(job)


def map_on_cpus(
    job: Job,
    function: Callable[[Range], pa.Table],
    ranges: Sequence[Range],
    *,
    most_tasks: int | None = None,
    mostly_python: bool = False,
) -> Iterator[pa.Table]:
    """Maps a function over ranges on the job's engine: a `Map` for work without a model.

    No engine starts until this is called.
    """
    executor = executor_for(job.with_keys(device="cpu", workers=None))
    return executor.map(function, ranges, most_tasks=most_tasks, mostly_python=mostly_python)

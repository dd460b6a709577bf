"""Which engine runs a job."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from lakeloc.contracts import Range
from lakeloc.engine.executor import Executor
from lakeloc.engine.ray.executor import RayExecutor
from lakeloc.spec import Job


def executor_for(job: Job) -> Executor:
    return RayExecutor(job)


def map_on_cpus(
    job: Job, function: Callable[[Range], pa.Table], ranges: Sequence[Range], *, most_tasks: int | None = None
) -> Iterator[pa.Table]:
    """A `Map` for work without a model. No engine starts until it is called."""
    executor = executor_for(job.with_keys(device="cpu", workers=None))
    return executor.map(function, ranges, most_tasks=most_tasks)

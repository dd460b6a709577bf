"""Ray Data: each read task works through some ranges, and gives one block of Arrow columns."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata

from lakeloc.contracts import LakelocError, LoadPredictor, Range

MOST_RANGES_IN_A_TASK = 8


def in_tasks(ranges: Sequence[Range], cores: int) -> Iterator[Sequence[Range]]:
    """A core idles up to 0.1 s between Ray Data's tasks, so they are long. The last are short, and end together."""
    start = 0
    while n_left := len(ranges) - start:
        size = min(MOST_RANGES_IN_A_TASK, max(1, n_left // (2 * cores)))
        yield ranges[start : start + size]
        start += size


@lru_cache(1)
def _task(shared: Any) -> Callable[[Any], pa.Table]:
    """A worker process fetches the function, and loads its model, once for all the ranges that it gets."""
    function, then = ray.get(shared)
    predict = then and then("cpu")
    return (lambda own: predict(function(own))) if predict else function


def _read(shared: Any, ranges: Sequence[Any]) -> Iterator[pa.Table]:
    yield pa.concat_tables(map(_task(shared), ranges))


class _Ranges(ray.data.Datasource):
    def __init__(self, shared: Any, tasks: Sequence[Sequence[Any]]) -> None:
        super().__init__()
        self.shared, self.tasks = shared, tasks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        metadata = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(_read, self.shared, own), metadata) for own in self.tasks]


class _GpuActor:
    def __init__(self, load: LoadPredictor) -> None:
        self.predict = load("cuda")

    def __call__(self, row: pa.Table) -> pa.Table:
        return self.predict(pa.table({name: row[name][0].values for name in row.column_names}))


def _as_one_row(function: Callable[[Any], pa.Table], own: Any) -> pa.Table:
    """For a GPU, Ray Data cuts blocks into batches of a fixed size. As a row of lists, a range stays whole."""
    block = function(own)
    columns = (pa.LargeListArray.from_arrays([0, len(block)], each.combine_chunks()) for each in block.columns)
    return pa.table(list(columns), block.column_names)


def map_ranges(
    function: Callable[[Range], pa.Table],
    ranges: Sequence[Range],
    *,
    most_tasks: int | None = None,
    then: LoadPredictor | None = None,
    gpus: int = 0,
    cores: int = 1,
    **task_options: Any,
) -> Generator[pa.Table, None, None]:
    """On CPUs one task does both steps, so the data skips the object store. On GPUs an actor each does `then`."""
    if not ranges:
        return
    on_gpus = bool(then and gpus)
    shares = list(in_tasks(ranges, most_tasks or cores)) if then and not gpus else [[own] for own in ranges]
    context = ray.data.DataContext.get_current().copy()  # a caller's own datasets keep their settings
    context.enable_progress_bars = context.print_on_execution_start = context.enable_auto_log_stats = False
    context.execution_options.preserve_order = True
    context.target_max_block_size = None  # a range's block is never split
    with ray.data.DataContext.current(context):
        source = _Ranges(ray.put((partial(_as_one_row, function), None) if on_gpus else (function, then)), shares)
        tasks = ray.data.TaskPoolStrategy(size=None if on_gpus else most_tasks)
        dataset = ray.data.read_datasource(source, override_num_blocks=len(shares), compute=tasks, **task_options)
        if on_gpus:
            actors = ray.data.ActorPoolStrategy(size=min(gpus, len(ranges)))
            whole_blocks: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow", "compute": actors}
            dataset = dataset.map_batches(_GpuActor, fn_constructor_args=[then], num_cpus=0, num_gpus=1, **whole_blocks)
    try:
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, LakelocError):
            raise error.cause from None
        raise

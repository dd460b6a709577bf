"""Ray Data over any source: one read task for each of its ranges."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata

from lakeloc.contracts import LakelocError, Source

# What a source reads (sparse matrices, images, tables) crosses Ray Data as one opaque value.
COLUMN = "piece"


def _pack(value: Any) -> pa.Table:
    return pa.table({COLUMN: pa.array([pickle.dumps(value, pickle.HIGHEST_PROTOCOL)], pa.large_binary())})


def _unpack(block: pa.Table) -> Iterator[Any]:
    for packed in block[COLUMN]:
        value = pickle.loads(packed.as_buffer())
        if isinstance(value, LakelocError):
            raise value
        yield value


def _guarded(work: Callable[[], Any]) -> pa.Table:
    """A user's error travels as a value, so that it arrives without Ray's wrapping."""
    try:
        return _pack(work())
    except LakelocError as error:
        return _pack(error)


def _read(shared: list[Any], piece: Any) -> Iterator[pa.Table]:
    yield _guarded(lambda: ray.get(shared[0]).read(piece))


class RangeDatasource(ray.data.Datasource):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.pieces = list(source.ranges())
        self.shared = [ray.put(source)]  # one copy for each node, and not one for each task

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        metadata = BlockMetadata(num_rows=1, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(_read, self.shared, piece), metadata) for piece in self.pieces]


@contextmanager
def _context(*, ordered: bool) -> Iterator[None]:
    """Settings for the datasets made inside; a caller's own datasets keep theirs."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = context.enable_auto_log_stats = False
    context.execution_options.preserve_order = ordered
    with ray.data.DataContext.current(context):
        yield


def _dataset(source: Source, most_tasks: int | None, **task_options: Any) -> Any:
    datasource = RangeDatasource(source)
    compute = ray.data.TaskPoolStrategy(size=most_tasks)
    return ray.data.read_datasource(
        datasource, override_num_blocks=len(datasource.pieces), compute=compute, **task_options
    )


def _results(dataset: Any) -> Iterator[Any]:
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from _unpack(block)


def stream(source: Source, most_tasks: int | None = None, **task_options: Any) -> Iterator[Any]:
    """What the source reads, in the order of its ranges."""
    if not source.ranges():
        return
    with _context(ordered=True):
        dataset = _dataset(source, most_tasks, **task_options)
    yield from _results(dataset)


@dataclass(frozen=True)
class _Fused:
    """Reading and consuming in one task, so that the data skips the object store."""

    source: Source
    consume: Callable[[Any], Any]

    def ranges(self) -> Any:
        return self.source.ranges()

    def read(self, piece: Any) -> Any:
        return self.consume(self.source.read(piece))


class _GpuActor:
    def __init__(self, consume: Callable[[Any], Any]) -> None:
        self.consume = consume

    def __call__(self, block: pa.Table) -> pa.Table:
        return pa.concat_tables(_guarded(partial(self.consume, value)) for value in _unpack(block))


def consume_all(source: Source, consume: Callable[[Any], Any], *, gpus: int, most_tasks: int | None) -> Iterator[Any]:
    """Applies `consume` to everything that the source reads. With GPUs, CPU tasks read and one actor a GPU consumes."""
    if not source.ranges():
        return
    with _context(ordered=False):
        if gpus:
            dataset = _dataset(source, None).map_batches(
                _GpuActor,
                fn_constructor_args=(consume,),
                batch_size=1,
                batch_format="pyarrow",
                num_cpus=0,
                num_gpus=1,
                compute=ray.data.ActorPoolStrategy(size=min(gpus, len(source.ranges()))),
            )
        else:
            dataset = _dataset(_Fused(source, consume), most_tasks)
    yield from _results(dataset)

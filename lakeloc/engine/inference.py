"""Batch inference: each range of a dataset becomes one Parquet part in the run's work folder, and a few sums.

Once all are there, tasks turn them into the pieces of the table.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from operator import call
from typing import Any

import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import LoadPredictor
from lakeloc.engine.choosing import executor_for, is_on_ray, map_on_cpus, on_cpus_if_small
from lakeloc.engine.tasks import Annotation
from lakeloc.lake.root import Lake
from lakeloc.spec import Job
from lakeloc.storage.parquet import parquet_bytes, parse_parquet, quick_parquet_bytes, read_parquet

PATH_COLUMN = "lakeloc:path"
PIECES_WORTH_AN_ENGINE = 3
PIECES_WORTH_GROUPING = 16  # Ray Data takes longer to start a task than a piece takes
MOST_PIECES_IN_A_TASK = 8
PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
"""A piece is mostly repeated names. Unpacked, a few would fill a small node's object store."""
Transform = Callable[[pa.Table], pa.Table]


def _read_with_path(read: Callable[[Any], pa.Table], path_and_range: tuple[str, Any]) -> pa.Table:
    """Reads a range, and adds a column with the path that its predictions go to."""
    path, row_range = path_and_range
    block = read(row_range)
    return block.append_column(PATH_COLUMN, pa.repeat(path, block.num_rows))


def _load_part_writer(lake: Lake, load: LoadPredictor, tally: Transform, device: str) -> Transform:
    """Loads the model, and returns a function that writes a block's predictions as a part and returns their sums."""
    predict = load(device)

    def write_part(block: pa.Table) -> pa.Table:
        path = block[PATH_COLUMN][0].as_py()
        predictions = predict(block.drop_columns(PATH_COLUMN))
        lake.write(path, quick_parquet_bytes(predictions))

        # The sums travel as one value, since Ray drops a block without rows.
        return pa.table({"sums": [parquet_bytes(tally(predictions))]})

    return write_part


def predict_parts(lake: Lake, folder: str, annotation: Annotation, job: Job) -> Iterator[str]:
    """Predicts every range, and yields the parts' URLs in order, each as soon as its sums are added.

    Parts that an earlier attempt finished are kept.
    """
    parts = {f"{folder}/{number:06}.parquet": row_range for number, row_range in enumerate(annotation.ranges)}
    finished = set(lake.files(folder))
    if finished:
        console.say(f"Resuming: {len(finished):,} of {len(parts):,} parts are finished")
    pending = [(path, row_range) for path, row_range in parts.items() if path not in finished]

    load_writer = partial(_load_part_writer, lake, annotation.load, annotation.tally)
    share_left = len(pending) / max(1, len(parts))
    executor = executor_for(on_cpus_if_small(job, share_left * annotation.operations))
    read = (executor.placement.gpu and annotation.read_for_gpu) or annotation.read
    results = executor.map(partial(_read_with_path, read), pending, most_tasks=job.workers, load_predictor=load_writer)

    with closing(results):
        encoded_sums = (value.as_py() for block in results for value in block["sums"])
        with console.progress("Annotating (parts)") as update:
            for n_done, path in enumerate(parts, start=1):
                if path in finished:
                    annotation.add(annotation.tally(read_parquet(lake.url(path))))
                else:
                    annotation.add(parse_parquet(next(encoded_sums), path))
                update(n_done, len(parts))
                yield lake.url(path)
        next(encoded_sums, None)  # so that the executor ends in its own way


def _make_pieces(makers: Sequence[Callable[[], pa.Table]]) -> pa.Table:
    """Makes some pieces. Each travels as one value in Arrow's own format, so that no engine splits or joins them."""
    streams = []
    for make_rows in makers:
        rows = make_rows()
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema, options=PACKED) as stream:
            stream.write_table(rows)
        streams.append(sink.getvalue().to_pybytes())
    return pa.table({"piece": pa.array(streams, pa.large_binary())})


def finished_pieces(part_urls: Sequence[str], annotation: Annotation, job: Job) -> Iterator[pa.Table]:
    """Has tasks finish the parts' rows, and yields the table's pieces in order."""
    makers = list(annotation.pieces(part_urls))
    if len(makers) < PIECES_WORTH_AN_ENGINE:
        return (make_rows() for make_rows in makers)
    if not is_on_ray(job):
        return map_on_cpus(job, call, makers, most_tasks=job.workers)
    size = min(MOST_PIECES_IN_A_TASK, 1 + len(makers) // PIECES_WORTH_GROUPING)
    groups = [makers[start : start + size] for start in range(0, len(makers), size)]
    blocks = map_on_cpus(job, _make_pieces, groups, most_tasks=job.workers)
    return (pa.ipc.open_stream(value.as_buffer()).read_all() for block in blocks for value in block["piece"])

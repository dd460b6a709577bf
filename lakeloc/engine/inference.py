"""Batch inference: each range of a dataset becomes one Parquet part in the run's work folder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import Annotation, LoadPredictor, ReadParts
from lakeloc.engine.choosing import executor_for
from lakeloc.lake.parquet import parquet_bytes, read_parquet
from lakeloc.lake.root import Lake
from lakeloc.spec import Job

PATH = "lakeloc:path"


def _read(read: Callable[[Any], pa.Table], path_and_range: tuple[str, Any]) -> pa.Table:
    block = read(path_and_range[1])
    return block.append_column(PATH, pa.repeat(path_and_range[0], block.num_rows))


def _load_writer(lake: Lake, load: LoadPredictor, device: str) -> Callable[[pa.Table], pa.Table]:
    predict = load(device)

    def write(block: pa.Table) -> pa.Table:
        path = block[PATH][0].as_py()
        lake.write(path, parquet_bytes(predict(block.drop_columns(PATH))))
        return pa.table({PATH: [path]})

    return write


def predict_parts(lake: Lake, folder: str, annotation: Annotation, job: Job) -> ReadParts:
    """Parts that an earlier attempt finished are kept."""
    parts = {f"{folder}/{number:06}.parquet": rows for number, rows in enumerate(annotation.ranges)}
    if finished := set(lake.files(folder)):
        console.say(f"Resuming: {len(finished):,} of {len(parts):,} parts are finished")
    pending = [(path, rows) for path, rows in parts.items() if path not in finished]
    read, then = partial(_read, annotation.read), partial(_load_writer, lake, annotation.load)
    written = executor_for(job).map(read, pending, most_tasks=job.workers, then=then)
    with console.progress("Annotating (parts)") as update:
        for done, _ in enumerate(written, start=len(finished) + 1):
            update(done, len(parts))
    return lambda columns: (read_parquet(lake.url(path), columns) for path in parts)

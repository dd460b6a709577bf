"""Batch inference: each range of a dataset becomes one Parquet part in the run's work folder, and a few sums."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import Annotation, LoadPredictor
from lakeloc.engine.choosing import executor_for
from lakeloc.lake.parquet import parquet_bytes, parse_parquet, read_parquet
from lakeloc.lake.root import Lake
from lakeloc.spec import Job

PATH = "lakeloc:path"
Step = Callable[[pa.Table], pa.Table]


def _read(read: Callable[[Any], pa.Table], path_and_range: tuple[str, Any]) -> pa.Table:
    block = read(path_and_range[1])
    return block.append_column(PATH, pa.repeat(path_and_range[0], block.num_rows))


def _load_writer(lake: Lake, load: LoadPredictor, tally: Step, device: str) -> Step:
    predict = load(device)

    def write(block: pa.Table) -> pa.Table:
        lake.write(block[PATH][0].as_py(), parquet_bytes(rows := predict(block.drop_columns(PATH)), "lz4"))
        return pa.table({"sums": [parquet_bytes(tally(rows))]})  # as one value, since Ray drops a block without rows

    return write


def predict_parts(lake: Lake, folder: str, annotation: Annotation, job: Job) -> Iterator[str]:
    """The parts' URLs in order, each as soon as its sums are added. Parts that an earlier attempt finished are kept."""
    parts = {f"{folder}/{number:06}.parquet": rows for number, rows in enumerate(annotation.ranges)}
    if finished := set(lake.files(folder)):
        console.say(f"Resuming: {len(finished):,} of {len(parts):,} parts are finished")
    pending = [(path, rows) for path, rows in parts.items() if path not in finished]
    read, then = partial(_read, annotation.read), partial(_load_writer, lake, annotation.load, annotation.tally)
    with closing(executor_for(job).map(read, pending, most_tasks=job.workers, then=then)) as written:
        sums = (each.as_py() for block in written for each in block["sums"])
        with console.progress("Annotating (parts)") as update:
            for done, path in enumerate(parts, start=1):
                if path in finished:
                    annotation.add(annotation.tally(read_parquet(lake.url(path))))
                else:
                    annotation.add(parse_parquet(next(sums), path))
                update(done, len(parts))
                yield lake.url(path)
        next(sums, None)  # so that the executor ends in its own way

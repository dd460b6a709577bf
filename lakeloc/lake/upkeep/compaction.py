"""The files of the `runs` table. Each attempt writes one of its own, and now and then they are merged."""

import time
import uuid
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from lakeloc import storage
from lakeloc.errors import Damaged, StorageError
from lakeloc.lake.commits import journal
from lakeloc.lake.records.registry import all_tables
from lakeloc.lake.records.schemas import RUNS
from lakeloc.lake.root import SCRATCH, Lake
from lakeloc.storage.parquet import parquet_bytes, read_parquet

FOLDER = "tables/runs"
MOST_SMALL_FILES = 32
MOST_FILES_IN_PASSING = 999
"""One page of a listing. A longer backlog is left to the jobs that tend the whole lake."""
BYTES_OF_A_FULL_FILE = 8 << 20
SECONDS_OF_A_CLAIM = 3600


def read_runs(lake: Lake) -> pa.Table:
    """Reads the whole table, with one request for each file. A compaction that runs meanwhile changes nothing."""
    while True:
        with suppress(FileNotFoundError):
            return _read_files(lake, [path for path in lake.files(FOLDER) if path.endswith(".parquet")])


def _read_files(lake: Lake, paths: list[str]) -> pa.Table:
    """Returns the rows of some files, with each attempt once, in the order in which they started."""
    tables = storage.call_concurrently(lake.root, *(partial(read_parquet, lake.url(path)) for path in paths))
    runs = all_tables()[RUNS]
    rows = pa.concat_tables([runs.schema.empty_table(), *map(runs.conform, tables)]).combine_chunks()
    _, first_rows = np.unique(np.array(rows["attempt"].to_pylist(), str), return_index=True)
    return rows.take(first_rows)


def compact_in_passing(lake: Lake, *, with_backlog: bool = False) -> None:
    """Merges the small files after a job, if they have become many. No job fails for it."""
    with suppress(StorageError, OSError, Damaged):
        files = storage.first_files(lake.url(FOLDER), MOST_FILES_IN_PASSING + 1)
        if len(files) <= MOST_FILES_IN_PASSING:
            _compact(lake, files, MOST_SMALL_FILES)
        elif with_backlog:
            compact(lake)


def compact(lake: Lake) -> int:
    """Merges the small files, and returns how many there were."""
    return _compact(lake, storage.files(lake.url(FOLDER)), most_small_files=1)


def _compact(lake: Lake, files: list[storage.File], most_small_files: int) -> int:
    small = [file for file in files if file.size < BYTES_OF_A_FULL_FILE and file.url.endswith(".parquet")]
    paths = [f"{FOLDER}/{storage.basename(file.url)}" for file in small]
    if len(paths) <= most_small_files:
        return 0
    lake.require_right_to_delete(paths[:1])

    # Two jobs that merged the same files would double their rows. The claim of a killed job lapses.
    claim = f"{SCRATCH}/compacting-{int(time.time() / SECONDS_OF_A_CLAIM)}"
    if not lake.create(claim, uuid.uuid4().bytes):
        return 0
    try:
        staged = journal.stage(lake, parquet_bytes(_read_files(lake, paths)))
        merged = f"{FOLDER}/merged-{uuid.uuid4().hex}.parquet"
        journal.carry_out(lake, journal.Commit(copies=[(staged, merged)], removals=paths))
    except FileNotFoundError:  # another job has merged them since they were listed
        return 0
    finally:
        lake.remove_files([claim])
    return len(paths)

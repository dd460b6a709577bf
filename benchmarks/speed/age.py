"""The requests that each command makes to a young lake on MinIO, and to one after years of nights.

python -m benchmarks.speed.age
"""

import os
import tempfile
from pathlib import Path

import lakeloc
from benchmarks.cells.studies import study
from benchmarks.common import markdown, publish
from lakeloc import storage
from tests.aged_lake import age, count_requests
from tests.servers import S3Server, free_port, s3_settings
from tests.support import Cli

SIZES = [(30, 100), (3_000, 10_000)]


def main(folder):
    study("pancreas_baron_human")[::40].copy().write_h5ad(folder / "cells.h5ad")
    lakeloc.load_model("human-pancreas", lake=folder / "lake").export(folder / "model")
    port = free_port()
    os.environ.update(s3_settings(port))
    columns = []
    with S3Server(port, folder / "s3") as server:
        storage.filesystem("s3://").mkdir("bucket")
        for n_datasets, n_runs in SIZES:
            cli = Cli(f"s3://bucket/{n_datasets}")
            job = age(cli, folder / "cells.h5ad", folder / "model", n_datasets, n_runs)
            columns.append(count_requests(server, cli, job))
    header = ["requests", *(f"{n_datasets:,} datasets, {n_runs:,} runs" for n_datasets, n_runs in SIZES)]
    publish("age", markdown(header, [[title, *(column[title][0] for column in columns)] for title in columns[0]]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

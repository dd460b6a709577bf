"""Choosing cells from a Census of a million, which tiledbsoma writes and MinIO serves without credentials.

python -m benchmarks.speed.census [FOLDER]

Writing the Census takes a quarter of an hour. FOLDER keeps it for the next run.
"""

import os
import sys
import tempfile
from pathlib import Path

import anndata

from benchmarks.cells.studies import study
from benchmarks.common import hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure
from benchmarks.speed.repeating import repeated
from lakeloc import storage
from lakeloc.lake.opening import open_lake
from lakeloc.lake.records.datasets import Dataset
from tests.census_builder import as_cellxgene, write_census
from tests.s3_proxy import s3_proxy
from tests.servers import NO_CREDENTIALS, S3Server, free_port, s3_settings

N_DATASETS = 100
CELLS_IN_A_DATASET = 10_000
CHOICES = {
    "one dataset": ["--where=dataset_id=d50"],
    "ten datasets": ["--where=dataset_id=" + ",".join(f"d{number}" for number in range(5, 100, 10))],
}
CENSUS = "s3://census/soma"


def ingest(server, lake, arguments):
    """Returns a row of the table: through a proxy that counts the bytes, and then once more without it for the time."""
    command = LAKELOC, "ingest", "cells", "census://homo_sapiens", f"--set=census={CENSUS}", *arguments, "--name=cells"
    no_credentials = [f"{name}={value}" for name, value in NO_CREDENTIALS.items()]
    with s3_proxy(server, lambda _: None) as proxy:
        endpoint = f"AWS_ENDPOINT_URL={proxy.environment['AWS_ENDPOINT_URL']}"
        measure("env", *no_credentials, endpoint, *command, "--lake", f"{lake}-counted")
    run = measure("env", *no_credentials, *command, "--lake", lake)
    n_cells = Dataset.open(open_lake(lake), "cells").manifest.n_rows
    share = proxy.bytes_served / sum(file.size for file in storage.files(CENSUS))
    stored = sum(file.size for file in storage.files(f"{lake}/datasets"))
    sizes = f"{proxy.bytes_served / 1e6:,.0f} ({share:.1%})", f"{stored / 1e6:,.0f}"
    return [f"{n_cells:,}", *sizes, f"{run.seconds:.1f}", f"{n_cells / run.seconds:,.0f}", f"{run.gigabytes:.2f}"]


def one_dataset():
    cells = repeated(as_cellxgene(study("pbmc_zheng_sorted")), CELLS_IN_A_DATASET)
    return anndata.AnnData(cells.X, cells.obs, cells.var)


def write(census):
    dataset_ids = [f"d{number}" for number in range(N_DATASETS)]
    write_census(census, {"homo_sapiens": dict.fromkeys(dataset_ids, one_dataset())})


def main(census, folder):
    cells = one_dataset()
    port = free_port()
    os.environ.update(s3_settings(port))
    with S3Server(port, folder / "s3") as server:
        server.publish("census")
        storage.filesystem(CENSUS).put(str(census), CENSUS, recursive=True)
        rows = [
            [title, *ingest(server, str(folder / f"lake-{number}"), arguments)]
            for number, (title, arguments) in enumerate(CHOICES.items())
        ]
    header = ["chosen", "cells", "MB read (of the Census)", "MB stored", "seconds", "cells a second", "peak GB"]
    remark = f"On {hardware()}, which MinIO shares. A cell has {cells.X.nnz / cells.n_obs:,.0f} values."
    publish("census", f"{markdown(header, rows)}\n\n{remark}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        census = Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/census")
        if not census.exists():
            write(census)
        main(census, Path(scratch))

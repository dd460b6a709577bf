"""One Ray node of one CPU against two. Single runs.

python -m benchmarks.speed.scaling
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cells.studies import study
from benchmarks.common import hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure
from benchmarks.speed.repeating import STUDY, write_repeated
from benchmarks.speed.simulated_hcl import write_dge_files
from lakeloc.lake.commits.changes import DatasetChange
from lakeloc.lake.opening import open_lake
from lakeloc.lake.records.datasets import Dataset
from tests.servers import silent_ray

MODEL = "human-pancreas"
SAMPLE = 50_000
N_SAMPLES = 2
N_DGE_FILES = 50


def linked(source, folder, n):
    folder.mkdir()
    for number in range(n):
        os.link(source, folder / f"sample-{number:04}.h5ad")
    return sorted(folder.iterdir())


def on_nodes(root, job, n_nodes):
    """In a process of its own. Each node is held to one CPU, and the time starts once the nodes are up."""
    import ray
    from ray.cluster_utils import Cluster

    import lakeloc

    cluster, cores = Cluster(), sorted(os.sched_getaffinity(0))
    try:
        for core in cores[: int(n_nodes)]:
            os.sched_setaffinity(0, [core])
            cluster.add_node(
                num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1", object_store_memory=300 << 20
            )
        os.sched_setaffinity(0, cores[: int(n_nodes)])
        ray.init(cluster.address)
        started = time.perf_counter()
        lakeloc.run(json.loads(job) | {"force": True}, lake=root)
        print(time.perf_counter() - started)
    finally:
        ray.shutdown()
        cluster.shutdown()


def time_on_nodes(lake, job, n_nodes):
    command = [sys.executable, "-m", "benchmarks.speed.scaling", lake.root, json.dumps(job), str(n_nodes)]
    with silent_ray() as environment:
        printed = subprocess.check_output(command, env=environment | {"RAY_AUTH_MODE": "disabled"})
    return float(printed.split()[-1])


def five_million(folder):
    """Stores a few samples, judges their quality, and makes a dataset that lists their parts many times."""
    lake = open_lake(folder / "lake")
    samples = linked(write_repeated(study(STUDY), SAMPLE, folder / "sample.h5ad"), folder / "samples", N_SAMPLES)
    measure(LAKELOC, "ingest", "cells", *samples, "--name=few", "--lake", lake.root)
    measure(LAKELOC, "annotate", "few", f"--model={MODEL}", "--lake", lake.root)
    manifest = Dataset.open(lake, "few").manifest
    repeated = manifest.concatenate([manifest] * (5_000_000 // manifest.n_rows))
    DatasetChange.begin(lake, "five").add(repeated, may_follow=False, may_renumber=False)
    return lake


def row_of(lake, title, job):
    one, two = (time_on_nodes(lake, job, n_nodes) for n_nodes in (1, 2))
    print(title, one, two, flush=True)
    return [title, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]


def main(folder):
    lake = five_million(folder)
    write_dge_files(folder / "dge", N_DGE_FILES)
    download = {"kind": "ingest-cells", "name": "hcl", "sources": [str(folder / "dge")]}
    annotation = {"kind": "annotate", "dataset": "five", "model": MODEL}
    rows = [
        row_of(lake, f"ingesting {N_DGE_FILES} dge files with their labels", download),
        row_of(lake, "annotating five million cells", annotation),
    ]
    table = markdown(["seconds", "one node", "two nodes", "ratio"], rows)
    publish("scaling", f"{table}\n\nOn {hardware()}.")


if __name__ == "__main__":
    if sys.argv[1:]:
        on_nodes(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))

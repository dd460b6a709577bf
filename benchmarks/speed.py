"""Time and memory on real cells, repeated to 100,000 and 1,000,000, beside CellTypist. It needs 25 GB of disk.

python -m benchmarks.speed
"""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.cells import for_peers, study
from benchmarks.common import celltypist_command, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure, median_of
from benchmarks.repeating import CHUNK, STUDY, repeated, write_repeated
from lakeloc.cells.store.parts import read_cells
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.root import Lake
from tests.servers import S3Server, free_port, s3_settings

OTHER_STUDY = "pancreas_enge"
CASES = ((STUDY, 100_000), (OTHER_STUDY, 100_000), (STUDY, 1_000_000))


def reading_ceiling(lake, name):
    """Cells a second when every core does nothing but read and decompress."""
    parts, started = Dataset.open(lake, name).manifest.parts, time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        n_cells = sum(threads.map(lambda part: read_cells(lake, part, np.arange(part.n_rows)).matrix.shape[0], parts))
    return n_cells / (time.perf_counter() - started)


def at_size(folder, name, n_cells):
    """Rows of the table. CellTypist labels a million cells once, and all else runs three times."""
    lake, source = folder / "lake", write_repeated(study(name), n_cells, folder / "atlas.h5ad")
    for_peers(repeated(study(name), CHUNK)).write_h5ad(folder / "chunk.h5ad")
    peer = celltypist_command(
        "predict", folder / "model.pkl", folder / "chunk.h5ad", folder / "labels.txt", n_cells // CHUNK
    )
    annotate = LAKELOC, "annotate", "--model", folder / "m"
    found = {
        "from the file": median_of(
            *annotate, source, "--lake", lake, before=lambda: shutil.rmtree(lake, ignore_errors=True)
        )
    }
    source.unlink()
    found["**stored**"] = median_of(*annotate, "atlas", "--force", "--lake", lake)
    stored, ceiling = storage.files(f"{lake}/datasets"), reading_ceiling(Lake.at(lake), "atlas")
    notes = {
        "from the file": f"{sum(file.size for file in stored) / 1e9:.2f} GB in the lake",
        "**stored**": f"{n_cells / found['**stored**'].seconds / ceiling:.0%} of the speed of reading alone",
    }
    if n_cells == CASES[-1][1]:
        storage.filesystem("s3://").put(f"{lake}/datasets", "s3://bucket/lake/datasets", recursive=True)
        found["stored on S3"] = median_of(*annotate, "atlas", "--force", "--lake", "s3://bucket/lake")
    found["*CellTypist*"] = theirs = (measure if n_cells == CASES[-1][1] else median_of)(*peer)
    for title, each in found.items():
        figures = f"{each.seconds:.1f}", f"{theirs.seconds / each.seconds:.1f}", f"{each.gigabytes:.2f}"
        yield [f"{n_cells:,} of {name.split('_')[1].title()}'s", title, *figures, notes.get(title, "")]


def main(folder):
    for_peers(study(STUDY)).write_h5ad(folder / "peer.h5ad")
    study(STUDY).write_h5ad(folder / "reference.h5ad")
    measure(*celltypist_command("train", folder / "peer.h5ad", folder / "model.pkl", "selection", 0))
    measure(LAKELOC, "train", folder / "reference.h5ad", "--model=m", "--lake", folder / "lake")
    measure(LAKELOC, "export", "--model=m", "--to", folder / "m", "--lake", folder / "lake")
    os.environ.update(s3_settings(port := free_port()))
    with S3Server(port, folder / "s3") as server:
        storage.filesystem("s3://").mkdir("bucket")
        rows = [row for case in CASES for row in at_size(folder, *case)]
    table = markdown(["cells", "labelled", "seconds", "times CellTypist's speed", "peak GB", ""], rows)
    helping, store = median_of(LAKELOC, "--help").seconds, "MinIO" if server.is_minio else "moto"
    publish("speed", f"{table}\n\nOn {hardware()}, which {store} shares. `lakeloc --help` takes {helping:.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

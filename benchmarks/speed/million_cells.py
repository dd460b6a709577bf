"""Time and memory on real cells, repeated to a million, beside CellTypist. It needs 25 GB of disk.

python -m benchmarks.speed.million_cells
"""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import lakeloc
from benchmarks.cells.studies import for_peers, study
from benchmarks.common import celltypist_command, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure, median_of
from benchmarks.speed.repeating import STUDY, write_repeated
from lakeloc import storage
from tests.servers import S3Server, free_port, s3_settings

CASES = ((STUDY, 1_000_000), ("pancreas_enge", 100_000))
CHUNK_SIZES = (2_500, 5_000, 10_000, 20_000)


def celltypist_on(folder, source, *sizes):
    return celltypist_command("stream", folder / "model.pkl", source, folder / "labels.txt", *sizes)


def best_chunk_size(folder, source):
    """Times CellTypist on the first cells with each size, without its start-up."""

    def seconds(size):
        return float(subprocess.check_output(celltypist_on(folder, source, size, max(CHUNK_SIZES))).split()[-1])

    return min(CHUNK_SIZES, key=seconds)


def lake_size(lake):
    return f"{sum(file.size for file in storage.files(f'{lake}/datasets')) / 1e9:.2f} GB in the lake"


def runs_on(folder, source, with_s3):
    """Yields the title, the measurements and a note for each way to label a file. CellTypist comes first."""
    lake = folder / "lake"
    size = best_chunk_size(folder, source)
    yield "*CellTypist*", median_of(*celltypist_on(folder, source, size)), f"in chunks of {size:,}"

    annotate = LAKELOC, "annotate", "--model", folder / "m"
    remove_lake = partial(shutil.rmtree, lake, ignore_errors=True)
    for title, flags in (("from the file, linked", ["--link"]), ("from the file, storing it", [])):
        yield title, median_of(*annotate, source, *flags, "--lake", lake, before=remove_lake), lake_size(lake)
    source.unlink()
    yield "stored", median_of(*annotate, "atlas", "--force", "--lake", lake), ""

    run = median_of(LAKELOC, "annotate", "atlas", "--model", folder / "model.pkl", "--force", "--lake", lake)
    labels = lakeloc.query("SELECT best_guess FROM cell_predictions WHERE model = 'model' ORDER BY row", lake=lake)
    agreement = np.mean(labels["best_guess"] == (folder / "labels.txt").read_text().splitlines())
    yield "stored, with CellTypist's model", run, f"{agreement:.3%} of the labels are CellTypist's"
    if with_s3:
        storage.filesystem("s3://").put(f"{lake}/datasets", "s3://bucket/lake/datasets", recursive=True)
        yield "stored on S3", median_of(*annotate, "atlas", "--force", "--lake", "s3://bucket/lake"), ""


def rows_of(folder, name, n_cells):
    source = write_repeated(study(name), n_cells, folder / "atlas.h5ad")
    cells = f"{n_cells:,} of {name.split('_')[1].title()}'s ({source.stat().st_size / 1e9:.0f} GB)"
    runs = list(runs_on(folder, source, with_s3=name == STUDY))
    _, theirs, _ = runs[0]
    for title, run, note in runs:
        yield [cells, title, f"{run.seconds:.1f}", f"{theirs.seconds / run.seconds:.1f}", f"{run.gigabytes:.2f}", note]


def main(folder):
    for_peers(study(STUDY)).write_h5ad(folder / "peer.h5ad")
    study(STUDY).write_h5ad(folder / "reference.h5ad")
    measure(*celltypist_command("train", folder / "peer.h5ad", folder / "model.pkl", "selection", 0))
    measure(LAKELOC, "train", folder / "reference.h5ad", "--model=m", "--lake", folder / "lake")
    measure(LAKELOC, "export", "--model=m", "--to", folder / "m", "--lake", folder / "lake")
    os.environ.update(s3_settings(port := free_port()))
    with S3Server(port, folder / "s3") as server:
        storage.filesystem("s3://").mkdir("bucket")
        rows = [row for case in CASES for row in rows_of(folder, *case)]
    table = markdown(["cells", "labelled", "seconds", "times CellTypist's speed", "peak GB", ""], rows)
    helping = median_of(LAKELOC, "--help").seconds
    store = "MinIO" if server.is_minio else "moto"
    publish("speed", f"{table}\n\nOn {hardware()}, which {store} shares. `lakeloc --help` takes {helping:.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""Time and memory on real cells, repeated to a study of 50 samples, beside CellTypist. It needs 12 GB of disk.

python -m benchmarks.speed.large_study
"""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem

import lakeloc
from benchmarks.cells.studies import for_peers, study
from benchmarks.common import celltypist_command, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, Measurements, measure, median_of
from benchmarks.speed.repeating import STUDY, write_repeated
from lakeloc import storage

N_SAMPLES, CELLS_OF_A_SAMPLE = 50, 10_000
SAMPLES_FOR_SCRUBLET = 2
CHUNK_SIZES = (2_500, 5_000, 10_000, 20_000)


def write_study(path):
    write_repeated(study(STUDY), N_SAMPLES * CELLS_OF_A_SAMPLE, path)
    samples = pd.Categorical(np.repeat([f"s{number}" for number in range(N_SAMPLES)], CELLS_OF_A_SAMPLE))
    with h5py.File(path, "r+") as file:
        write_elem(file, "obs", pd.DataFrame({"sample": samples}, np.arange(len(samples)).astype(str)))
    return path


def seconds_printed(command):
    """A peer prints the time of its work last, without its start-up."""
    return float(subprocess.check_output(command).split()[-1])


def peer_runs(folder, source):
    """Yields CellTypist at its fastest: with feature selection, and with the best size of chunk."""
    for_peers(study(STUDY)).write_h5ad(folder / "peer.h5ad")
    measure(*celltypist_command("train", folder / "peer.h5ad", folder / "model.pkl", "selection", 0))
    stream = partial(celltypist_command, "stream", folder / "model.pkl", source, folder / "labels.txt")
    size = min(CHUNK_SIZES, key=lambda size: seconds_printed(stream(size, max(CHUNK_SIZES))))
    labels = median_of(*stream(size))
    yield "*CellTypist's labels*", labels

    of_a_sample = seconds_printed(celltypist_command("quality", source, CELLS_OF_A_SAMPLE, SAMPLES_FOR_SCRUBLET))
    same_work = Measurements(labels.seconds + N_SAMPLES * of_a_sample, np.nan)
    yield "*The same work: with scanpy's quality control and Scrublet*", same_work


def own_runs(folder, source):
    lake = folder / "lake"
    remove_lake = partial(shutil.rmtree, lake, ignore_errors=True)
    for flags in ("--model human-pancreas --no-quality", "--model auto"):
        run = median_of(LAKELOC, "annotate", source, *flags.split(), "--lake", lake, before=remove_lake)
        yield f"`annotate FILE {flags}`", run

    later = {
        "`export` to CSV": ["export", "study", "--model=auto", "--to", folder / "labels.csv"],
        "`pseudobulk`": ["pseudobulk", "study", "--model=auto", "--by=sample", "--to", folder / "sums.h5ad"],
        "The stored cells again, with `human-atlas`": ["annotate", "study", "--force", "--model=human-atlas"],
        "The same, with CellTypist's model": ["annotate", "study", "--force", "--model", folder / "model.pkl"],
    }
    for title, arguments in later.items():
        yield title, median_of(LAKELOC, *arguments, "--lake", lake)


def main(folder):
    source = write_study(folder / "study.h5ad")
    runs = dict([*peer_runs(folder, source), *own_runs(folder, source)])
    theirs = next(iter(runs.values())).seconds
    rows = [
        [title, f"{run.seconds:.1f}", f"{theirs / run.seconds:.2g}", f"{run.gigabytes:.2f}".replace("nan", "")]
        for title, run in runs.items()
    ]
    table = markdown(["500,000 cells in 50 samples", "seconds", "times CellTypist's speed", "peak GB"], rows)

    lake = folder / "lake"
    labels = lakeloc.query("SELECT best_guess FROM cell_predictions WHERE model = 'model' ORDER BY row", lake=lake)
    agreement = np.mean(labels["best_guess"] == (folder / "labels.txt").read_text().splitlines())
    stored = sum(file.size for file in storage.files(f"{lake}/datasets"))
    publish(
        "speed",
        f"{table}\n\nOn {hardware()}. With CellTypist's model, {agreement:.3%} of the labels are CellTypist's. "
        f"The file has {source.stat().st_size / 1e9:.1f} GB, and the dataset {stored / 1e9:.1f} GB.",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""`train-hcl` on 600,000 simulated cells of 100 types, beside CellTypist's mini-batch SGD. Single runs.

python -m benchmarks.speed.atlas_scale [FOLDER]

lakeloc reads a dense file like the real one. That is 66 GB in memory, so CellTypist gets a sparse copy.
FOLDER keeps the cells for the next run.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lakeloc
from benchmarks.common import celltypist_command, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure
from benchmarks.speed.simulated_hcl import draw_cells, write_whole_atlas

N_CELLS = 599_926
CELLS_PER_CHUNK = 20_000
N_COMPARED = 40_000  # CellTypist labels only these
STEPS = "SELECT kind, epoch(finished_at - started_at) AS seconds FROM runs"
CALLS = "SELECT row, split, true_type AS label, best_guess FROM cell_predictions ORDER BY row"


def held_out_accuracy(calls, labels):
    compared = calls[:N_COMPARED]
    return np.mean((compared["label"] == labels[:N_COMPARED])[compared["split"] == "test"])


def lakeloc_row(folder):
    """Returns the table's row, and the split with the calls."""
    lake = folder / "lake"
    shutil.rmtree(lake, ignore_errors=True)
    changes = f"--set=ingest.sources={folder / 'hcl'}", "--set=terms="  # both tools tell the same 100 types apart
    run = measure(LAKELOC, "submit", "train-hcl", *changes, "--lake", lake)
    seconds = lakeloc.query(STEPS, lake=lake).set_index("kind")["seconds"]
    calls = lakeloc.query(CALLS, lake=lake)
    steps = [seconds["ingest-cells"], seconds["train"], seconds["annotate"], run.seconds]
    accuracy = held_out_accuracy(calls, calls["best_guess"])
    return ["**lakeloc**", *(f"{step:.0f}" for step in steps), f"{run.gigabytes:.2f}", f"{accuracy:.3f}"], calls


def celltypist_row(folder, calls):
    counts = folder / "sparse.h5ad"
    is_test = calls["split"] == "test"
    calls[~is_test].dropna(subset="label").to_csv(folder / "training.csv")
    training = measure(*celltypist_command("sgd", counts, folder / "training.csv", folder / "model.pkl"))
    sizes = CELLS_PER_CHUNK, N_COMPARED
    printed = subprocess.check_output(
        celltypist_command("stream", folder / "model.pkl", counts, folder / "calls", *sizes)
    )
    labelling = float(printed.split()[-1]) * N_CELLS / N_COMPARED
    accuracy = held_out_accuracy(calls, (folder / "calls").read_text().splitlines())
    steps = [f"{training.seconds:.0f}", f"about {labelling:.0f}", f"about {training.seconds + labelling:.0f}"]
    return ["CellTypist", "", *steps, f"{training.gigabytes:.2f}", f"{accuracy:.3f}"]


def main(folder):
    if not (folder / "hcl").exists():
        cells = draw_cells(N_CELLS)
        write_whole_atlas(cells, folder / "hcl")
        cells.write_h5ad(folder / "sparse.h5ad")
        del cells
    ours, calls = lakeloc_row(folder)
    print(*ours, flush=True)
    header = ["seconds", "ingest", "training", "annotation", "in all", "peak GB", "accuracy on held-out cells"]
    publish("atlas-scale", f"{markdown(header, [ours, celltypist_row(folder, calls)])}\n\nOn {hardware()}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))

"""A small job as a user types it, beside CellTypist: from a file to a labelled file, and from a file to a model."""

import shutil
import tempfile
from pathlib import Path

import anndata
import numpy as np

from benchmarks.cells.studies import for_peers, study
from benchmarks.common import celltypist_command, data_folder, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure

STUDY, N_CELLS = "pancreas_baron_human", 2000
TRAINING_RUNS, LABELLING_RUNS = 3, 7


def alternating(commands, n_runs, lake):
    """The median and the range of each command's seconds. Each run starts with an empty lake."""
    seconds = {name: [] for name in commands}
    for _ in range(n_runs):
        shutil.rmtree(lake, ignore_errors=True)
        for name, command in commands.items():
            seconds[name].append(measure(*command, with_memory=False).seconds)
    return {name: f"{np.median(each):.1f} ({min(each):.1f} to {max(each):.1f})" for name, each in seconds.items()}


def main(folder):
    reference, lake = data_folder() / f"cells/{STUDY}.h5ad", folder / "lake"
    for_peers(study(STUDY)).write_h5ad(folder / "peer-reference.h5ad")
    for_peers(study(STUDY)[:N_CELLS]).write_h5ad(query := folder / "query.h5ad")
    training = {"**lakeloc**": [LAKELOC, "train", reference, "--model", "m", "--lake", lake]}
    annotate = "annotate", query, "--model", folder / "m", "--to", folder / "own.h5ad"
    labelling = {"**lakeloc**": [LAKELOC, *annotate, "--lake", lake]}
    study(STUDY)[:N_CELLS].copy().write_h5ad(folder / "counts.h5ad")
    of_counts = "annotate", folder / "counts.h5ad", "--model", folder / "m", "--to", folder / "own.h5ad"
    labelling["**lakeloc**, searching counts for doublets"] = [LAKELOC, *of_counts, "--lake", lake]
    for variant, name in (("default", "CellTypist"), ("selection", "CellTypist, feature selection")):
        model = folder / f"{variant}.pkl"
        training[name] = celltypist_command("train", folder / "peer-reference.h5ad", model, variant, 0)
        labelling[name] = celltypist_command("label", model, query, folder / "peer.h5ad")
    trained = alternating(training, TRAINING_RUNS, lake)
    measure(LAKELOC, "export", "--model", "m", "--to", folder / "m", "--lake", lake)
    labelled = alternating(labelling, LABELLING_RUNS, lake)
    for name, column in (("own", "lakeloc_best_guess"), ("peer", "predicted_labels")):
        assert anndata.read_h5ad(folder / f"{name}.h5ad").obs[column].count() == N_CELLS
    header = ["seconds: median (range)", f"label {N_CELLS:,} cells", f"train on {study(STUDY).n_obs:,} cells"]
    table = markdown(header, [[name, labelled[name], trained.get(name, "")] for name in labelling])
    publish("one-command", f"{table}\n\nOn {hardware()}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""Every verb with its defaults, in the shell and in Python, at a usual size and at ten times that. Single runs.

python -m benchmarks.speed.verbs [VERB ...] [--cells N] [--images N]

The rows of the verbs that are not named stay as they are. Other sizes are only printed.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from benchmarks.common import data_folder, hardware, markdown, publish, published
from benchmarks.measuring import LAKELOC, measure

STUDY = "fine-types/pancreas_nuclei_tosti.h5ad"
N_CELLS, N_SAMPLES, N_IMAGES = 5000, 6, 10
SHARE_OF_COUNTS_KEPT = 0.8
SECONDS_BETWEEN_SAMPLES = 0.25
NIGHT = "{kind: annotate-new, inbox: INBOX, settle_seconds: 0, routes: [{match: '**', model: auto}]}"
TIMED_CALL = """
import pathlib, time, lakeloc
{setup}
started = time.perf_counter()
lakeloc.{call}
pathlib.Path("seconds").write_text(str(time.perf_counter() - started))
"""


class Verb(NamedTuple):
    command: str
    call: str
    on_a_result: bool = True
    """Whether it starts from a lake that has the study annotated. The others start from none."""


def of_result(verb, flags, arguments):
    return Verb(f"{verb} study --model auto {flags}", f"{verb}('study', model='auto', {arguments})")


DESIGN = "--by condition --sample sample", "by='condition', sample='sample'"
VERBS = {
    "ingest": Verb("ingest cells study.h5ad --name study", "ingest(adata, name='study')", on_a_result=False),
    "annotate": Verb("annotate study.h5ad --model auto", "annotate(adata, model='auto')", on_a_result=False),
    "train": Verb("train study.h5ad --model mine", "train(adata, model='mine')", on_a_result=False),
    "relabel": Verb("relabel study --labels review.csv", "relabel('study', 'review.csv')"),
    "composition": of_result("composition", "--by sample", "by='sample'"),
    "compare": of_result("compare", *DESIGN),
    "compare-expression": of_result(
        "compare", f"{DESIGN[0]} --measure expression", f"{DESIGN[1]}, measure='expression'"
    ),
    "pseudobulk": of_result("pseudobulk", "--by sample --to out/sums.h5ad", "by='sample'"),
    **{
        f"export-{suffix}": of_result("export", f"--to out/cells.{suffix}", f"to='out/cells.{suffix}'")
        for suffix in ("csv", "parquet", "rds", "h5ad")
    },
    "report": Verb("report auto --dataset study --to out/a.html", "report('study', model='auto', to='out/a.html')"),
    "night": Verb("submit night.yaml", "run('night.yaml')", on_a_result=False),
    "images": Verb(
        "annotate ./cores --model ihc-compartments", "annotate('./cores', model='ihc-compartments')", on_a_result=False
    ),
}


def write_cells(n_cells):
    """Writes the study as one file, and as an inbox of its samples. Thinning makes the repeated cells differ."""
    real = anndata.read_h5ad(data_folder() / STUDY)
    rng = np.random.default_rng(0)
    rows = rng.integers(real.n_obs, size=n_cells)
    counts = sparse.csr_matrix(real.X, dtype=np.float32)[rows]
    counts.data[:] = rng.binomial(counts.data.astype(np.int32), SHARE_OF_COUNTS_KEPT)
    counts.eliminate_zeros()

    samples = np.arange(n_cells) * N_SAMPLES // n_cells
    types = pd.Categorical(real.obs["cell_type"].to_numpy()[rows])
    columns = {
        "sample": np.char.mod("s%d", samples),
        "condition": np.where(samples % 2, "case", "control"),
        "cell_type": types,
        "leiden": types.codes.astype(str),
    }
    study = anndata.AnnData(counts, pd.DataFrame(columns, np.arange(n_cells).astype(str)), real.var)
    study.write_h5ad("study.h5ad")
    Path("review.csv").write_text("leiden,new_label\n0,type B pancreatic cell\n")

    os.mkdir("inbox")
    for sample in range(N_SAMPLES):
        study[samples == sample].copy().write_h5ad(f"inbox/s{sample}.h5ad")
    Path("night.yaml").write_text(NIGHT.replace("INBOX", os.path.abspath("inbox")))


def link_images(n_images):
    cores = [path for path in sorted(data_folder().glob("images/*/*.jpg")) if Image.open(path).size == (3000, 3000)]
    os.mkdir("cores")
    for number in range(n_images):
        Path(f"cores/{number:03}.jpg").symlink_to(cores[number % len(cores)])


def run_afresh(verb, *command):
    """Measures a command on a lake of its own, so that it finds nothing done already."""
    for folder in ("lake", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    if verb.on_a_result:
        if not os.path.exists("annotated"):
            measure(LAKELOC, *shlex.split(VERBS["annotate"].command), "--lake=annotated", with_memory=False)
        shutil.copytree("annotated", "lake", copy_function=os.link)
    return measure(*command, every=SECONDS_BETWEEN_SAMPLES)


def in_the_shell_and_in_python(verb):
    """A command is timed whole. A call is timed without `import lakeloc` and the reading of its AnnData."""
    in_shell = run_afresh(verb, LAKELOC, *shlex.split(verb.command))
    setup = "import anndata; adata = anndata.read_h5ad('study.h5ad')" if "adata" in verb.call else ""
    in_python = run_afresh(verb, sys.executable, "-c", TIMED_CALL.format(setup=setup, call=verb.call))
    seconds = float(Path("seconds").read_text())
    return f"{in_shell.seconds:.1f} ({in_shell.gigabytes:.1f})", f"{seconds:.1f} ({in_python.gigabytes:.1f})"


def at_one_size(names, n_cells, n_images):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_cells(n_cells)
        link_images(n_images)
        return [in_the_shell_and_in_python(VERBS[name]) for name in names]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verbs", nargs="*", help=", ".join(VERBS))
    parser.add_argument("--cells", type=int, default=N_CELLS)
    parser.add_argument("--images", type=int, default=N_IMAGES)
    given = parser.parse_args()
    if unknown := set(given.verbs) - set(VERBS):
        parser.error(f"{min(unknown)} is none of: {', '.join(VERBS)}")
    names = given.verbs or list(VERBS)
    os.environ.update(LAKELOC_LAKE="lake", LAKELOC_DATA=str(data_folder()))

    usual, tenfold = (at_one_size(names, times * given.cells, times * given.images) for times in (1, 10))
    measured = {}
    for name, (shell, python), (shell_tenfold, python_tenfold) in zip(names, usual, tenfold, strict=True):
        measured[name] = [name, shell, shell_tenfold, python, python_tenfold]
    header = ["seconds (peak GB)", "shell", "shell, tenfold", "Python", "Python, tenfold"]
    if (given.cells, given.images) != (N_CELLS, N_IMAGES):
        print(markdown(header, measured.values()))
        return
    earlier = (line.strip("| ").split(" | ") for line in published("verbs"))
    rows = {row[0]: row for row in earlier} | measured
    publish("verbs", f"{markdown(header, [rows[name] for name in VERBS if name in rows])}\n\nOn {hardware()}.")


if __name__ == "__main__":
    main()

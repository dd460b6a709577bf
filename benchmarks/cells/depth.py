"""`compare` on ten samples of the same cells, five of them at half the depth: with no change, and with a doubled type.

python -m benchmarks.cells.depth [RUNS [FIRST_SEED]]
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

import lakeloc
from benchmarks.common import data_folder, markdown, publish
from lakeloc.cells.analysis.propeller import propeller
from lakeloc.evaluation.design import StudyColumns

CELLS_OF_A_SAMPLE = 500
SHARE = 0.05
FDR = 0.05


@dataclass(frozen=True)
class Tissue:
    """A file of counts, the study's own label of the type that doubles, and the model's name for it."""

    title: str
    file: str
    label: str
    called: str


TISSUES = (
    Tissue("breast tumour", "fine-types/tumour_breast_wu.h5ad", "Plasmablasts", "plasma cell"),
    Tissue("blood", "cells/pbmc_zheng_sorted_9types.h5ad", "nk", "natural killer cell"),
    Tissue("pancreas", "cells/pancreas_baron_human.h5ad", "delta", "pancreatic D cell"),
)


def draw_study(cells, label, fold, seed, n_cells=CELLS_OF_A_SAMPLE):
    """Returns ten samples of these cells. The treated ones have half the counts, and `fold` times the type's share."""
    rng = np.random.default_rng(seed)
    is_of_type = (cells.obs["cell_type"] == label).to_numpy()
    samples = {}
    for number in range(10):
        is_treated = number >= 5
        n_of_type = rng.binomial(n_cells, SHARE * fold if is_treated else SHARE)
        own = rng.choice(np.flatnonzero(is_of_type), n_of_type, replace=False)
        others = rng.choice(np.flatnonzero(~is_of_type), n_cells - n_of_type, replace=False)
        rows = np.concatenate([own, others])

        counts = sparse.csr_matrix(cells.X[rows], dtype=np.float32)
        if is_treated:
            counts.data = rng.binomial(counts.data.astype(int), 0.5).astype(np.float32)
            counts.eliminate_zeros()
        sample = anndata.AnnData(counts, var=cells.var)
        sample.obs["condition"] = "treated" if is_treated else "control"
        samples[f"s{number}"] = sample
    return anndata.concat(samples, label="sample", index_unique="-", merge="first")


def findings(study):
    """Returns the model that `auto` chooses, what `compare` finds, and what a test of the rival final types finds."""
    with tempfile.TemporaryDirectory() as folder:
        study.write_h5ad(Path(folder, "study.h5ad"))
        keys = {"model": "auto", "lake": f"{folder}/lake"}
        model = lakeloc.annotate(f"{folder}/study.h5ad", **keys).attrs["model"]
        compared = lakeloc.compare("study", by="condition", sample="sample", **keys)
        counted = lakeloc.composition("study", by=["sample", "condition"], **keys)

    counts = counted.pivot(index=["sample", "condition"], columns="cell_type", values="n")
    columns = StudyColumns("condition", "sample", None, None, [])
    rivals = propeller(columns, counts.index.to_frame(index=False), counts.reset_index(drop=True)).effects
    return model, compared[compared["fdr"] < FDR], rivals[rivals["fdr"] < FDR]


def score(tissue, seeds):
    """Returns a tissue's row of the table."""
    cells = anndata.read_h5ad(data_folder() / tissue.file)
    models, unchanged, as_rivals = zip(
        *(findings(draw_study(cells, tissue.label, 1, seed)) for seed in seeds), strict=True
    )
    doubled = [findings(draw_study(cells, tissue.label, 2, seed))[1] for seed in seeds]
    n_found = sum(tissue.called in set(found["label"][found["effect"] > 0]) for found in doubled)
    n_runs = [sum(found.empty for found in as_rivals), sum(found.empty for found in unchanged), n_found]
    return [tissue.title, ", ".join(sorted(set(models))), *(f"{n} of {len(seeds)}" for n in n_runs)]


def main(n_runs=20, first_seed=1000):
    rows = [score(tissue, range(first_seed, first_seed + n_runs)) for tissue in TISSUES]
    header = [
        "tissue",
        "model",
        "nothing found: final types as rivals",
        "nothing found: `compare`",
        "doubled type found",
    ]
    publish("depth", markdown(header, rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

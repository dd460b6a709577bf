"""`--model auto` with no `--tissue` on solid tissues, each with a whole-body model that never saw its study.

python -m benchmarks.cells.tissues
"""

import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import lakeloc
from benchmarks.cells.atlases import (
    actinn_calls,
    called_terms,
    lake_with_public_data,
    percentages,
    train_without,
    usable_and_wrong,
)
from benchmarks.cells.studies import for_peers
from benchmarks.common import celltypist_command, data_folder, markdown, publish
from lakeloc.cells.store.records import TISSUE_NOTE
from lakeloc.results.predictions import Predictions

CELLS_OF_A_TYPE_FOR_SINGLER = 30  # it is slow on so many types
TOOLS = ("lakeloc", "actinn-jax", "SingleR")


@dataclass(frozen=True)
class Study:
    """A file of tissues/, and the studies of the atlas's job that must be left out for it."""

    file: str
    title: str
    species: str
    tissue: str
    left_out: tuple[str, ...]
    is_panel: bool = False


STUDIES = (
    Study("brain_darmanis", "cortex", "human", "brain", ("darmanis",)),
    Study("breast_gtex_nuclei", "breast, nuclei", "human", "breast", ("gtex",)),
    # Its cells were partly taken from Madissoon's spleens.
    Study("lymphoid_tissue_kleshchevnikov", "lymphoid tissue", "human", "lymph node", ("kleshchevnikov", "madissoon")),
    Study("tumour_colorectal_4210genes", "colorectal tumour", "human", "intestine", ("colorectal",)),
    Study("tumour_oligodendroglioma_tirosh", "oligodendroglioma", "human", "brain", ("tirosh",)),
    Study("liver_mouse_tms_726genes", "liver", "mouse", "liver", ("tabula-muris-senis", "tabula-muris")),
    Study("marrow_mouse_baccin", "bone marrow", "mouse", "bone marrow", ("baccin",)),
    Study("skin_mouse_joost", "skin", "mouse", "skin", ("joost",)),
    Study("spatial_cosmx_lung_cancer", "lung tumour, CosMx", "human", "lung", (), is_panel=True),
    Study("spatial_xenium_breast_cancer", "breast tumour, Xenium", "human", "breast", ("xenium",), is_panel=True),
    Study("spatial_merfish_mouse_hypothalamus", "hypothalamus, MERFISH", "mouse", "brain", ("moffitt",), is_panel=True),
)


def annotate(lake, study, adata):
    """Runs the README's first command on the cells without their labels. Returns the calls, model and tissue."""
    path = f"{lake.root}/{study.file}.h5ad"
    anndata.AnnData(adata.X, adata.obs[[]], adata.var).write_h5ad(path)
    run = lakeloc.run({"kind": "annotate", "dataset": path, "model": "auto"}, lake=lake.root).iloc[-1]
    calls = lakeloc.read_table("cell_predictions", lake=lake.root, dataset=run["dataset"], model="auto")
    sentence = Predictions.open(lake, run["dataset"], run["model"]).footer.notes.get(TISSUE_NOTE, "")
    inferred = sentence.partition("from the cells as ")[2].rstrip(".")
    return calls.sort_values("row"), run["model"], inferred or "not clear"


def singler_scores(atlas, study, adata):
    """Scores SingleR, with the mean profile of each of the atlas's types as its reference. It flags nothing."""
    profiles = atlas.table("profiles")
    counts = np.stack(profiles["counts"].to_numpy(zero_copy_only=False)).T.astype(np.float32)
    obs = pd.DataFrame({"cell_type": atlas.card.labels}, index=atlas.card.labels)
    reference = for_peers(anndata.AnnData(counts, obs, pd.DataFrame(index=profiles["symbol"].to_pylist())))

    shuffled = adata.obs.sample(frac=1, random_state=0)
    query = for_peers(adata[shuffled.groupby("cell_type", observed=True).head(CELLS_OF_A_TYPE_FOR_SINGLER).index])
    genes = reference.var_names.intersection(query.var_names)
    with tempfile.TemporaryDirectory() as folder:
        reference[:, genes].copy().write_h5ad(f"{folder}/reference.h5ad")
        query[:, genes].copy().write_h5ad(f"{folder}/query.h5ad")
        subprocess.run(celltypist_command("singler", folder), check=True, capture_output=True)
        names = Path(folder, "SingleR.txt").read_text().splitlines()
    return usable_and_wrong(query.obs["cell_type"], map(atlas.card.label_ids.get, names), study.tissue)


def actinn_scores(study, adata):
    with tempfile.TemporaryDirectory() as folder:
        terms = actinn_calls({study.file: adata}, Path(folder))[study.file]
    return usable_and_wrong(adata.obs["cell_type"], terms, study.tissue)


def measure(lake, study):
    """Returns a study's row of the table, and each tool's scores."""
    adata = anndata.read_h5ad(data_folder() / f"tissues/{study.file}.h5ad")
    atlas = train_without(lake, f"{study.species}-atlas", study.left_out)
    calls, model, tissue = annotate(lake, study, adata)
    scores = {
        "lakeloc": usable_and_wrong(adata.obs["cell_type"], called_terms(calls), study.tissue),
        "SingleR": singler_scores(atlas, study, adata),
    }
    if study.species == "human" and not study.is_panel:
        scores["actinn-jax"] = actinn_scores(study, adata)
    return [study.title, f"`{model}`", tissue, *score_cells(scores)], scores


def score_cells(scores):
    return [percentages(scores[tool]) if tool in scores else "" for tool in TOOLS]


def mean_row(title, results):
    """Returns a row with each tool's mean, if the tool ran on all of these studies."""
    tools = [tool for tool in TOOLS if all(tool in scores for scores in results)]
    means = {tool: np.mean([scores[tool] for scores in results], axis=0) for tool in tools}
    return [f"**{title}** ({len(results)})", "", "", *(f"**{cell}**" if cell else "" for cell in score_cells(means))]


def main():
    rows = []
    groups = defaultdict(list)
    with lake_with_public_data() as lake:
        for study in STUDIES:
            row, scores = measure(lake, study)
            print(*row, sep=" | ", flush=True)
            rows.append(row)
            groups["panels" if study.is_panel else "cells and nuclei"].append(scores)
            if "actinn-jax" in scores:
                groups["human cells and nuclei"].append(scores)
    rows += [mean_row(title, results) for title, results in groups.items()]
    publish("tissues", markdown(["% usable / % confidently wrong", "model", "tissue inferred", *TOOLS], rows))


if __name__ == "__main__":
    main()

"""Lineages in solid tissues, with no `--tissue`, each by an atlas that never saw its study.

python -m benchmarks.cells.tissues [FOLDER]

FOLDER keeps what is slow to make, and may be that of benchmarks.cells.fine_types.
"""

import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

from benchmarks.cells.atlases import (
    actinn_calls,
    called_terms,
    percentages,
    predict_without_metadata,
    usable_and_wrong,
)
from benchmarks.cells.folds import atlas_for, kept_folder
from benchmarks.cells.studies import for_peers
from benchmarks.common import celltypist_command, data_folder, markdown, publish
from lakeloc.cells.store.stages import first_stage
from lakeloc.lake.models.stored import StoredModel, ready_made

CELLS_OF_A_TYPE_FOR_SINGLER = 30  # it is slow on so many types
TOOLS = ("lakeloc", "actinn-jax", "SingleR")


@dataclass(frozen=True)
class Study:
    """A file of tissues/."""

    file: str
    title: str
    species: str
    tissue: str
    is_panel: bool = False


STUDIES = (
    Study("brain_darmanis", "cortex", "human", "brain"),
    Study("breast_gtex_nuclei", "breast, nuclei", "human", "breast"),
    Study("lymphoid_tissue_kleshchevnikov", "lymphoid tissue", "human", "lymph node"),
    Study("tumour_colorectal_4210genes", "colorectal tumour", "human", "intestine"),
    Study("tumour_oligodendroglioma_tirosh", "oligodendroglioma", "human", "brain"),
    Study("liver_mouse_tms_726genes", "liver", "mouse", "liver"),
    Study("marrow_mouse_baccin", "bone marrow", "mouse", "bone marrow"),
    Study("skin_mouse_joost", "skin", "mouse", "skin"),
    Study("spatial_cosmx_lung_cancer", "lung tumour, CosMx", "human", "lung", is_panel=True),
    Study("spatial_xenium_breast_cancer", "breast tumour, Xenium", "human", "breast", is_panel=True),
    Study("spatial_merfish_mouse_hypothalamus", "hypothalamus, MERFISH", "mouse", "brain", is_panel=True),
)


def annotate(atlas, adata):
    """Labels the cells without their metadata. Returns the calls, and the tissue that was inferred."""
    calls = predict_without_metadata(atlas, adata)
    inferred = calls.attrs["tissue"].partition("from the cells as ")[2].rstrip(".")
    return calls, inferred or "not clear"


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


def measure(study, folder):
    """Returns a study's row of the table, and each tool's scores."""
    file = f"tissues/{study.file}"
    adata = anndata.read_h5ad(data_folder() / f"{file}.h5ad")
    atlas = atlas_for(file, folder)
    calls, tissue = annotate(atlas, adata)
    stored = StoredModel.at(ready_made().get(atlas, atlas))
    scores = {
        "lakeloc": usable_and_wrong(adata.obs["cell_type"], called_terms(calls), study.tissue),
        "SingleR": singler_scores(first_stage(stored), study, adata),
    }
    if study.species == "human" and not study.is_panel:
        terms = actinn_calls({file: adata}, folder)[file]
        scores["actinn-jax"] = usable_and_wrong(adata.obs["cell_type"], terms, study.tissue)
    return [study.title, f"`{study.species}-atlas`", tissue, *score_cells(scores)], scores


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
    with kept_folder() as folder:
        for study in STUDIES:
            row, scores = measure(study, folder)
            print(*row, sep=" | ", flush=True)
            rows.append(row)
            groups["panels" if study.is_panel else "cells and nuclei"].append(scores)
            if "actinn-jax" in scores:
                groups["human cells and nuclei"].append(scores)
    rows += [mean_row(title, results) for title, results in groups.items()]
    publish("tissues", markdown(["% usable / % confidently wrong", "model", "tissue inferred", *TOOLS], rows))


if __name__ == "__main__":
    main()

"""The atlases, as `--model auto` runs them with no `--tissue`, against the authors' types of studies they never saw.

python -m benchmarks.cells.fine_types [FOLDER]

FOLDER keeps what is slow to make: the atlases that are trained without some studies, and the peer's calls.
"""

import anndata
import numpy as np
import pandas as pd

from benchmarks.cells.atlases import actinn_calls, called_terms, percentage, percentages, predict_without_metadata
from benchmarks.cells.authors import VERDICTS, judged_cells, shares_by_type, true_terms
from benchmarks.cells.folds import FOLDS, atlas_for, kept_folder
from benchmarks.common import data_folder, markdown, publish
from lakeloc.cells.taxonomy.cell_types import TissueTable

NEVER_LEARNED = (
    "fine-types/tumour_breast_wu",
    "fine-types/pancreas_nuclei_tosti",
    "fine-types/mouse_fetal_liver_su",
    "cells/pbmc_kang_1267genes",
    "tissues/spatial_cosmx_lung_cancer",
    "fine-types/tumour_stroma_headneck_puram",
    "fine-types/breast_komen",
    "fine-types/mouse_interneurons_tasic",
    "fine-types/mouse_lung_steuerman",
    "fine-types/spatial_merfish_lung_cancer",
)
OF_NO_ORGAN = {"fine-types/embryo_human_yan": "embryos", "fine-types/lines_pollen": "cultured cells"}
FEWEST_GENES_FOR_ACTINN = 4000  # it refuses panels and mice
CONFIDENCES = {"under 0.8": 0, "0.8 to 0.9": 0.8, "0.9 to 0.97": 0.9, "higher": 0.97}


def read(file):
    return anndata.read_h5ad(data_folder() / f"{file}.h5ad")


def predict(model, adata):
    return predict_without_metadata(model, adata, quality=False, malignant=False)


def judged_with_confidence(model, adata, truth):
    """Returns a model's verdicts, with the confidence of each named cell, and weights that add up to 1 in a type."""
    frame = predict(model, adata)
    cells = judged_cells(*truth, called_terms(frame))
    confidence = frame["confidence"].mask(frame["is_unknown"])
    cells["confidence"] = confidence.to_numpy()[cells.index]
    cells["weight"] = 1 / cells.groupby("label")["label"].transform("size")
    return cells


def confidence_table(cells):
    """Returns the share of the named cells in each band of confidence, and how many of those are wrong."""
    named = cells.dropna(subset="confidence")
    bands = pd.cut(named["confidence"], [*CONFIDENCES.values(), np.inf], right=False, labels=list(CONFIDENCES))
    rows = []
    for title, band in named.groupby(bands, observed=True):
        share = band["weight"].sum() / named["weight"].sum()
        wrong, right_lineage = np.average(band[["wrong", "right lineage"]], 0, band["weight"])
        rows.append([title, *map(percentage, [share, wrong, 1 - right_lineage])])
    return markdown(["confidence", "% of named cells", "% wrong", "% in a wrong lineage"], rows)


def mean_row(title, shares, files):
    types = pd.concat(shares[file] for file in files)
    return [title, str(len(files)), str(len(types)), *map(percentage, types.mean())]


def main(folder):
    left_out = [file for files in FOLDS.values() for file in files]
    of_mice = list(FOLDS["mouse-atlas-1"])
    studies = {file: read(file) for file in (*NEVER_LEARNED, *left_out)}
    truths = {file: true_terms(file, adata.obs) for file, adata in studies.items()}
    cells = {}
    shares = {}
    for file, adata in studies.items():
        cells[file] = judged_with_confidence(atlas_for(file, folder), adata, truths[file])
        shares[file] = shares_by_type(cells[file])
        print(file, percentages(shares[file].mean()), flush=True)

    wide = {file: adata for file, adata in studies.items() if adata.n_vars >= FEWEST_GENES_FOR_ACTINN}
    wide = {file: adata for file, adata in wide.items() if file not in of_mice}
    peers_calls = actinn_calls(wide, folder)
    of_peer = {file: shares_by_type(judged_cells(*truths[file], calls)) for file, calls in peers_calls.items()}
    rows = [
        mean_row("never learned", shares, NEVER_LEARNED),
        mean_row("left out, human", shares, [file for file in left_out if file not in of_mice]),
        mean_row("left out, mouse", shares, of_mice),
        mean_row("**all**", shares, studies),
        mean_row("human, 4,000 genes or more: lakeloc", shares, wide),
        mean_row("human, 4,000 genes or more: actinn-jax", of_peer, wide),
    ]
    publish("fine-types", markdown(["% of calls", "files", "types", *VERDICTS], rows))
    publish("confidence", confidence_table(pd.concat(cells.values(), ignore_index=True)))

    table = TissueTable.read()
    for file, title in OF_NO_ORGAN.items():
        calls = pd.Series(called_terms(predict("auto", read(file))))
        is_of_an_organ = calls.map(lambda call: bool(table.occurrence(call).tissues))
        print(f"{title} with an organ's type: {is_of_an_organ.mean():.0%}")


if __name__ == "__main__":
    with kept_folder() as folder:
        main(folder)

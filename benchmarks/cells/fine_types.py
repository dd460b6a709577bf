"""`--model auto` with no `--tissue`, against the authors' own types, on the studies that no ready-made model has seen.

python -m benchmarks.cells.fine_types
"""

import warnings

import anndata
import pandas as pd

import lakeloc
from benchmarks.cells.atlases import called_terms, percentages
from benchmarks.common import data_folder, markdown, publish
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.cells.taxonomy.lineages import is_kind_of, lineage_of

IN_VIEW = {
    "fine-types/tumour_breast_wu": "breast tumour",
    "fine-types/pancreas_nuclei_tosti": "pancreas, nuclei",
    "fine-types/mouse_fetal_liver_su": "mouse fetal liver",
    "cells/pbmc_kang_1267genes": "blood",
    "tissues/spatial_cosmx_lung_cancer": "lung tumour, CosMx",
}
SET_ASIDE = {
    "fine-types/tumour_stroma_headneck_puram": "head and neck tumour",
    "fine-types/breast_komen": "breast",
    "fine-types/mouse_interneurons_tasic": "mouse interneurons",
    "fine-types/mouse_lung_steuerman": "mouse lung",
    "fine-types/spatial_merfish_lung_cancer": "lung tumour, MERFISH",
}
"""The second stage was designed without a look at these."""
OF_NO_ORGAN = {"fine-types/embryo_human_yan": "embryos", "fine-types/lines_pollen": "cultured cells"}

TERM_OF_LABEL = {
    "FCGR3A+ Monocytes": "non-classical monocyte",
    "CD14+ Monocytes": "classical monocyte",
    "T CD4 memory": "CD4-positive, alpha-beta memory T cell",
    "T CD4 naive": "naive thymus-derived CD4-positive, alpha-beta T cell",
    "T CD8 naive": "naive thymus-derived CD8-positive, alpha-beta T cell",
    "Treg": "regulatory T cell",
    "reg. T cell": "regulatory T cell",
    "plasmablast": "antibody secreting cell",
    "Dendritic": "dendritic cell",
    "Myeloid": "myeloid leukocyte",
    "Vascular": "endothelial cell",
    "tumor 5": "epithelial cell",
    "tumor 12": "epithelial cell",
}
"""Model-labelled, for the files that list no terms. The other labels of those files are matched by name."""
FAIL_THEIR_MARKERS = {
    "spatial_cosmx_lung_cancer": ("neutrophil", "mDC", "pDC"),
    "spatial_merfish_lung_cancer": ("Mast",),
}
FEWEST_CELLS = 5
VERDICTS = ["exact", "coarser", "wrong", "right lineage"]


def true_terms(file, obs):
    """Returns the authors' labels, and the terms that count as exact for each label that is scored."""
    column = "fine_type" if "fine_type" in obs else "cell_type"
    labels = obs[column].astype(str)
    if f"{column}_id" in obs:
        terms = dict(zip(labels, obs[f"{column}_id"].astype(str), strict=True))
    else:
        terms = {label: ontology.match(TERM_OF_LABEL.get(label, label))[0] for label in set(labels)}
    scored = set(labels[labels.map(labels.value_counts()) >= FEWEST_CELLS])
    scored -= set(FAIL_THEIR_MARKERS.get(file.partition("/")[2], ()))
    return labels.to_numpy(), {label: ids.split() for label, ids in terms.items() if ids and label in scored}


def verdicts(truths, call):
    """Judges one call, which is a term's id, or None for a flagged cell."""
    is_exact = any(is_kind_of(call, truth) for truth in truths)
    is_coarser = not is_exact and any(is_kind_of(truth, call) for truth in truths)
    is_wrong = bool(call) and not is_exact and not is_coarser
    return is_exact, is_coarser, is_wrong, bool(call) and (is_exact or lineage_of(call) in map(lineage_of, truths))


def shares_by_type(labels, terms, calls):
    """Returns a table of the authors' types × verdicts, with the share of each type's cells."""
    cells = [
        (label, *verdicts(terms[label], call)) for label, call in zip(labels, calls, strict=True) if label in terms
    ]
    return pd.DataFrame(cells, columns=["label", *VERDICTS]).groupby("label").mean()


def calls_of(file):
    """Returns a study's metadata, and the term that `auto` gives each cell when it sees none of that."""
    adata = anndata.read_h5ad(data_folder() / f"{file}.h5ad")
    with warnings.catch_warnings(action="ignore"):
        bare = anndata.AnnData(adata.X, adata.obs[[]], adata.var)
        frame = lakeloc.load_model("auto").predict(bare, progress=False, quality=False)
    return adata.obs, called_terms(frame)


def main():
    rows = []
    shares = {}
    for group, studies in {"in view": IN_VIEW, "set aside": SET_ASIDE}.items():
        for file, title in studies.items():
            obs, calls = calls_of(file)
            shares[file] = shares_by_type(*true_terms(file, obs), calls)
            print(title, percentages(shares[file].mean()), flush=True)
        types = pd.concat(shares[file] for file in studies)
        rows.append([f"{len(studies)} studies {group}", str(len(types)), *percentages(types.mean()).split(" / ")])
    publish("fine-types", markdown(["% of calls", "types", *VERDICTS], rows))

    table = TissueTable.read()
    for file, title in OF_NO_ORGAN.items():
        calls = pd.Series(calls_of(file)[1])
        is_of_an_organ = calls.map(lambda call: bool(table.occurrence(call).tissues))
        print(f"{title} with an organ's type: {is_of_an_organ.mean():.0%}")


if __name__ == "__main__":
    main()

"""The terms that the authors' labels mean, and how a call is judged against those."""

import pandas as pd

from lakeloc.cells.store.vocabulary import read_terms
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.lineages import is_kind_of, lineage_of
from lakeloc.pipelines.jobfile import SHIPPED

TERM_OF_LABEL = {
    "CD14+ Mono": "classical monocyte",
    "CD14+ Monocyte": "classical monocyte",
    "CD14+ Monocytes": "classical monocyte",
    "Mono_CD14": "classical monocyte",
    "FCGR3A+ Mono": "non-classical monocyte",
    "FCGR3A+ Monocytes": "non-classical monocyte",
    "Mono_CD16": "non-classical monocyte",
    "CD16+ monocyte": "non-classical monocyte",
    "Memory CD4 T": "CD4-positive, alpha-beta memory T cell",
    "CD4+/CD45RO+ Memory": "CD4-positive, alpha-beta memory T cell",
    "T CD4 memory": "CD4-positive, alpha-beta memory T cell",
    "Naive CD4 T": "naive thymus-derived CD4-positive, alpha-beta T cell",
    "CD4+/CD45RA+/CD25- Naive T": "naive thymus-derived CD4-positive, alpha-beta T cell",
    "T CD4 naive": "naive thymus-derived CD4-positive, alpha-beta T cell",
    "CD8+/CD45RA+ Naive Cytotoxic": "naive thymus-derived CD8-positive, alpha-beta T cell",
    "T CD8 naive": "naive thymus-derived CD8-positive, alpha-beta T cell",
    "CD4+/CD25 T Reg": "CD4-positive, CD25-positive, alpha-beta regulatory T cell",
    "Treg": "CD4-positive, CD25-positive, alpha-beta regulatory T cell",
    "reg. T cell": "CD4-positive, CD25-positive, alpha-beta regulatory T cell",
    "Cytotoxic T cell": "CD8-positive, alpha-beta T cell",
    "MK": "platelet",
    "mesenchymal": "pancreatic stellate cell",
    "plasmablast": "antibody secreting cell",
    "Dendritic": "dendritic cell",
    "DC": "dendritic cell",
    "ILC": "innate lymphoid cell",
    "Myeloid": "myeloid leukocyte",
    "tMoMacDC": "mononuclear phagocyte",
    "Vascular": "endothelial cell",
    "activated_stellate": "pancreatic stellate cell",
    "quiescent_stellate": "pancreatic stellate cell",
    "tumor 5": "epithelial cell",
    "tumor 12": "epithelial cell",
}
"""Model-labelled, for the files that list no terms. Other labels are matched by name, or by the shipped tables."""
FAIL_THEIR_MARKERS = {
    "tissues/breast_gtex_nuclei": ("Monocytes",),
    "tissues/spatial_cosmx_lung_cancer": ("neutrophil", "mDC", "pDC"),
    "fine-types/spatial_merfish_lung_cancer": ("Mast",),
}
LABEL_COLUMNS = ("fine_type", "cell_type_original", "cell_type")
FEWEST_CELLS = 5
VERDICTS = ["exact", "coarser", "wrong", "right lineage"]


def true_terms(file, obs):
    """Returns the authors' labels, and the terms that count as exact for each label that is scored."""
    column = next(column for column in LABEL_COLUMNS if column in obs)
    labels = obs[column].astype(str)
    if f"{column}_id" in obs:
        terms = dict(zip(labels, obs[f"{column}_id"].astype(str), strict=True))
    else:
        terms = _terms_of(set(labels))
    scored = set(labels[labels.map(labels.value_counts()) >= FEWEST_CELLS])
    scored -= set(FAIL_THEIR_MARKERS.get(file, ()))
    return labels.to_numpy(), {label: ids.split() for label, ids in terms.items() if ids and label in scored}


def _terms_of(labels):
    listed = read_terms(str(SHIPPED / "terms/whole-body.csv")) | read_terms(str(SHIPPED / "terms/blood-fine.csv"))
    terms = {label: ontology.match(TERM_OF_LABEL.get(label, label))[0] or listed.get(label) for label in labels}
    return {label: term for label, term in terms.items() if term in ontology.terms()}


def verdicts(truths, call):
    """Judges one call, which is a term's id, or None for a flagged cell."""
    is_exact = any(is_kind_of(call, truth) for truth in truths)
    is_coarser = not is_exact and any(is_kind_of(truth, call) for truth in truths)
    is_wrong = bool(call) and not is_exact and not is_coarser
    return is_exact, is_coarser, is_wrong, bool(call) and (is_exact or lineage_of(call) in map(lineage_of, truths))


def judged_cells(labels, terms, calls):
    """Returns the label and the verdicts of each scored cell, indexed by its position."""
    cells = {
        row: (label, *verdicts(terms[label], call))
        for row, (label, call) in enumerate(zip(labels, calls, strict=True))
        if label in terms
    }
    return pd.DataFrame.from_dict(cells, "index", columns=["label", *VERDICTS])


def shares_by_type(cells):
    """Returns a table of the authors' types × verdicts, with the share of each type's cells."""
    return cells.groupby("label")[VERDICTS].mean()

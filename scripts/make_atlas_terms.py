"""Derives jobs/terms/hcl.csv and mca.csv: the term of each cell type of the two atlases' downloads.

sfaira's authors (Fischer et al. 2021, BSD-3) gave a term to each cluster, and a type takes the commonest among its
clusters. The other rows are model-labelled: atlas_terms.csv corrects some terms and adds the labels of HCL's sheet,
and whole-body.csv has the types of MCA's samples that sfaira does not read.

python scripts/make_atlas_terms.py DATA
"""

import sys
from pathlib import Path

import anndata
import pandas as pd

from lakeloc.cells.formats.atlases import MCA_TABLE, cell_type_of
from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.cells.ingest.label_names import clean_label
from lakeloc.cells.store.vocabulary import LEFT_OUT
from lakeloc.cells.taxonomy import ontology

TERMS = Path(__file__).parents[1] / "jobs/terms"


def sfairas_terms(data, atlas):
    table = pd.read_csv(data / f"ontology/{atlas}_labels.tsv", sep="\t", dtype=str)
    labels = table["source"].map(clean_label).dropna()
    item = MatrixFile("", "", labels=MCA_TABLE if atlas == "mca" else None)
    types = labels.map(lambda label: cell_type_of(label, item))
    term_ids = table["target_id"].replace("unknown", LEFT_OUT)
    return term_ids.groupby(types).agg(lambda of_clusters: of_clusters.mode()[0]).to_dict()


def whole_body_terms(data):
    types = anndata.read_h5ad(data / "profiles/mca_cluster_profiles.h5ad").obs["cell_type"]
    table = pd.read_csv(TERMS / "whole-body.csv", index_col="label")
    return table["term_id"][table.index.isin(types)].to_dict()


def own_terms(atlas):
    table = pd.read_csv(Path(__file__).with_name("atlas_terms.csv"), index_col="label").query("atlas == @atlas")
    return {label: LEFT_OUT if term == LEFT_OUT else ontology.match(term)[0] for label, term in table["term"].items()}


if __name__ == "__main__":
    data = Path(sys.argv[1])
    for atlas in ("hcl", "mca"):
        sfairas = sfairas_terms(data, atlas)
        terms = (whole_body_terms(data) if atlas == "mca" else {}) | sfairas | own_terms(atlas)
        rows = [
            {
                "label": label,
                "term_id": term_id,
                "term": None if term_id == LEFT_OUT else ontology.name_of(term_id),
                "by": "sfaira" if sfairas.get(label) == term_id else "model-labelled",
            }
            for label, term_id in sorted(terms.items())
        ]
        pd.DataFrame(rows).to_csv(TERMS / f"{atlas}.csv", index=False)

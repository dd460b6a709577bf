"""Derives lakeloc/cells/celltypist/terms.csv from CellTypist's table of its immune labels.

The table is by Domínguez Conde et al. 2022. Only the labels whose term lakeloc would not find by itself are kept.

python scripts/make_celltypist_terms.py celltypist_labels.csv
"""

import sys
from pathlib import Path

import pandas as pd

from lakeloc.cells.taxonomy import ontology


def shared_term(term_ids):
    """The finest term that a broad label's fine types all lie under, if there is one."""
    lineages = [set(ontology.lineage(term_id)) for term_id in term_ids]
    return next(iter(ontology.finest_first(set.intersection(*lineages))), None)


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1], names=["broad", "fine", "term_id"], header=0)
    table = table[table["term_id"].isin(ontology.terms())]
    of_broad = table.groupby("broad")["term_id"].agg(shared_term).dropna()
    terms = {label: term_id for label, term_id in of_broad.items() if not ontology.match(label)[0]}
    terms |= dict(zip(table["fine"], table["term_id"], strict=True))
    rows = [
        {"label": label, "term_id": term_id, "term": ontology.name_of(term_id)}
        for label, term_id in sorted(terms.items())
        if ontology.match(label)[0] != term_id
    ]
    pd.DataFrame(rows).to_csv(Path(__file__).parents[1] / "lakeloc/cells/celltypist/terms.csv", index=False)

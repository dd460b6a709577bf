"""The test of genes on one study's cells, dealt at random to samples: with no change, and with changed genes.

python -m benchmarks.cells.expression [RUNS]
"""

import sys

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse, stats

from benchmarks.common import data_folder, markdown, publish
from lakeloc.cells.analysis import edger
from lakeloc.cells.analysis.expression import FEWEST_CELLS
from lakeloc.evaluation.design import Design

STUDIES = {
    "blood": "cells/pbmc_zheng_sorted.h5ad",
    "pancreas": "cells/pancreas_baron_human.h5ad",
    "breast tumour": "fine-types/tumour_breast_wu.h5ad",
}
DONORS_VARIANCE = 0.05
"""Of a typical gene's logarithm. Each gene has its own."""
SETTINGS = ((3, 0), (3, DONORS_VARIANCE), (6, DONORS_VARIANCE))
FOLD = 4
SHARE_CHANGED = 0.1
RUNS_WITH_CHANGES = 2
FDR = 0.05


def draw_effects(cells, n_a_side, variance, is_changed, rng):
    """Deals the cells to samples of unequal sizes, and tests each type. Donors and changes are made by thinning."""
    is_treated = np.repeat([False, True], n_a_side)
    design = Design(np.column_stack([np.ones(len(is_treated)), is_treated]), ["control", "treated"])
    sizes = rng.lognormal(0, 0.4, len(is_treated))
    sample_of_cell = rng.choice(len(sizes), cells.n_obs, p=sizes / sizes.sum())

    deviations = np.sqrt(variance * rng.lognormal(0, 1, (cells.n_vars, 1)))
    rates = np.minimum(1, rng.lognormal(np.log(0.5) if variance else 0, deviations, (cells.n_vars, len(sizes))))
    goes_down = rng.random((cells.n_vars, 1)) < 0.5
    rates[is_changed[:, None] & (goes_down == is_treated)] /= FOLD

    tables = []
    for label, rows in cells.obs.groupby("cell_type", observed=True).indices.items():
        places = sample_of_cell[rows], rows
        membership = sparse.csr_matrix((np.ones(len(rows), int), places), (len(sizes), cells.n_obs))
        is_used = membership.sum(1).A1 >= FEWEST_CELLS
        if min(is_used[is_treated].sum(), is_used[~is_treated].sum()) >= 2:
            counts = rng.binomial((membership @ cells.X).toarray().T, rates)[:, is_used]
            task = edger.TypeCounts(label, sparse.csr_matrix(counts), design.of_samples(is_used))
            tables.append(edger.gene_effects(task))
    effects = pa.concat_tables(tables).to_pandas()
    plain = effects.groupby("label")["p_value"].transform(stats.false_discovery_control)
    return effects.assign(fdr=edger.false_discovery_rates(effects), plain_fdr=plain)


def measured_rows(n_runs):
    for title, file in STUDIES.items():
        cells = anndata.read_h5ad(data_folder() / file)
        cells = cells[:, cells.X.sum(0).A1 >= 15].copy()  # filterByExpr drops the others
        cells.X = cells.X.astype(int)
        for n_a_side, variance in SETTINGS:
            rng = np.random.default_rng(100)
            none = np.zeros(cells.n_vars, bool)
            nulls = (draw_effects(cells, n_a_side, variance, none, rng) for _ in range(n_runs))
            n_false = sum(effects[["plain_fdr", "fdr"]].min() < FDR for effects in nulls)

            is_changed = rng.random(cells.n_vars) < SHARE_CHANGED
            draws = pd.concat(
                draw_effects(cells, n_a_side, variance, is_changed, rng) for _ in range(RUNS_WITH_CHANGES)
            )
            found = (draws[is_changed[draws["gene"]]][["plain_fdr", "fdr"]] < FDR).mean()
            samples = f"{n_a_side} and {n_a_side}, {'varied' if variance else 'alike'}"
            yield [title, samples, *(f"{n}/{n_runs}" for n in n_false), *(f"{share:.0%}" for share in found)]


if __name__ == "__main__":
    header = ["tissue", "samples", "false: plain", "false: `compare`", "found: plain", "found: `compare`"]
    publish("expression", markdown(header, list(measured_rows(int(sys.argv[1]) if sys.argv[1:] else 40))))

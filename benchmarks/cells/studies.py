"""What the benchmarks on cells share: the studies, as lakeloc and as the peers get them, and the scores."""

import csv
import warnings
from functools import cache

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import f1_score

from benchmarks.common import data_folder, markdown
from lakeloc.api import CellModel
from lakeloc.cells.ingest.choosing import sample_cells
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.values import detect_values
from lakeloc.cells.store.matrices import Compressed
from lakeloc.evaluation.calibration import BINS, confidence_bin, expected_calibration_error
from lakeloc.lake.names import slug
from lakeloc.pipelines.ingest import ingest

SEEDS = (0, 1, 2)
QUERY_NAMES = {
    "pancreas_segerstolpe_2000genes": "Segerstolpe",
    "pancreas_enge": "Enge",
    "pancreas_xin_980genes": "Xin",
    "pbmc_ding_dropseq_2000genes": "Drop-seq",
    "pbmc_ding_indrops_2000genes": "inDrops",
    "immune_zilionis_mouse_lung": "Zilionis",
}


@cache
def study(name):
    return anndata.read_h5ad(data_folder() / f"cells/{name}.h5ad")


def stored(lake, name):
    """Ingests a study, and returns its dataset's name."""
    ingest(lake, IngestCells(name=slug(name), sources=[str(data_folder() / f"cells/{name}.h5ad")]))
    return slug(name)


def pairs():
    """For each reference, its queries' labels in the reference's words."""
    found = {}
    with open(data_folder() / "cells/pairs.csv") as file:
        for row in csv.DictReader(file):
            renames = dict(pair.split("=") for pair in row["rename_query_labels"].split(";") if pair)
            labels = [renames.get(label, label) for label in study(row["query"]).obs["cell_type"]]
            found.setdefault(row["reference"], {})[row["query"]] = np.array(labels)
    return found


def by_query(title, results):
    """A table from {row: {query: a value for each seed}}."""
    rows = []
    for name, found in results.items():
        values = np.array([found[query] for query in QUERY_NAMES])
        rows.append(
            [
                name,
                *(f"{mean:.3f}" for mean in values.mean(1)),
                f"{values.mean():.3f} ± {values.mean(0).std(ddof=1):.3f}",
            ]
        )
    return markdown([title, *QUERY_NAMES.values(), "mean ± sd over seeds"], rows)


def linear_values(adata):
    matrix = sparse.csr_matrix(adata.X, dtype=np.float32, copy=True)
    base = detect_values(sample_cells(Compressed(matrix.data, matrix.indices, matrix.indptr, matrix.shape))).log_base
    matrix.data = np.expm1(matrix.data * np.log(base)).astype(np.float32) if base else matrix.data
    return matrix


def for_peers(adata):
    """log1p of counts per 10,000, with upper-cased symbols."""
    matrix = linear_values(adata)
    matrix = sparse.diags(1e4 / np.maximum(matrix.sum(1).A1, 1e-9)).dot(matrix).log1p().astype(np.float32)
    prepared = anndata.AnnData(matrix, adata.obs[["cell_type"]].copy())
    prepared.var_names = pd.Index(adata.var.get("feature_name", adata.var_names)).astype(str).str.upper().rename(None)
    return prepared[:, ~prepared.var_names.duplicated()].copy()


def predict(model, adata, **options):
    with warnings.catch_warnings(action="ignore"):
        return CellModel(model).predict(adata, progress=False, quality=False, allow_other_species=True, **options)


def macro_f1(truth, calls):
    calls = np.asarray(calls).astype(str)
    return f1_score(np.asarray(truth), calls, labels=np.unique(truth), average="macro", zero_division=0)


def calibration_error(truth, frame):
    confidence = frame["confidence"].fillna(0).to_numpy()
    gaps = np.bincount(confidence_bin(confidence), confidence - (frame["best_guess"].to_numpy() == truth), BINS)
    return expected_calibration_error(gaps, len(truth))

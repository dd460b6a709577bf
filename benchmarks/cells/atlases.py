"""What the benchmarks of the whole-body models share: training without some studies, and scoring by lineage."""

import json
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import lakeloc
from benchmarks.cells.lineages import USABLE, WRONG, lineage_of, true_term, verdict
from benchmarks.cells.studies import linear_values
from benchmarks.common import ROOT, actinn_command, data_folder
from lakeloc.cells.biology import gene_tables
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.opening import open_lake
from lakeloc.pipelines.jobfile import read_job


@contextmanager
def lake_with_public_data():
    """Yields an empty lake whose raw/ is the folder of public data, as the shipped jobs expect."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "raw").symlink_to(data_folder())
        yield open_lake(folder)


def study_of(reference):
    return reference.get("study", reference["name"])


def train_job(lake, job):
    """Runs a training job, and returns its model."""
    runs = lakeloc.run(job, lake=lake.root)
    return StoredModel.open(lake, f"{job['model']}@v{int(runs['model_version'].iloc[-1])}")


def train_without(lake, name, studies, **settings):
    """Trains a ready-made model without these studies. In this lake, it then stands in for the one that ships."""
    job = read_job(f"train-{name}")
    unknown = set(studies) - set(map(study_of, job["references"]))
    assert not unknown, f"{name} has no study {unknown}"
    job["references"] = [reference for reference in job["references"] if study_of(reference) not in studies]
    job["settings"] = job.get("settings", {}) | settings
    return train_job(lake, job)


def add_subtypes(folder, left_out=()):
    """Gives the atlas in a folder its second stage, which learns from none of the profiles that are left out."""
    subprocess.run([sys.executable, ROOT / "scripts/add_subtypes.py", data_folder(), folder, *left_out], check=True)


def predict_without_metadata(model, adata, **options):
    bare = anndata.AnnData(adata.X, adata.obs[[]], adata.var)
    with warnings.catch_warnings(action="ignore"):
        return lakeloc.load_model(model).predict(bare, progress=False, **options)


def called_terms(frame):
    """Returns the term of each cell's call, or None for a flagged cell."""
    return np.where(frame["is_unknown"], None, frame["best_guess_id"].astype(object))


def actinn_calls(studies, folder):
    """Returns the terms that actinn-jax's human reference gives each named AnnData's cells. The folder keeps them."""
    id_of_key = {gene_tables.key_of(symbol): gene_id for gene_id, symbol in gene_tables.symbols_by_id("human").items()}
    queries = {name: folder / f"{Path(name).name}.h5ad" for name in studies}
    new = {name: path for name, path in queries.items() if not path.with_suffix(".json").exists()}
    for name, path in new.items():
        adata = studies[name]
        symbols = adata.var.get("feature_name", adata.var_names)
        keys = (gene_tables.current_key(gene_tables.key_of(symbol), "human") for symbol in symbols)
        ids = pd.Index([id_of_key.get(key, "") for key in keys])
        is_kept = (ids != "") & ~ids.duplicated()
        values = linear_values(adata)[:, is_kept]
        anndata.AnnData(values, adata.obs[[]], pd.DataFrame(index=ids[is_kept])).write_h5ad(path)
    if new:
        subprocess.run(actinn_command(*new.values()), check=True)
    return {name: json.loads(path.with_suffix(".json").read_text()) for name, path in queries.items()}


def is_scored(label):
    term = true_term(label)
    return bool(term and lineage_of(term))


def shares_by_type(labels, terms, tissue):
    """Returns a table of true types × verdicts, with the share of each type's cells."""
    rows = [
        (label, verdict(label, term if isinstance(term, str) else None, tissue))
        for label, term in zip(labels, terms, strict=True)
        if is_scored(label)
    ]
    cells = pd.DataFrame(rows, columns=["label", "verdict"])
    return pd.crosstab(cells["label"], cells["verdict"], normalize="index")


def usable_and_wrong(labels, terms, tissue):
    """Returns the shares of usable and of confidently wrong calls, as means over the true types."""
    means = shares_by_type(labels, terms, tissue).mean()
    return np.array([means.get(USABLE, 0), means.get(WRONG, 0)])


def percentage(share):
    return f"{100 * share:.0f}"


def percentages(scores):
    return " / ".join(map(percentage, scores))

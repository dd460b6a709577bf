"""CellTypist's models, as the real CellTypist trains and writes them."""

import json
import os
import pickle
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
from hypothesis import given, settings
from hypothesis import strategies as st

import lakeloc
from benchmarks.common import celltypist_command
from lakeloc.cells.celltypist import catalogue, converting
from lakeloc.errors import InputError
from tests.servers import free_port
from tests.simulated import simulated_islets
from tests.support import ROOT

OLD = ROOT / "tests/files/celltypist-sklearn-0.24"
"""Made by real_celltypist.py with Python 3.8 and numpy 1.20, from the first 300 genes of 400 simulated islet cells."""
KINDS = ("default", "selection", "sgd", "uncentred", "binary", "subset")
QUERIES = ("counts", "fewer-genes", "logs-with-fewer-genes", "other-study", "other-panel")


@pytest.fixture(scope="module")
def trained(data, baron, tmp_path_factory):
    """A folder with a model of each kind, the queries, and CellTypist's own calls."""
    folder = tmp_path_factory.mktemp("celltypist")
    logs = baron[1::2].copy()
    scanpy.pp.normalize_total(logs, target_sum=1e4)
    scanpy.pp.log1p(logs)
    files = {
        "reference": baron[::6, ::2],
        "query-counts": baron[1::2],
        "query-fewer-genes": baron[1::2, ::5],
        "query-logs-with-fewer-genes": logs[:, ::5],
        "query-other-study": anndata.read_h5ad(data / "cells/pancreas_enge.h5ad"),
        "query-other-panel": anndata.read_h5ad(data / "cells/pancreas_segerstolpe_2000genes.h5ad"),
    }
    for name, adata in files.items():
        anndata.AnnData(adata.X.astype(np.float32), adata.obs, adata.var).write_h5ad(folder / f"{name}.h5ad")
    python = celltypist_command()[0]
    environment = os.environ | {"CELLTYPIST_FOLDER": str(folder / "home")}
    subprocess.run([python, ROOT / "tests/real_celltypist.py", folder, *KINDS], check=True, env=environment)
    return folder


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty folder of CellTypist's, an empty cache, and an index on loopback that nothing serves."""
    monkeypatch.setenv("CELLTYPIST_FOLDER", str(tmp_path / "celltypist"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(catalogue, "INDEX_URL", f"http://127.0.0.1:{free_port()}/models.json")
    (tmp_path / "celltypist/data/models").mkdir(parents=True)
    return tmp_path / "celltypist/data/models"


@pytest.fixture
def query(tmp_path):
    old_query().write_h5ad(tmp_path / "query.h5ad")
    return tmp_path / "query.h5ad"


def old_query():
    return simulated_islets(200, seed=1)[:, :300].copy()


def assert_agrees(ours, path):
    theirs = pd.read_csv(path)
    assert ours["best_guess"].tolist() == theirs["label"].tolist()
    assert ours["confidence"].to_numpy() == pytest.approx(theirs["p"].to_numpy(), abs=2e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore")
def test_labels_and_probabilities_are_celltypists_own(trained, kind):
    model = lakeloc.load_model(trained / f"{kind}.pkl")
    for name in QUERIES:
        calls = model.predict(trained / f"query-{name}.h5ad", min_genes=1, progress=False)
        assert_agrees(calls, trained / f"{kind}-{name}.csv")


@pytest.mark.parametrize("name", ["counts", "logs-with-fewer-genes"])
def test_a_job_gives_them_too(cli, trained, name):
    cli("annotate", trained / f"query-{name}.h5ad", "--model", trained / "selection.pkl")
    assert_agrees(cli.table("cell_predictions"), trained / f"selection-{name}.csv")


@pytest.mark.filterwarnings("ignore")
def test_logs_of_another_total_and_ensembl_ids_give_the_labels_of_the_counts(trained):
    from lakeloc.cells.biology.gene_tables import symbols_by_id

    model = lakeloc.load_model(trained / "selection.pkl")
    adata = anndata.read_h5ad(trained / "query-counts.h5ad")
    scanpy.pp.normalize_total(adata, target_sum=500)
    scanpy.pp.log1p(adata)
    assert_agrees(model.predict(adata), trained / "selection-counts.csv")

    id_of_symbol = {symbol: gene_id for gene_id, symbol in symbols_by_id("human").items()}
    adata.var_names = [id_of_symbol.get(name, name) for name in adata.var_names]
    theirs = pd.read_csv(trained / "selection-counts.csv")["label"].to_numpy()
    assert np.mean(model.predict(adata)["best_guess"] == theirs) > 0.99


@pytest.mark.parametrize("kind", ["selection", "sgd"])
def test_a_model_of_the_scikit_learn_that_the_published_ones_have(kind):
    assert_agrees(lakeloc.load_model(OLD / f"{kind}.pkl").predict(old_query()), OLD / f"{kind}-islets.csv")


def test_every_later_step_works_and_still_does_once_the_pickle_is_gone(cli, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(OLD / "selection.pkl", "Ours.pkl")
    cli("annotate", query, "--model", "Ours.pkl", "--to", "labelled.h5ad")
    obs = anndata.read_h5ad("labelled.h5ad").obs
    assert set(obs.loc[obs["lakeloc_cell_type"] == "beta", "lakeloc_cell_type_id"]) == {"CL:0000169"}
    assert "not calibrated" in cli("show", "Ours.pkl").out
    assert "cannot be fine-tuned" in cli.refuses("train", "query", "--model", "tuned", "--from", "Ours.pkl")
    cli("export", "--model", "./Ours.pkl", "--to", "exported")
    Path("Ours.pkl").unlink()

    cli("report", "ours", "--dataset", "query", "--to", "report.html")
    assert "not calibrated" in Path("report.html").read_text()
    paragraph = " ".join(cli("methods", "query", "--model", "ours").out.split())
    assert "Domínguez Conde" in paragraph and "Ours.pkl" in paragraph and "scTransSort" not in paragraph
    assert "beta" in cli("composition", "query", "--model", "ours", "--by", "donor").out
    assert "already" in cli("annotate", query, "--model", "./exported").err
    assert not list(tmp_path.rglob("*.pkl")) and list(Path(cli.root).rglob("weights.safetensors"))


def test_renamed_labels_are_another_model_and_get_celltypists_terms(cli, query, tmp_path):
    original = (OLD / "selection.pkl").read_bytes()
    (tmp_path / "ours.pkl").write_bytes(original)
    cli("annotate", query, "--model", tmp_path / "ours.pkl")
    (tmp_path / "ours.pkl").write_bytes(original.replace(b"\x04beta", b"\x04ILC3"))
    cli("annotate", query, "--model", tmp_path / "ours.pkl")
    rows = cli.table("cell_predictions")
    assert set(rows.loc[rows["cell_type"] == "ILC3", "cell_type_id"]) == {"CL:0001078"}


def test_a_name_is_found_in_celltypists_folder(cli, query, home):
    shutil.copy(OLD / "sgd.pkl", home / "Human_Islets.pkl")
    cli("annotate", query, "--model", "celltypist://Human_Islets")
    assert_agrees(cli.table("cell_predictions", model="human_islets"), OLD / "sgd-islets.csv")
    assert "celltypist://Human_Islets" in cli("models", "--celltypist").out
    assert "Did you mean Human_Islets?" in cli.refuses("annotate", query, "--model", "celltypist://human_islet")


def test_a_published_model_is_downloaded_once_and_kept_as_safetensors(cli, query, tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    shutil.copy(OLD / "sgd.pkl", served / "Islets.pkl")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        entry = {"filename": "Islets.pkl", "url": f"{address}/Islets.pkl", "details": "islet cells", "No_celltypes": 6}
        (served / "models.json").write_text(json.dumps({"last_update": "today", "models": [entry]}))
        monkeypatch.setattr(catalogue, "INDEX_URL", f"{address}/models.json")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert lakeloc.models(celltypist=True)["about"].tolist() == ["islet cells"]
        cli("annotate", query, "--model", "celltypist://Islets.pkl")
        server.shutdown()

    assert_agrees(lakeloc.load_model("celltypist://Islets").predict(old_query()), OLD / "sgd-islets.csv")
    assert {path.suffix for path in (tmp_path / "cache").rglob("*.*")} == {".safetensors", ".json", ".parquet"}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_would_run_something_is_refused(cli, query, tmp_path, protocol):
    (tmp_path / "bad.pkl").write_bytes(pickle.dumps({"Model": Trap(tmp_path / "ran")}, protocol))
    message = cli.refuses("annotate", query, "--model", tmp_path / "bad.pkl")
    assert "bad.pkl" in message and ("mkdir" in message or protocol == 0)
    assert not (tmp_path / "ran").exists()


def test_a_file_over_the_limit_is_refused(cli, query, monkeypatch):
    monkeypatch.setattr(converting, "MOST_BYTES", 1000)
    assert "over the limit" in cli.refuses("annotate", query, "--model", OLD / "sgd.pkl")


@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_a_damaged_pickle_is_read_or_refused_and_nothing_else(place, byte, is_cut):
    content = bytearray((OLD / "selection.pkl").read_bytes())
    position = int(place**3 * len(content))  # the structure is at the start
    content[position:] = b"" if is_cut else bytes([byte]) + content[position + 1 :]
    try:
        classifier = converting._read_classifier(bytes(content), "x.pkl")
    except InputError as error:
        assert "x.pkl" in str(error)
    else:
        assert not is_cut and len(classifier.labels) == len(classifier.coefficients)

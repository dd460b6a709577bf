"""Query, composition, export and the Python API tell the same story."""

import csv
import io
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import lakeloc
from tests.support import Cli

FORMULA = "=HYPERLINK(1)"


@pytest.fixture(scope="module")
def samples(islets, exported, tmp_path_factory):
    """Two samples with the same barcodes, in a lake whose own path would trip a glob. The first cell is empty."""
    folder = tmp_path_factory.mktemp("samples")
    cli, cli_cells = Cli(folder / "it's [a] model=x lake"), {}
    for sample, types in (("a", ["alpha", "beta"]), ("b", ["alpha"])):
        adata = islets[islets.obs["cell_type"].isin(types)][:50].copy()
        adata.obs = pd.DataFrame(
            {"cell_type": FORMULA, "lakeloc_cell_type": "mine"}, [f"{'ACGT' * 3}{n}-1" for n in range(50)]
        )
        adata.obsm["X_umap"] = np.random.default_rng(0).random((50, 2))
        adata.X.data[: adata.X.indptr[int(sample == "a")]] = 0
        adata.write_h5ad(folder / f"{sample}.h5ad")
        cli_cells[sample] = adata
    (folder / "sheet.csv").write_text("path,sample,condition\na.h5ad,a,well\nb.h5ad,b,sick\n")
    cli.ingest("--samples", folder / "sheet.csv")
    cli("annotate", "cells", "--model", exported)
    cli.cells = cli_cells
    return cli


@pytest.mark.filterwarnings("ignore")
def test_query_export_and_the_api_agree(pancreas, tmp_path):
    import scanpy

    adata = anndata.read_h5ad(Path(pancreas.root).with_name("atlas.h5ad"))
    queried = pd.DataFrame(pancreas.sql("SELECT * FROM cell_predictions WHERE dataset = 'atlas' ORDER BY row"))
    for suffix in ("parquet", "csv", "h5ad"):
        pancreas("export", "atlas", "--model", "pancreas", "--to", tmp_path / f"out.{suffix}")
    back = anndata.read_h5ad(tmp_path / "out.h5ad")
    predicted = lakeloc.load_model("pancreas", lake=pancreas.root).predict(adata, probabilities=True)
    in_obs = back.obs.filter(like="lakeloc_").rename(columns=lambda name: name.removeprefix("lakeloc_"))
    for frame in (
        pd.read_parquet(tmp_path / "out.parquet"),
        pd.read_csv(tmp_path / "out.csv", index_col=0),
        in_obs,
        predicted,
        pancreas.table("cell_predictions", dataset="atlas"),
    ):
        assert frame["cell_type"].tolist() == queried["cell_type"].tolist()
        assert np.allclose(frame["confidence"], queried["confidence"], atol=1e-4)
    assert np.allclose(predicted.filter(regex="^p_").max(axis=1), predicted["confidence"])
    assert (
        (back.X != adata.X).nnz == 0
        and back.obs_names.equals(adata.obs_names)
        and back.var_names.equals(adata.var_names)
    )
    assert back.obs[adata.obs.columns].astype(str).equals(adata.obs.astype(str))
    anndata.AnnData(obs=predicted.copy()).write_h5ad(tmp_path / "saved.h5ad")
    assert anndata.read_h5ad(tmp_path / "saved.h5ad").obs["cell_type"].tolist() == queried["cell_type"].tolist()
    scanpy.pp.pca(back, n_comps=2, key_added="X_umap")
    assert len(scanpy.pl.umap(back, color=["lakeloc_cell_type", "lakeloc_is_unknown"], show=False)) == 2


def test_image_exports_agree_with_the_table(synthetic, tmp_path):
    synthetic("export", "demo-synthetic", "--model", "demo-synthetic", "--to", tmp_path / "a.parquet")
    table = synthetic.table("image_predictions", model="demo-synthetic")
    assert list(map(list, pd.read_parquet(tmp_path / "a.parquet")["locations"])) == list(map(list, table["locations"]))
    assert "is for cells" in synthetic.refuses(
        "export", "demo-synthetic", "--model", "demo-synthetic", "--to", tmp_path / "a.h5ad"
    )


def test_composition_fills_zeros_and_leaves_out_empty_barcodes(samples):
    out = samples("composition", "cells", "--model", "pancreas", "--by", "Sample,condition", "--format", "csv").out
    counts = pd.read_csv(io.StringIO(out)).set_index(["sample", "cell_type"])
    cells = samples.table("cell_predictions")[1:50]
    assert counts.groupby("sample")["n"].sum().tolist() == [49, 50] and counts["n"]["b", "beta"] == 0
    assert counts["n"]["a", "unknown"] == cells["is_unknown"].sum()
    assert counts["fraction"]["a", "beta"] == pytest.approx(
        ((cells["cell_type"] == "beta") & ~cells["is_unknown"]).mean()
    )
    assert "no column 'smaple'" in samples.refuses("composition", "cells", "--model", "pancreas", "--by", "smaple")


def test_the_csv_has_distinct_row_names_and_no_formula(samples, tmp_path):
    samples("export", "cells", "--model", "pancreas", "--to", tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert len({row["cell"] for row in rows}) == 100 and rows[50]["cell"] == f"b_{rows[50]['cell_id']}"
    assert {row["true_type"] for row in rows} == {f"'{FORMULA}"} and rows[0]["is_unknown"] == "TRUE"


@pytest.mark.filterwarnings("ignore")
def test_the_h5ad_keeps_embeddings_and_overwrites_no_column(samples, tmp_path):
    samples("export", "cells", "--model", "pancreas", "--to", tmp_path / "a.h5ad")
    back, whole = anndata.read_h5ad(tmp_path / "a.h5ad"), anndata.concat(samples.cells)
    assert set(back.obs["lakeloc_cell_type"]) == {"mine"} and back.obs["lakeloc2_cell_type"].isna().sum() == 1
    assert np.array_equal(back.obsm["X_umap"], whole.obsm["X_umap"]) and (back.X != whole.X).nnz == 0


@pytest.mark.filterwarnings("ignore")
def test_onto_joins_by_sample_and_barcode_after_quality_control(samples, tmp_path):
    kept = np.arange(99, 0, -3)
    mine = anndata.concat(samples.cells, label="sample")[kept].copy()
    mine.write_h5ad(own := tmp_path / "mine.h5ad")
    before = own.read_bytes()
    export = "export", "cells", "--model", "pancreas", "--onto", own, "--to"
    samples(*export, tmp_path / "out.h5ad")
    expected = samples.table("cell_predictions")["confidence"][kept]
    assert (
        np.allclose(anndata.read_h5ad(tmp_path / "out.h5ad").obs["lakeloc2_confidence"], expected)
        and own.read_bytes() == before
    )
    assert "never changes" in samples.refuses(*export, own)
    del mine.obs["sample"]
    mine.write_h5ad(own)
    assert (
        "sample column" in samples.refuses(*export, tmp_path / "unclear.h5ad")
        and not (tmp_path / "unclear.h5ad").exists()
    )
    with h5py.File(own, "r+") as file:
        del file["var"]
    assert "not a whole AnnData" in samples.refuses(*export, tmp_path / "unclear.h5ad")
    mine.write_zarr(tmp_path / "mine.zarr")
    assert "is a folder" in samples.refuses(*export[:-2], tmp_path / "mine.zarr", "--to", tmp_path / "unclear.h5ad")


def test_an_exported_model_loads_by_url(exported, islets):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=exported.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        remote = lakeloc.load_model(f"http://127.0.0.1:{server.server_port}/{exported.name}").predict(islets[:50])
        server.shutdown()
    assert remote.equals(lakeloc.load_model(exported).predict(islets[:50]))


def test_run_takes_a_spec_and_returns_its_runs(cli, islets, tmp_path):
    islets[:120].copy().write_h5ad(tmp_path / "a.h5ad")
    spec = {"kind": "ingest-cells", "name": "enge", "sources": [str(tmp_path / "a.h5ad")]}
    assert lakeloc.run(spec, lake=cli.root)[["dataset", "dataset_version", "n_rows"]].to_numpy().tolist() == [
        ["enge", 1, 120]
    ]


def test_ls_and_show_tell_origin_and_quality(pancreas):
    score = f"accuracy {pancreas.metric('accuracy', 'test', dataset='reference', model='pancreas'):.3f}"
    assert any(
        "pancreas@v1" in line and score in line and "reference@v1" in line for line in pancreas("ls").out.splitlines()
    )
    assert "atlas@v1 by pancreas@v1" in pancreas("show", "pancreas").out
    assert "counts values in X" in pancreas("show", "reference").out


def test_an_empty_lake_has_empty_tables(cli):
    assert cli.sql("SELECT count(*) AS n FROM cell_predictions JOIN runs USING (run)") == [{"n": 0}]
    assert "cell_predictions" in cli.refuses("query", "FROM predictions")

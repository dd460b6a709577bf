"""A study that lives for months: checking, correcting, adding samples, and handing over."""

import hashlib
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
import pytest
import yaml

import lakeloc
from lakeloc.cells.annotating.reading import ValueReader
from lakeloc.lake.records.datasets import LABEL, Dataset
from tests.simulated import simulated_islets
from tests.support import ROOT, Cli, column

SAME_IN_EVERY_RUN = ["run", "dataset_version", "dataset"]


def sample(folder, name, seed, n_cells=200):
    adata, rng = simulated_islets(n_cells, seed), np.random.default_rng(seed)
    adata.obs = pd.DataFrame(
        {
            "leiden": adata.obs["cell_type"].cat.codes.astype(str).astype("category").to_numpy(),
            "truth": adata.obs["cell_type"].to_numpy(),
            "pct_mt": rng.uniform(0, 10, n_cells),
            "is_doublet": rng.random(n_cells) < 0.1,
            "note": [f"{name} {number}" for number in range(n_cells)],
        },
        [f"-c{number}" for number in range(n_cells)],
    )
    adata.write_h5ad(folder / f"{name}.h5ad")
    return folder / f"{name}.h5ad"


@pytest.fixture
def study(cli, exported, tmp_path):
    sample(tmp_path, "a", 1, 600), sample(tmp_path, "b", 2, 600)
    (tmp_path / "samples.csv").write_text("path,sample,age,code,treated\na.h5ad,a,61,007,TRUE\nb.h5ad,b,45,008,FALSE\n")
    cli("annotate", "study", "--samples", tmp_path / "samples.csv", "--model", exported, "--vote-by=leiden")
    return cli


def test_every_column_keeps_its_type_in_an_export_which_says_where_it_is_from(study, tmp_path):
    study("export", "study", "--model=pancreas", "--to", tmp_path / "out.h5ad")
    out = anndata.read_h5ad(tmp_path / "out.h5ad")
    kinds = {
        name: out.obs[name].dtype.name
        for name in ("lakeloc_is_unknown", "age", "code", "treated", "leiden", "is_doublet")
    }
    assert list(kinds.values()) == ["bool", "int64", "category", "bool", "category", "bool"], kinds
    assert out.uns["lakeloc"]["run"] == study.table("cell_predictions")["run"][0] and out.X.dtype == np.float32
    threshold = out.uns["lakeloc"]["unknown_below"]
    assert out.obs["lakeloc_is_unknown"].equals(out.obs["lakeloc_confidence"] < threshold)

    for flags, first in (([], "'-c0"), (["--verbatim"], "-c0")):
        study("export", "study", "--model=pancreas", "--to", tmp_path / "out.csv", *flags)
        table = pd.read_csv(tmp_path / "out.csv")
        assert (
            table["cell_id"][0] == first and np.allclose(table["pct_mt"], out.obs["pct_mt"]) and table["age"][0] == 61
        )
        assert study("query", "SELECT '-c0' AS id", "--format=csv", *flags).out.split()[1] == first


def test_samples_of_other_genes_and_scales_are_told_and_made_alike(cli, exported, tmp_path):
    counts = anndata.read_h5ad(sample(tmp_path, "a", 1))
    logged = counts[:, :1500].copy()
    logged.X = logged.X.log1p()
    logged.write_h5ad(tmp_path / "b.h5ad")
    cli("annotate", tmp_path / "a.h5ad", tmp_path / "b.h5ad", "--model", exported)
    cli("export", "a-and-1-more", "--model=pancreas", "--to", tmp_path / "out.h5ad")
    out = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert np.allclose(out.X.expm1().sum(1), 1e4, rtol=1e-4) and out.varm["measured"].sum().to_dict() == {
        "a": 2600,
        "b": 1500,
    }


def test_numbers_reach_sql_and_where_and_text_that_does_not_is_named(study, exported, tmp_path):
    n_low = sum((anndata.read_h5ad(tmp_path / f"{name}.h5ad").obs["pct_mt"] < 5).sum() for name in "ab")
    for condition in ("obs['pct_mt']::double < 5", "obs_numbers['pct_mt'] < 5"):
        assert study.sql(f"SELECT count(*) AS n FROM cell_predictions WHERE {condition}") == [{"n": n_low}]
    assert "not in SQL   note:" in study("show", "study").out
    options = ["--where=pct_mt<5", "--count=voted_type", "--no-quality", "--format=json"]
    counted = study("composition", "study", "--model=pancreas", *options)
    assert sum(row["n"] for row in json.loads(counted.out)) == n_low
    said = study("annotate", "study", "--model", exported, "--where", "pct_mt < 5")
    assert "The current result stays, since it has all rows" in said.err and f"{n_low} cells" in said.out
    assert len(study.table("cell_predictions")) == 1200
    study("annotate", "study", "--model", exported)
    assert "no voted_type" in study.refuses("composition", "study", "--model=pancreas", "--count=voted_type")
    assert "not always a number" in study.refuses("annotate", "study", "--model", exported, "--where=truth>3")


def test_a_score_tells_what_it_covers_and_precision_counts_every_call(cli, islets, exported, tmp_path):
    query = islets[:300].copy()
    is_beta = (query.obs["cell_type"] == "beta").to_numpy()
    odd = is_beta & (np.arange(300) % 2 == 0)
    query.obs["cell_type"] = np.where(odd, "cluster 7", query.obs["cell_type"])
    query.write_h5ad(tmp_path / "a.h5ad")
    assert (
        f"on {300 - odd.sum()} of 300 labelled cells" in cli("annotate", tmp_path / "a.h5ad", "--model", exported).out
    )
    precision = cli.table("metrics").query("label == 'beta' and metric == 'precision'")["value"].item()
    assert precision == pytest.approx(1 - odd.sum() / is_beta.sum(), abs=0.02)


def test_an_appended_sample_is_all_that_is_computed_and_the_table_is_as_from_scratch(cli, exported, tmp_path):
    files = [sample(tmp_path, name, seed) for seed, name in enumerate("abc")]
    annotate = "--model", exported, "--vote-by=leiden,is_doublet"
    cli("ingest", "cells", files[0], "--name=grown")
    cli("ingest", "cells", files[1], "--name=grown", "--append")
    cli("annotate", "grown", *annotate)
    with patch.object(ValueReader, "__call__", autospec=True, side_effect=ValueReader.__call__) as read:
        assert "grown@v3: 600 cells" in cli("ingest", "cells", files[2], "--name=grown", "--append").out
    assert "stored already, in grown@v3" in cli("ingest", "cells", files[1], "--name=grown", "--append").err
    assert [call.args[1].part.source for call in read.call_args_list] == [str(files[2])]
    cli("ingest", "cells", *files, "--name=whole")
    cli("annotate", "whole", *annotate)
    grown, whole = (
        cli.table("cell_predictions", dataset=name).drop(columns=SAME_IN_EVERY_RUN) for name in ("grown", "whole")
    )
    pd.testing.assert_frame_equal(grown, whole)
    assert "about to replace the 600" in cli("ingest", "cells", files[0], "--name=whole").err


def test_dropped_cells_leave_the_lake_with_the_old_version(study, exported, tmp_path):
    before, old = study.table("cell_predictions"), Dataset.open(study.lake, "study").manifest.parts
    said = study("ingest", "cells", "--name=study", "--drop=sample=a")
    assert "study@v2: 600 cells" in said.out and "600 rows keep the calls" in said.err
    assert study.table("cell_predictions")["confidence"].tolist() == before["confidence"][600:].tolist()
    study("rm", "study@v1", "--yes")
    assert [study.lake.exists(part.path) for part in old] == [False, True]
    study("ingest", "cells", "--name=study", "--drop=pct_mt>=5")
    study("annotate", "study", "--model", exported, "--to", tmp_path / "out.h5ad")
    source, out = anndata.read_h5ad(tmp_path / "b.h5ad"), anndata.read_h5ad(tmp_path / "out.h5ad")
    assert (source[source.obs["pct_mt"] < 5].X != out.X).nnz == 0 and "No damage" in study("verify").out
    assert "Every row" in study.refuses("ingest", "cells", "--name=study", "--drop=sample=b")


def test_a_reviewed_sheet_corrects_clusters_and_trains_with_the_reference(study, islets, tmp_path):
    study("export", "study", "--model=pancreas", "--review", "--to", sheet := tmp_path / "review.csv")
    rows = pd.read_csv(sheet, dtype={"leiden": str})
    assert len(rows) == 10 and rows["lakeloc_certainty"].is_monotonic_increasing
    assert all("SST" in genes.split() for genes in rows.query("lakeloc_type == 'delta'")["lakeloc_markers"])
    assert "Fill in new_label" in study.refuses("relabel", "study", "--labels", sheet)
    rows["new_label"] = np.where(rows["lakeloc_type"] == "gamma", "PP cell", None)
    rows.rename(columns=lambda name: name.replace("_", " ").title()).to_excel(
        filled := tmp_path / "r.xlsx", index=False
    )
    matrices = [path for path in study.lake.files("datasets") if ".zarr" in path]
    study("relabel", "study", "--labels", filled)
    assert "in study@v2 already" in study("relabel", "study", "--labels", filled).err
    dataset = Dataset.open(study.lake, "study")
    assert column(dataset, LABEL) == ["PP cell" if truth == "gamma" else None for truth in column(dataset, "truth")]
    assert [path for path in study.lake.files("datasets") if ".zarr" in path] == matrices
    assert "Lakeloc Markers" not in dataset.manifest.columns
    islets[islets.obs["cell_type"] != "gamma"].copy().write_h5ad(tmp_path / "reference.h5ad")
    study("train", tmp_path / "reference.h5ad", "study", "--model=better", "--preset=tiny")
    assert "PP cell" in lakeloc.load_model("better", lake=study.root).labels and study.metric("macro_f1", "test") > 0.9


def test_single_cells_and_metadata_alone_can_be_laid_over_a_dataset(study, exported, tmp_path):
    def relabel(text, run=study):
        (tmp_path / "t.csv").write_text(text)
        return run("relabel", "study", "--labels", tmp_path / "t.csv")

    assert "Add a column sample" in relabel("cell,new_label\n-c3,odd\n", study.refuses)
    assert "line 3: no cell of study@v1 has sample=c" in relabel("sample,site\na,Oslo\nc,Bonn\n", study.refuses)
    relabel("cell,new_label\nb_-c3,odd\n")
    relabel("barcode,sample,new_label\n'-c4,a,other\n")
    relabel("Sample;site;dose\na;Oslo;1.5\nb;Bonn;2\n")
    study("annotate", "study", "--model", exported, "--to", tmp_path / "out.h5ad")
    obs, cells = anndata.read_h5ad(tmp_path / "out.h5ad").obs, study.table("cell_predictions")
    assert obs["corrected_label"].dropna().to_dict() == {"a_-c4": "other", "b_-c3": "odd"}
    assert cells["true_type"].dropna().to_dict() == {4: "other", 603: "odd"}
    assert obs["dose"].iloc[[0, -1]].tolist() == [1.5, 2] and cells["obs"][700]["site"] == "Bonn"


def test_the_report_points_out_the_sample_that_stands_apart(cli, exported, tmp_path):
    files = [sample(tmp_path, name, seed, 100) for seed, name in enumerate("abcd")]
    shallow = anndata.read_h5ad(files[2])
    shallow.X.data = np.random.default_rng(0).binomial(shallow.X.data.astype(int), 0.15).astype(np.float32)
    shallow.write_h5ad(files[2])
    cli("annotate", *files, "--model", exported, "--to", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (
        page.count("stands apart") == 1 and "c stands apart" in page and "fewer counts" in page and 'id="dots"' in page
    )


@pytest.mark.parametrize("is_mislabelled", [False, True])
def test_fine_tuning_scores_the_old_types_and_warns_if_one_suffers(pancreas, tmp_path, is_mislabelled):
    cli, new = Cli(shutil.copytree(pancreas.root, tmp_path / "lake")), simulated_islets(900, seed=7)
    new = new[new.obs["cell_type"] == "delta"].copy()
    new.obs["cell_type"] = "my type" if is_mislabelled else "delta"
    new.write_h5ad(tmp_path / "new.h5ad")
    said = cli("train", tmp_path / "new.h5ad", "--model=more", "--from=pancreas")
    assert "The old types: mean recall 1.000 before" in said.out and "held-out cells of reference@v1" in said.out
    assert ("has lowered the recall of delta" in said.err) == is_mislabelled


def test_an_exported_model_tells_its_scores_cells_and_sources(cli, pancreas, exported):
    shown, source = cli("show", exported).out, Path(pancreas.root).with_name("reference.h5ad")
    assert f"reference.h5ad; labels in cell_type; SHA-256 {hashlib.sha256(source.read_bytes()).hexdigest()}" in shown
    n_beta = len(pancreas.table("cell_predictions").query("split == 'train' and true_type == 'beta'"))
    assert (
        f"beta ({n_beta})" in shown
        and "test cells" in shown
        and str(source.parent) not in (exported / "model.json").read_text()
    )
    text = " ".join(pancreas("methods", "atlas", "--model=pancreas").out.split())
    assert all(words in text for words in (f"cells were labelled with lakeloc {lakeloc.__version__}", "seed 0", "Jiao"))
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == lakeloc.__version__

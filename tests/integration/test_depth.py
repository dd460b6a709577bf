"""Counts and comparisons of types that lie under one another, in samples of different depths."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest

import lakeloc
from benchmarks.cells.depth import TISSUES, draw_study
from lakeloc.cells.analysis.propeller import propeller
from lakeloc.evaluation.design import StudyColumns
from tests.simulated import simulated_islets
from tests.support import Cli

MODEL = "human-atlas"


@pytest.fixture(scope="module")
def tumour(data):
    """Ten samples of the same cells. The treated ones have half the counts, and twice the plasma cells."""
    cells = anndata.read_h5ad(data / TISSUES[0].file)
    return draw_study(cells, TISSUES[0].label, fold=2, seed=0, n_cells=400)


def annotated(adata, folder, model=MODEL):
    adata.write_h5ad(folder / "study.h5ad")
    cli = Cli(folder / "lake")
    cli("annotate", folder / "study.h5ad", "--model", model, "--no-quality")
    return cli


@pytest.fixture(scope="module")
def original(tumour, tmp_path_factory):
    return annotated(tumour, tmp_path_factory.mktemp("depth"))


@pytest.fixture
def study(original, tmp_path):
    return Cli(shutil.copytree(original.root, tmp_path / "lake"))


def composition(cli, model=MODEL, **keys):
    return lakeloc.composition("study", model=model, lake=cli.root, **keys)


def compared(cli, model=MODEL, **keys):
    keys = {"by": "condition", "sample": "sample", "model": model, "lake": cli.root} | keys
    return lakeloc.compare("study", **keys).set_index("label")


def found(effects):
    return set(effects.index[effects["fdr"] < 0.05])


def as_rivals(cli, model=MODEL):
    """Tests the numbers that `composition` prints."""
    counted = composition(cli, model, by=["sample", "condition"])
    counts = counted.pivot(index=["sample", "condition"], columns="cell_type", values="n")
    columns = StudyColumns("condition", "sample", None, None, [])
    return propeller(columns, counts.index.to_frame(index=False), counts.reset_index(drop=True)).effects.set_index(
        "label"
    )


def test_only_the_type_that_doubles_is_found_and_the_methods_say_how(study, tmp_path):
    assert {"unknown"} < found(as_rivals(study)) - {"plasma cell"}, "depth does move these labels"
    effects = compared(study)
    assert "plasma cell" in found(effects) and 0.5 < effects["effect"]["plasma cell"] < 1.5
    assert all("plasma cell" in effects["includes"][name] for name in found(effects) - {"plasma cell"})
    assert "leukocyte" not in effects.index and {"leukocyte", "T cell"} <= set(effects["includes"]["immune"])
    assert effects["p_value"].isna().equals(effects["not_tested"].notna())

    methods = " ".join(study("methods", "study", "--model", MODEL).out.split())
    assert "thinned binomially" in methods and "with all the types under it" in methods
    study("report", MODEL, "--dataset=study", "--to", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "thinned binomially" in page and "not tested: too few cells" in page


def test_a_level_and_a_condition_on_the_labels_are_taken_at_one_depth_too(study):
    level = ["pericyte", "fibroblast", "plasma cell"]
    counted = composition(study, level=level).set_index("cell_type")["n"]
    final = composition(study).set_index("cell_type")["n"]
    assert counted["unknown"] == final["unknown"] and counted.sum() == final.sum()
    assert counted["too coarse"] >= final["stromal cell"] + final["mural cell"]
    at_level = found(compared(study, level=level))
    assert "plasma cell" in at_level and not {"too coarse", "unknown"} & at_level

    stromal = compared(study, where="broad_type=stromal")
    assert not found(stromal) and stromal["mean"]["stromal"] == stromal["reference_mean"]["stromal"] == 1


def test_corrections_outlast_the_thinning(study, tumour, tmp_path):
    treated = tumour.obs_names[tumour.obs["condition"] == "treated"]
    pd.DataFrame({"cell_id": treated[::10], "new_label": "clone A"}).to_csv(tmp_path / "fixes.csv", index=False)
    study("relabel", "study", "--labels", tmp_path / "fixes.csv")
    clone = compared(study).loc["clone A"]
    assert clone["mean"] == pytest.approx(0.1, abs=0.002) and clone["reference_mean"] == 0


def test_a_malignant_cell_stays_one_at_a_lower_depth(study):
    malignant = compared(study).loc["malignant cell"]
    assert min(malignant["mean"], malignant["reference_mean"]) > 0.05


def test_final_types_are_listed_under_the_broad_ones_that_sql_gives(study):
    cells = study.table("cell_predictions")
    counted = composition(study)
    assert list(counted["broad_type"]) == sorted(counted["broad_type"]) and counted["cell_type"].is_unique
    broad = composition(study, count="broad_type").set_index("cell_type")["n"].to_dict()
    assert broad == counted.groupby("broad_type")["n"].sum().to_dict() == cells["broad_type"].value_counts().to_dict()


def test_samples_of_one_depth_keep_the_shares_of_composition(tumour, tmp_path):
    deep = tumour[tumour.obs["sample"].isin(["s0", "s1"])]
    copies = anndata.concat(dict.fromkeys("ab", deep), label="condition", index_unique="-", merge="first")
    copies.obs["sample"] = copies.obs["condition"].astype(str) + copies.obs["sample"].astype(str)
    cli = annotated(copies, tmp_path)
    effects = compared(cli)
    shares = composition(cli, by="sample").groupby("cell_type")["fraction"].mean()
    assert effects["mean"]["pericyte"] == pytest.approx(shares["pericyte"])
    assert effects["mean"]["T cell"] == pytest.approx(shares[list(effects["includes"]["T cell"])].sum())


def test_a_filter_on_counts_that_took_more_cells_from_the_shallow_samples_makes_no_finding(data, tmp_path):
    unchanged = draw_study(anndata.read_h5ad(data / TISSUES[0].file), TISSUES[0].label, fold=1, seed=0, n_cells=800)
    cli = annotated(unchanged[unchanged.X.sum(1).A1 >= 300].copy(), tmp_path)
    assert found(as_rivals(cli)) and not found(compared(cli))


def test_counts_are_recovered_from_their_logarithms(tumour, tmp_path):
    logged = tumour.copy()
    logged.X = logged.X.multiply(1e4 / logged.X.sum(1)).tocsr().log1p().astype(np.float32)
    effects = compared(annotated(logged, tmp_path))
    assert "plasma cell" in found(effects) and not {"unknown", "pericyte"} & found(effects)
    assert effects["p_value"].notna()["pericyte"]


def test_without_counts_only_lineages_are_tested_and_the_other_rows_say_why(tumour, tmp_path):
    by_length = tumour.copy()
    by_length.X = by_length.X.multiply(np.random.default_rng(0).uniform(1, 9, tumour.n_vars)).tocsr()
    cli = annotated(by_length, tmp_path)
    said = cli("compare", "study", "--model", MODEL, "--by=condition", "--sample=sample")
    assert "holds no counts" in said.err and "the conditions differ in depth" in said.out

    effects = cli.table("comparisons").set_index("label")
    assert effects["p_value"][["immune", "stromal"]].notna().all()
    assert effects["p_value"][["pericyte", "T cell", "plasma cell"]].isna().all()
    shares = composition(cli, by=["sample", "condition"], count="broad_type").groupby(["condition", "cell_type"])
    assert effects["mean"]["immune"] == pytest.approx(shares["fraction"].mean()["treated", "immune"])

    cli(
        "compare",
        "study",
        "--model",
        MODEL,
        "--by=condition",
        "--sample=sample",
        "--level=T cell",
        "--to",
        tmp_path / "r.html",
    )
    assert "not tested: the conditions differ in depth" in (tmp_path / "r.html").read_text()


def test_files_are_the_samples_where_no_column_names_them_and_flat_labels_get_plain_propeller(cli, exported, tmp_path):
    (tmp_path / "study").mkdir()
    for number in range(4):
        adata = simulated_islets(150, seed=number)
        adata.obs = pd.DataFrame({"condition": "ab"[number % 2]}, adata.obs_names)
        adata.write_h5ad(tmp_path / f"study/mouse{number}.h5ad")
    cli("annotate", tmp_path / "study", "--model", exported)

    counted = composition(cli, "pancreas", by="sample").query("n > 0").set_index(["sample", "cell_type"])["n"]
    assert counted.to_dict() == cli.table("cell_predictions").groupby(["sample", "final_type"]).size().to_dict()
    pd.testing.assert_series_equal(
        compared(cli, "pancreas")["fdr"], as_rivals(cli, "pancreas")["fdr"], check_index_type=False
    )
    sums = lakeloc.pseudobulk("study", model="pancreas", by="sample", lake=cli.root)
    assert (
        sums.obs.groupby("sample", observed=True)["n_cells"].sum().to_dict()
        == counted.groupby("sample").sum().to_dict()
    )

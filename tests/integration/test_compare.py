"""From labels to the study's question: `compare` and `pseudobulk`."""

import base64
import json
import re
import shutil
import subprocess

import anndata
import numpy as np
import pandas as pd
import pytest

import lakeloc
from lakeloc.lake.models.stored import StoredModel
from tests.simulated import simulated_islets
from tests.support import Cli, drawn

COMPARE = "compare", "study", "--model=pancreas", "--by=condition", "--sample=sample"


@pytest.fixture(scope="module")
def annotated(exported, tmp_path_factory):
    """Eight donors, of whom the ill ones have lost most of their beta cells. One file has fewer genes."""
    folder, rows = tmp_path_factory.mktemp("study"), []
    for number in range(8):
        adata = simulated_islets(250, seed=10 + number)
        adata = adata[(adata.obs["cell_type"] != "beta") | (number < 4) | (np.arange(250) % 4 == 0)]
        adata[:, : 2000 if number == 7 else None].copy().write_h5ad(folder / f"s{number}.h5ad")
        rows.append((f"s{number}.h5ad", f"s{number}", "healthy" if number < 4 else "=ill<b>", 30 + 7 * number % 40))
    pd.DataFrame(rows, columns=["path", "sample", "condition", "age"]).to_csv(folder / "samples.csv", index=False)
    Cli(folder / "lake")("annotate", "study", "--samples", folder / "samples.csv", "--model", exported)
    return folder


@pytest.fixture
def study(annotated, exported, tmp_path):
    cli = Cli(shutil.copytree(annotated / "lake", tmp_path / "lake"))
    cli.model = exported
    return cli


def test_the_command_the_table_the_job_and_python_give_one_answer(study, tmp_path):
    rows = json.loads(study(*COMPARE, "--covariates=age", "--format=json", "--to", tmp_path / "r.html").out)
    assert (rows[0]["label"], rows[0]["reference_level"], rows[0]["n_samples"]) == ("beta", "healthy", 4)
    assert rows[0]["effect_low"] < -2 < rows[0]["effect_high"] < 0 and rows[0]["fdr"] < 0.005
    assert "unknown" in {row["label"] for row in rows}
    keys = {"model": "pancreas", "by": "condition", "sample": "sample", "covariates": ["age"]}
    expected = pd.DataFrame(rows)["p_value"]
    assert lakeloc.compare("study", lake=study.root, **keys)["p_value"].equals(expected)
    assert study.table("comparisons")["p_value"].equals(expected)
    (tmp_path / "job.yaml").write_text(json.dumps({"kind": "compare", "dataset": "study", **keys}))
    assert "against healthy (propeller, logit)" in study("submit", tmp_path / "job.yaml").out
    assert len(study.table("comparisons", history=True)) == len(rows)
    counted = json.loads(study("composition", "study", "--model=pancreas", "--by=sample", "--format=json").out)
    shares = study.table("comparison_samples").set_index(["sample", "label"])["value"].to_dict()
    assert shares == pytest.approx({(row["sample"], row["cell_type"]): row["fraction"] for row in counted})
    page = (tmp_path / "r.html").read_text()
    assert all(part in page for part in ('id="comparison-points"', 'id="comparison-effects"', "=ill&lt;b&gt;"))
    panels = base64.b64decode(re.findall('id="comparison-points"><img src="[^,]*,([^"]*)', page)[0]).decode()
    assert sorted(re.findall(r">FDR (.*?)<", panels)) == sorted(f"{row['fdr']:.2g}" for row in rows if row["fdr"])
    assert "propeller (Phipson" in " ".join(study("methods", "study", "--model=pancreas").out.split())


def test_a_comparison_holds_as_long_as_its_labels_do(study):
    assert "endocrine cell" in study(*COMPARE, "--level=endocrine cell").out
    study("annotate", "study", "--model", study.model)
    assert len(study.table("comparisons")) == 3 and len(study.table("metrics"))
    study("annotate", "study", "--model", study.model, "--unknown-below=0.99")
    assert study.table("comparisons").empty and study.table("comparison_samples").empty
    assert "has only one sample" in study.refuses(*COMPARE, "--where=sample=s0,s1,s5")


def test_a_pseudobulk_has_the_sums_and_the_design(study, annotated, tmp_path):
    study("pseudobulk", "study", "--model=pancreas", "--by=sample", "--no-quality", "--to", tmp_path / "sums.h5ad")
    sums, cells = anndata.read_h5ad(tmp_path / "sums.h5ad"), study.table("cell_predictions")
    for sample in ("s1", "s7"):
        own, calls = anndata.read_h5ad(annotated / f"{sample}.h5ad"), cells[cells["obs"].str.get("sample") == sample]
        is_alpha = ((calls["cell_type"] == "alpha") & ~calls["is_unknown"]).to_numpy()
        assert np.array_equal(sums[f"{sample}_alpha", own.var_names].X[0], own.X[is_alpha].sum(0).A1)
        assert sums.obs["n_cells"][f"{sample}_alpha"] == is_alpha.sum()
    assert sums.X.dtype.kind == sums.obs["age"].dtype.kind == "i" and sums.obs["n_cells"].sum() == len(cells)
    assert "condition" in sums.obs and "donor" not in sums.obs and sums.var["measured_in_all"].sum() == 2000


IN_R = """
rds <- readRDS("sums.rds")
counts <- read.csv("sums.csv", row.names = 1, check.names = FALSE)
samples <- read.csv("sums-samples.csv", row.names = 1, check.names = FALSE)
stopifnot(identical(names(rds), c("counts", "samples", "genes")), is.integer(as.matrix(rds$counts)))
stopifnot(identical(colnames(rds$counts), rownames(rds$samples)), identical(rownames(rds$counts), rownames(rds$genes)))
stopifnot(identical(colnames(counts), rownames(samples)), all(counts == rds$counts), samples$age == rds$samples$age)
cat(levels(rds$samples$condition), sort(unique(samples$condition), method = "radix"), colSums(counts), sep = "\\n")
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="it needs R")
def test_r_reads_a_pseudobulk_as_edger_takes_it_and_a_spreadsheet_runs_none_of_it(study, tmp_path):
    for name in ("sums.rds", "sums.csv"):
        sums = lakeloc.pseudobulk("study", model="pancreas", by="condition,sample", lake=study.root, to=tmp_path / name)
    printed = subprocess.check_output(["Rscript", "-e", IN_R], cwd=tmp_path, text=True).splitlines()
    assert printed[:4] == ["=ill<b>", "healthy", "'=ill<b>", "healthy"]
    assert list(map(float, printed[4:])) == sums.X.sum(axis=1).tolist()
    assert (tmp_path / "sums.csv").read_text().startswith(",'=ill<b>_s4_")


def test_a_pseudobulk_refuses_what_is_not_counts(cli, islets, exported, tmp_path):
    logged = islets[:100].copy()
    logged.X = logged.X.log1p()
    logged.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported)
    said = cli.refuses("pseudobulk", "a", "--model=pancreas", "--by=donor", "--to", tmp_path / "sums.h5ad")
    assert "log1p values, and a pseudobulk needs counts" in said and not (tmp_path / "sums.h5ad").exists()
    of_genes = "compare", "a", "--model=pancreas", "--by=cell_type", "--sample=donor", "--measure=expression"
    assert "log1p values, and a pseudobulk needs counts" in cli.refuses(*of_genes)


def test_a_protein_that_moves_in_cancer_is_the_top_candidate_with_its_cores(cli, synthetic, tmp_path):
    rows = []
    for number in range(12):
        protein, is_cancer = ("moves", "stays")[number // 6], number % 6 >= 3
        drawn(["Nucleus" if is_cancer or protein == "stays" else "Vesicles"], 384, number).save(
            tmp_path / f"{number}.png"
        )
        rows.append(
            (
                f"{number}.png",
                protein,
                f"p{number % 6}",
                *(("renal cancer", "cancer") if is_cancer else ("kidney", "normal")),
            )
        )
    pd.DataFrame(rows, columns=["path", "protein", "patient", "tissue", "condition"]).to_csv(
        tmp_path / "m.csv", index=False
    )
    cli("annotate", tmp_path / "m.csv", "--model", model := StoredModel.open(synthetic.lake, "demo-synthetic").folder)
    cli("compare", "m", "--model", model, "--by=condition", "--sample=patient", "--to", tmp_path / "r.html")
    found = cli.table("comparisons").set_index(["protein", "label"])
    assert found.index[0][0] == "moves" and found["effect_low"]["moves", "Nucleus"] > 0.3
    assert (tmp_path / "r.html").read_text().count('class="candidate"') == 4

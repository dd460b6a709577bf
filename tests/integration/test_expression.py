"""Which genes change, in which type: `compare --measure expression`."""

import json
import shutil
import sys

import anndata
import edgepython
import numpy as np
import patsy
import pytest

import lakeloc
from benchmarks.cells.expression import STUDIES, draw_effects
from tests.support import Cli

KEYS = {"model": "human-atlas", "by": "condition", "sample": "donor", "paired_by": "donor", "measure": "expression"}
COMPARE = "compare", "kang", *(f"--{key.replace('_', '-')}={value}" for key, value in KEYS.items())
INTERFERON = r"ISG\d+|IFI.*|MX[12]|OAS.|RSAD2|LY6E|CXCL1[01]|CCL8|APOBEC3A|TNFSF10|IRF7"


@pytest.fixture(scope="module")
def annotated(data, tmp_path_factory):
    """Kang et al.'s two donors, with and without interferon."""
    cli = Cli(tmp_path_factory.mktemp("kang") / "lake")
    cli("ingest", "cells", data / "cells/pbmc_kang_1267genes.h5ad", "--name=kang")
    cli("annotate", "kang", "--model=human-atlas")
    cli.printed = cli(*COMPARE).out
    return cli


@pytest.fixture
def kang(annotated, tmp_path):
    return Cli(shutil.copytree(annotated.root, tmp_path / "lake"))


def by_hand(sums, formula, term):
    """edgeR's usual steps on one type's sums, with a design matrix as R makes it."""
    sums = sums[sums.obs["n_cells"] >= 10, sums.var["measured_in_all"]]
    design = patsy.dmatrix(formula, sums.obs.astype({"condition": str}))
    is_kept = edgepython.filter_by_expr(sums.X.T, group=sums.obs["condition"].to_numpy())
    samples = edgepython.norm_lib_sizes(edgepython.make_dgelist(sums.X.T[is_kept]))
    fit = edgepython.glm_ql_fit(samples, np.asarray(design), robust=True)
    test = edgepython.glm_ql_ftest(fit, coef=design.design_info.column_names.index(term))["table"]
    return test.set_axis(sums.var["symbol"][is_kept]).assign(mean_count=sums.X.mean(axis=0)[is_kept])


def assert_as_by_hand(rows, expected):
    rows = rows.set_index("gene").loc[expected.index]
    assert len(rows) == len(expected) > 100
    assert np.allclose(np.log(rows["p_value"]), np.log(expected["PValue"]), rtol=1e-4, atol=1e-3)
    assert np.allclose(rows[["effect", "mean_count"]], expected[["logFC", "mean_count"]], atol=1e-3)


def test_interferons_genes_lead_in_every_type(annotated):
    tested = annotated.table("gene_comparisons").dropna(subset="gene").groupby("label")
    assert len(tested) >= 5
    for label, genes in tested:
        first = genes.head(10)
        first = first[first["gene"].str.fullmatch(INTERFERON)]
        assert len(first) >= 7 and first.index[0] == genes.index[0], label
        assert (first["effect"] > 2).all() and first["fdr"].iloc[0] < 0.05
        assert (first["fdr"] < 0.01).all() or len(genes) < 500  # a type of a few cells has few genes, and little power
        assert (first["mean"] > 4 * first["reference_mean"]).all()
    assert "ISG15↑" in annotated.printed and "Not tested in stim (too few samples with 10 cells)" in annotated.printed


def test_a_paired_test_of_a_type_with_its_subtypes_is_the_librarys(annotated):
    sums = lakeloc.pseudobulk("kang", model="human-atlas", by="sample", level="T cell", lake=annotated.root)
    expected = by_hand(sums[sums.obs["cell_type"] == "T cell"], "C(donor) + condition", "condition[T.stim]")
    rows = annotated.table("gene_comparisons").query("label == 'T cell'")
    assert len(rows["includes"].iloc[0]) > 1 and len(rows) == len(expected)
    assert_as_by_hand(rows, expected)


def test_the_table_the_job_python_and_the_methods_give_one_answer(kang, tmp_path):
    stored = kang.table("gene_comparisons")
    assert lakeloc.compare("kang", lake=kang.root, **KEYS)["fdr"].equals(stored["fdr"])
    (tmp_path / "job.yaml").write_text(json.dumps({"kind": "compare", "dataset": "kang", **KEYS}))
    assert "against ctrl (edgeR" in kang("submit", tmp_path / "job.yaml").out
    assert len(json.loads(kang(*COMPARE, "--format=json").out)) == len(stored)
    assert len(kang.table("gene_comparisons", history=True)) == len(stored)
    assert "TABLE `gene_comparisons`" in kang("athena").out
    paragraph = " ".join(kang("methods", "kang", "--model=human-atlas").out.split())
    assert "with ctrl by edgeR (Chen" in paragraph and "paired by donor" in paragraph and "Smyth 2004" not in paragraph


def test_genes_are_current_beside_shares_for_as_long_as_their_labels_are(kang):
    kang(*COMPARE[:-1], "--measure=shares")
    kang("annotate", "kang", "--model=human-atlas")
    joined = "SELECT count(*) AS n FROM gene_comparisons JOIN comparisons USING (label, level)"
    assert kang.sql(joined)[0]["n"] > 1000
    kang("annotate", "kang", "--model=human-atlas", "--unknown-below=0.9")
    assert kang.table("gene_comparisons").empty and len(kang.table("gene_comparisons", history=True))
    kang("rm", "kang", "--yes")
    assert kang.table("gene_comparisons", history=True).empty


def test_what_cannot_be_tested_is_refused(kang, monkeypatch):
    assert "one of: shares, expression" in kang.refuses(*COMPARE[:-1], "--measure=h_score")
    assert "--transform is for shares" in kang.refuses(*COMPARE, "--transform=arcsin")
    assert "No type has 10 cells" in kang.refuses(*COMPARE, "--level=erythrocyte")
    monkeypatch.setitem(sys.modules, "edgepython", None)
    assert "pip install '.[expression]'" in kang.refuses(*COMPARE, "--force")


def test_three_conditions_a_covariate_a_small_sample_and_a_file_with_fewer_genes(cli, data, tmp_path, capsys):
    """Unchanged cells in nine samples. The condition c has B cells in only one, and its files lack some genes."""
    cells = anndata.read_h5ad(data / "cells/pbmc_kang_1267genes.h5ad")
    cells = cells[cells.obs["condition"] == "ctrl"]
    types = cells.obs["cell_type"].to_numpy()
    for number in range(9):
        is_own = (np.arange(len(cells)) % 9 == number) & ((types != "B cells") | (number < 7))
        own = cells[is_own, : 1200 if number >= 6 else None].copy()
        own.obs = own.obs[[]].assign(condition="abc"[number // 3], age=30 + 17 * number % 40)
        own.write_h5ad(tmp_path / f"s{number}.h5ad")
    cli("ingest", "cells", *tmp_path.glob("*.h5ad"), "--name=x")
    cli("annotate", "x", "--model=human-blood")
    counting = {"model": "human-blood", "level": ["B cell", "monocyte"], "lake": cli.root}
    rows = lakeloc.compare("x", by="condition", sample="sample", covariates="age", measure="expression", **counting)
    assert rows["fdr"].min() > 0.05 and "67 genes are not tested" in capsys.readouterr().err

    (untested,) = rows.query("label == 'B cell' and level == 'c'").itertuples()
    assert (untested.not_tested, untested.n_samples) == ("too few samples with 10 cells", 1)
    sums = lakeloc.pseudobulk("x", by="sample", **counting)
    monocytes = sums[sums.obs["cell_type"] == "monocyte"]
    b_cells = sums[(sums.obs["cell_type"] == "B cell") & (sums.obs["condition"] != "c")]
    for own, level in ((monocytes, "b"), (monocytes, "c"), (b_cells, "b")):
        expected = by_hand(own, "age + condition", f"condition[T.{level}]")
        assert_as_by_hand(rows[(rows["label"] == own.obs["cell_type"].iloc[0]) & (rows["level"] == level)], expected)


def test_alike_samples_give_no_finding_where_edgers_own_rate_would(data):
    cells = anndata.read_h5ad(data / STUDIES["blood"])
    cells = cells[cells.obs["cell_type"].isin(["NK cell", "CD34+ progenitor"]), cells.X.sum(0).A1 >= 100].copy()
    cells.X = cells.X.astype(int)
    rng = np.random.default_rng(0)
    runs = [draw_effects(cells, 3, 0, np.zeros(cells.n_vars, bool), rng) for _ in range(10)]
    n_false = sum(effects[["plain_fdr", "fdr"]].min() < 0.05 for effects in runs)
    assert n_false["fdr"] <= 1 and n_false["plain_fdr"] >= 4

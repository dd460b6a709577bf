"""Corrections count wherever cells are counted, and are never taken for an independent truth."""

import re

import anndata
import numpy as np
import pandas as pd
import pytest

import lakeloc
from tests.simulated import simulated_islets

MODEL = "--model=pancreas"
CASES = ("s3", "s4", "s5")


def write_samples(folder, n_samples=6):
    """Writes unlabelled samples with clusters, of which the last three are cases."""
    for number in range(n_samples):
        adata = simulated_islets(120, 10 + number)
        condition = "case" if f"s{number}" in CASES else "control"
        adata.obs = adata.obs[[]].assign(leiden="c-" + adata.obs["cell_type"].astype(str), condition=condition)
        adata.write_h5ad(folder / f"s{number}.h5ad")
    return sorted(folder.glob("s?.h5ad"))


@pytest.fixture
def corrected(cli, exported, tmp_path):
    """A study in which the cases' gamma cells were corrected to delta. Returns how many those are."""
    cli.ingest(*write_samples(tmp_path), name="study")
    cli("annotate", "study", "--model", exported)
    rows = "".join(f"{sample},c-gamma,delta\n" for sample in CASES)
    (tmp_path / "corrections.csv").write_text(f"sample,leiden,new_label\n{rows}")
    cli("relabel", "study", "--labels", tmp_path / "corrections.csv")
    obs = pd.DataFrame(list(cli.table("cell_predictions")["obs"]))
    return int(((obs["leiden"] == "c-gamma") & (obs["condition"] == "case")).sum())


def methods_of(cli, dataset="study", model=MODEL):
    return " ".join(cli("methods", dataset, model).out.split())


def test_the_final_type_is_the_correction_or_else_the_call(cli, corrected):
    cells = cli.table("cell_predictions")
    changed = cells[cells["is_corrected"]]
    assert len(changed) == corrected > 0
    assert set(changed["final_type"]) == {"delta"}
    assert "gamma" in set(changed["cell_type"])
    others = cells[~cells["is_corrected"]]
    assert others["final_type"].equals(others["cell_type"])


def test_every_count_uses_the_corrections_and_says_so(cli, corrected, tmp_path):
    design = ["--by=condition", "--sample=sample"]
    sums = ["--by=sample", "--to", tmp_path / "sums.h5ad"]
    for command in (["composition"], ["compare", *design], ["pseudobulk", *sums]):
        assert f"{corrected} corrected cells were counted by their corrections" in cli(*command, "study", MODEL).err

    assert cli.table("comparisons").set_index("label").loc["gamma", "fdr"] < 0.01
    assert not len(anndata.read_h5ad(tmp_path / "sums.h5ad").obs.query("cell_type == 'gamma' and condition == 'case'"))
    assert f"{corrected} corrected cells were counted by their corrections" in methods_of(cli)

    cli("export", "study", MODEL, "--to", tmp_path / "out.h5ad")
    obs = anndata.read_h5ad(tmp_path / "out.h5ad").obs
    assert "gamma" not in set(obs.query("condition == 'case'")["lakeloc_final_type"])

    assert "not by their corrections" in cli("compare", "study", MODEL, *design, "--count=cell_type").err
    assert cli.table("comparisons").set_index("label").loc["gamma", "fdr"] > 0.05


def test_corrections_are_not_scored_as_the_studys_own_labels(cli, corrected):
    assert "accuracy" not in set(cli.table("metrics")["metric"])
    assert "own labels" not in methods_of(cli)


def test_a_review_of_the_automatic_clusters_corrects_their_cells(cli, exported, tmp_path):
    cli.ingest(*write_samples(tmp_path, 2), name="study")
    cli("annotate", "study", "--model", exported, "--vote-by=auto")
    cli("export", "study", MODEL, "--review", "--to", tmp_path / "review.csv")
    sheet = pd.read_csv(tmp_path / "review.csv", dtype=str)
    sheet.loc[0, "new_label"] = "epsilon"
    sheet.to_csv(tmp_path / "review.csv", index=False)

    cli("relabel", "study", "--labels", tmp_path / "review.csv")
    changed = cli.table("cell_predictions").query("final_type == 'epsilon'")
    assert len(changed) == int(sheet.loc[0, "lakeloc_cells"])
    assert changed["cluster"].nunique() == 1


def test_a_sample_without_clusters_is_counted_by_its_calls(cli, exported, tmp_path):
    paths = write_samples(tmp_path, 2)
    bare = anndata.read_h5ad(paths[1])
    del bare.obs["leiden"]
    bare.write_h5ad(paths[1])
    cli.ingest(*paths, name="study")
    cli("annotate", "study", "--model", exported, "--vote-by=leiden")

    assert "120 cells had no cluster" in cli("composition", "study", MODEL, "--count=voted_type").err
    counted = lakeloc.composition("study", model="pancreas", by="sample", count="voted_type", lake=cli.root)
    assert counted.query("cell_type == 'unknown'")["n"].sum() < 12


def test_a_cell_keeps_its_split_through_the_versions_of_its_dataset(cli, islets, tmp_path):
    islets[:300].copy().write_h5ad(tmp_path / "a.h5ad")
    islets[300:400].copy().write_h5ad(tmp_path / "b.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    cli("train", "cells", "--model=mine", "--preset=tiny")
    splits = cli.table("cell_predictions").set_index("cell_id")["split"]

    cli.ingest(tmp_path / "b.h5ad", "--append")
    cli.ingest("--drop=donor=P1")
    cli("annotate", "cells", "--model=mine")
    now = cli.table("cell_predictions").set_index("cell_id")["split"]
    is_old = now.index.isin(splits.index)
    assert now[is_old].equals(splits[now.index[is_old]])
    assert not now[~is_old].isin(["train", "validation"]).any()
    independent = cli.table("metrics").query("split == 'all' and metric == 'accuracy'")
    assert independent["support"].item() == (~is_old).sum()


def test_cells_that_were_trained_on_with_a_reference_are_not_scored_as_independent(cli, islets, tmp_path):
    for name, rows in (("reference", slice(300)), ("study", slice(300, 600))):
        islets[rows].copy().write_h5ad(tmp_path / f"{name}.h5ad")
        cli.ingest(tmp_path / f"{name}.h5ad", name=name)
    cli("train", "reference", "study", "--model=mine", "--preset=tiny")
    cli("annotate", "study", "--model=mine")
    assert (cli.table("cell_predictions", dataset="study")["split"] == "train").mean() > 0.5
    assert "all" not in set(cli.table("metrics", dataset="study")["split"])


def test_each_figure_of_the_methods_is_that_of_the_table(cli, exported, tmp_path):
    adata = simulated_islets(300, 3)
    shuffled = np.random.default_rng(0).permutation(adata.n_vars)
    foreign = anndata.AnnData(adata.X[:30][:, shuffled], adata.obs[:30].rename(index="x{}".format), adata.var)
    anndata.concat([adata, foreign]).write_h5ad(tmp_path / "study.h5ad")
    cli("annotate", tmp_path / "study.h5ad", "--model", exported)
    text = methods_of(cli)
    cells = cli.table("cell_predictions")

    good_cells = cells[cells["quality"] == "ok"]
    assert re.match(rf"{len(good_cells)} (good )?cells were labelled", text)
    assert re.search(rf"{good_cells['is_unknown'].mean():.1%} of the (good )?cells were left unknown", text)
    assert f"accuracy {(cells['best_guess'] == cells['true_type']).mean():.3f}" in text.partition("own labels")[2]
    threshold = float(re.search(r"confidence of its call was under (0\.\d+)", text)[1])
    is_clear = (cells["confidence"] - threshold).abs() > 0.005
    assert cells["is_unknown"].any()
    assert cells["is_unknown"][is_clear].equals(cells["confidence"][is_clear] < threshold)


def test_the_methods_state_the_rule_of_a_model_whose_types_lie_under_others(cli, data):
    path = data / "cells/pbmc_10x_3chemistries_1767genes.h5ad"
    cli.ingest(path, name="study")
    cli("annotate", "study", "--model=human-blood")
    text = methods_of(cli, model="--model=human-blood")
    threshold = float(re.search(r"together with its subtypes, reached a calibrated probability of (0\.\d+)", text)[1])
    cells = cli.table("cell_predictions")
    assert (cells.loc[cells["is_unknown"], "confidence"] < threshold + 0.005).all()
    assert (cells.loc[~cells["is_unknown"], "resolved_confidence"] > threshold - 0.005).all()
    assert "Licence" not in text


def test_an_export_and_a_pseudobulk_name_their_genes_alike(cli, exported, tmp_path):
    for number in range(2):
        adata = simulated_islets(40, number)
        adata.var["gene_ids"] = [f"ENSG9{position:010}" for position in range(adata.n_vars)]
        adata.var_names = [*adata.var_names[:-1], adata.var_names[-2]]
        adata.write_h5ad(tmp_path / f"s{number}.h5ad")
    cli.ingest(tmp_path / "s0.h5ad", tmp_path / "s1.h5ad", name="study")
    cli("annotate", "study", "--model", exported)

    cells = lakeloc.export("study", model="pancreas", lake=cli.root)
    sums = lakeloc.pseudobulk("study", model="pancreas", by="sample", lake=cli.root)
    assert list(sums.var_names) == list(cells.var_names)
    assert sums.var_names.is_unique
    assert list(sums.var["ensembl_id"]) == list(cells.var["ensembl_id"]) == list(adata.var["gene_ids"])
    assert np.array_equal(np.ravel(sums.X.sum(0)), np.ravel(cells.X.sum(0)))

"""One map and one set of clusters in everything that is handed over; subsets; and a notebook's own AnnData."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest

import lakeloc
from lakeloc.cells.analysis import study_map
from tests.simulated import simulated_islets

QUICK = {"quality": False, "malignant": False}


def islets_with_a_new_type(n_cells, seed=0):
    """Returns unlabelled cells, of which the first tenth have the profile of no known type, and their truth."""
    adata = simulated_islets(n_cells, seed)
    counts, truth = adata.X.toarray(), adata.obs["cell_type"].astype(str).to_numpy()
    n_new = n_cells // 10
    rng = np.random.default_rng(0)
    counts[:n_new] = rng.poisson(rng.permutation(counts[truth == "beta"].mean(0)), (n_new, adata.n_vars))
    truth[:n_new] = "new"
    return anndata.AnnData(counts, adata.obs[[]], adata.var), truth


def test_the_sheet_and_the_exports_share_a_map_that_places_every_cell(cli, exported, tmp_path, monkeypatch):
    monkeypatch.setattr(study_map, "CELLS_LAID_OUT", 300)
    adata, truth = islets_with_a_new_type(700)
    adata.write_h5ad(tmp_path / "study.h5ad")
    arguments = {"model": "pancreas", "lake": cli.root}
    lakeloc.annotate(tmp_path / "study.h5ad", model=exported, lake=cli.root, to=tmp_path / "early.csv", **QUICK)
    assert "lakeloc_cluster" not in pd.read_csv(tmp_path / "early.csv")
    assert "UMAP" not in lakeloc.methods("study", **arguments)

    sheet = lakeloc.review("study", **arguments)
    assert all(name in lakeloc.methods("study", **arguments) for name in ("McInnes L", "Traag VA"))
    out = lakeloc.export("study", **arguments)
    table = pd.read_csv(lakeloc.export("study", to=tmp_path / "out.csv", **arguments))
    clusters = out.obs["lakeloc_cluster"]
    assert clusters.value_counts().to_dict() == sheet.set_index("lakeloc_cluster")["lakeloc_cells"].to_dict()
    assert table["lakeloc_cluster"].tolist() == clusters.tolist()
    assert np.allclose(table[["lakeloc_umap_1", "lakeloc_umap_2"]], out.obsm["X_umap"])
    assert pd.crosstab(clusters, truth).max(axis=1).sum() > 0.97 * 700
    centres = pd.DataFrame(out.obsm["X_umap"]).groupby(truth).median()
    distances = np.linalg.norm(out.obsm["X_umap"][:, None] - centres.to_numpy(), axis=2)
    assert (centres.index[distances.argmin(1)] == truth).mean() > 0.95

    assert sheet["lakeloc_is_novel"].tolist() == [True] + [False] * (len(sheet) - 1)
    novel = lakeloc.export("study", where=f"lakeloc_cluster={sheet['lakeloc_cluster'][0]}", **arguments)
    assert (adata.X[:70] != novel.X).sum() == 0 and np.array_equal(novel.obsm["X_umap"], out.obsm["X_umap"][:70])

    shutil.rmtree(f"{cli.root}/datasets/study/cache")
    sheet.loc[0, "new_label"] = "epsilon"
    lakeloc.relabel("study", sheet.rename(columns=str.upper), lake=cli.root)
    corrected = lakeloc.export("study", **arguments).obs
    assert (corrected["lakeloc_final_type"] == "epsilon").tolist() == (truth == "new").tolist()
    assert corrected["lakeloc_cluster"].equals(clusters)
    assert not lakeloc.review("study", **arguments)["lakeloc_is_novel"].any()

    sheet["auto_cluster"] += "0"
    with pytest.raises(lakeloc.InputError, match="Write the sheet again"):
        lakeloc.relabel("study", sheet, lake=cli.root)


def test_a_files_clusters_are_not_split_by_its_samples(cli, exported, tmp_path):
    for seed, name in enumerate("ab"):
        adata = simulated_islets(120, seed)
        leiden = (adata.obs["cell_type"] == "beta").astype(int)
        adata.obs = pd.DataFrame({"leiden": leiden, "sample": np.resize([f"{name}1", f"{name}2"], 120), "shift": -0.5})
        adata.write_h5ad(tmp_path / f"{name}.h5ad")
    cli.ingest(tmp_path / "a.h5ad", tmp_path / "b.h5ad", name="study")
    lakeloc.annotate("study", model=exported, lake=cli.root, to=tmp_path / "out.csv", **QUICK)
    assert set(pd.read_csv(tmp_path / "out.csv")["shift"]) == {-0.5}

    sheet = lakeloc.review("study", model="pancreas", lake=cli.root)
    assert sorted(sheet["source_file"] + sheet["leiden"]) == ["a0", "a1", "b0", "b1"]
    sheet.loc[sheet["source_file"] + sheet["leiden"] == "b1", "new_label"] = "odd"
    lakeloc.relabel("study", sheet, lake=cli.root)
    corrected = cli.table("cell_predictions").query("is_corrected")
    assert set(corrected["sample"]) == {"b1", "b2"} and len(corrected) == leiden.sum()

    cells = cli.table("cell_predictions")
    clustered = cells[["cell_id", "sample"]].assign(leiden=(cells["best_guess"] == "alpha").astype(int))
    lakeloc.relabel("study", clustered, lake=cli.root)
    assert sorted(lakeloc.review("study", model="pancreas", lake=cli.root)["leiden"]) == ["0", "1"]


def test_a_finer_models_calls_on_the_t_cells_are_merged_and_outlive_changes(cli, data, tmp_path):
    adata = anndata.read_h5ad(data / "cells/pbmc_10x_3k.h5ad")[::8].copy()
    calls = lakeloc.load_model("human-blood").predict(adata, **QUICK)["cell_type"]
    is_mixed = calls.str.contains("CD[48]-") & (calls.groupby(calls).cumcount() < 20)
    adata.obs = pd.DataFrame({"leiden": is_mixed.astype(int)})
    arguments = {"model": "human-blood", "lake": cli.root}
    before = lakeloc.annotate(adata, name="study", **arguments, **QUICK)
    is_t_cell = before["final_type"].str.contains("T cell")
    t_cells = lakeloc.export("study", where="broad_type=T cell", **arguments).obs
    assert set(t_cells.query("lakeloc_final_type != 'unknown'").index) == set(before.index[is_t_cell])
    mixed = lakeloc.review("study", **arguments).set_index("leiden").loc["1"]
    assert mixed["lakeloc_type"] == "T cell" and mixed["lakeloc_certainty"] > 0.7

    finer = ["annotate", "study", "--model=human-blood-fine", "--where=broad_type=T cell", "--no-quality"]
    assert "would annotate" in cli(*finer, "--into=human-blood", "--dry-run").out
    cli(*finer, "--into=human-blood")
    merged = cli.table("cell_predictions").set_index("cell_id")
    others = before.index.difference(t_cells.index)
    assert set(merged["model"]) == {"human-blood"}
    assert merged["final_type"][others].tolist() == before["final_type"][others].tolist()
    assert merged["final_type"].str.contains("naive").sum() > 20
    assert merged["final_type_id"].equals(merged["cell_type_id"])
    assert "human-blood-fine" in lakeloc.methods("study", **arguments)
    cli(*finer, "--into=human-blood")
    assert set(cli.table("cell_predictions")["run"]) == set(merged["run"])

    naive = merged.index[merged["final_type"].str.contains("naive")]
    lakeloc.relabel("study", pd.DataFrame({"new_label": "T cell"}, naive[:2]), lake=cli.root)
    after = lakeloc.export("study", **arguments).obs["lakeloc_final_type"]
    assert after[after != merged["final_type"].rename_axis(None)].to_dict() == dict.fromkeys(naive[:2], "T cell")
    counted = lakeloc.composition("study", level="T cell", **arguments).set_index("cell_type")["n"]
    assert counted["T cell"] == after.str.contains("T cell").sum()
    assert "finer calls of human-blood-fine" in cli("annotate", "study", "--model=human-blood", "--no-quality").err

    assert "reads the result of human-blood" in cli(*finer).err
    assert "is never nonesuch" in cli.refuses(*finer[:3], "--where=broad_type=nonesuch")


def test_an_anndata_gains_its_labels_and_a_plain_name(cli, exported):
    arguments = {"model": exported, "lake": cli.root, **QUICK}
    first, second, third = (simulated_islets(40, seed) for seed in range(3))
    third.uns["title"] = "Islets, day 3"
    cells = lakeloc.annotate(first, **arguments)
    assert first.obs["lakeloc_final_type"].tolist() == cells["final_type"].tolist()
    names = [lakeloc.annotate(adata, **arguments).attrs["dataset"] for adata in (second, third, first)]
    assert names == ["adata-2", "islets-day-3", "adata"]
    assert cli.lake.exists("datasets/adata/v1.json") and not cli.lake.exists("datasets/adata/v2.json")

    lakeloc.annotate(first, unknown_below=1, **arguments)
    assert "unknown" in set(first.obs["lakeloc_final_type"]) and not first.obs.filter(like="lakeloc2").size

    cli("rm", "adata", "--yes")
    lakeloc.ingest(second, name="adata", lake=cli.root)
    assert lakeloc.annotate(first, **arguments).attrs["dataset"] == "adata-3"

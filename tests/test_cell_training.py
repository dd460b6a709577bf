"""scTransSort: its shape, its training on Ray, and what it learns from real cells."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score

import lakeloc
from benchmarks.local import train_here
from lakeloc.api import CellModel
from lakeloc.cells.model.network import ScTransSort
from lakeloc.cells.model.objective import CellObjective, make_optimiser
from lakeloc.cells.model.settings import PRESETS, CellSettings
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.training.pool import Pool
from lakeloc.devices import on_device, train_step
from lakeloc.evaluation.splits import TEST
from lakeloc.lake.models import StoredModel
from tests.two_workers import train_on_two_workers


def test_the_paper_preset_has_the_papers_shape_and_its_loss_falls(baron):
    settings = CellSettings(**PRESETS["paper"])
    with torch.device("meta"):
        full = ScTransSort(20125, 13, settings)
    assert (len(full.encoder.blocks), full.encoder.blocks[0].heads, full.encoder.patches.side) == (12, 12, 144)
    assert full.encoder.patches.embed.weight.shape == (768, 1, 16, 16) and full.encoder.positions.shape == (1, 82, 768)
    assert [layer.out_features for layer in full.head if isinstance(layer, torch.nn.Linear)] == [768, 768, 13]
    assert full.linear is None

    cells = baron[baron.obs["cell_type"].isin(["alpha", "beta"])][::100]
    cells = cells[:, np.argsort(-cells.X.sum(0).A1)[:256]]
    labels = (cells.obs["cell_type"] == "beta").to_numpy(int)
    pool = Pool.of(Cells(cells.X.astype(np.float32), None), np.arange(256), 256, labels)
    (batch,) = on_device(pool.in_order(64), torch.device("cpu"))
    torch.manual_seed(0)
    objective = CellObjective(ScTransSort(256, 2, settings), torch.ones(2, 256), torch.zeros(256, dtype=bool))
    optimiser = make_optimiser(objective, settings)
    losses = [train_step(objective, optimiser, batch) for _ in range(12)]
    assert isinstance(optimiser, torch.optim.SGD) and losses[-1] < 0.9 * losses[0]


def test_the_released_head_sees_the_whole_input():
    network = ScTransSort(300, 3, CellSettings(**PRESETS["paper"] | {"head": "released", "depth": 1, "width": 24}))
    assert (network.linear.in_features, len(network.head)) == (300, 1)


def test_baron_labels_segerstolpe(pancreas):
    cells = pancreas.table("cell_predictions", dataset="atlas")
    assert (
        pancreas.metric("accuracy", "all", dataset="atlas") == (cells["cell_type"] == cells["true_type"]).mean() >= 0.97
    )
    expected = f1_score(cells["true_type"], cells["cell_type"], labels=cells["true_type"].unique(), average="macro")
    assert pancreas.metric("macro_f1", "all", dataset="atlas") == pytest.approx(expected)


def test_training_publishes_splits_curves_confusion_and_markers(pancreas):
    cells = pancreas.table("cell_predictions", dataset="reference", model="pancreas")
    assert cells["row"].tolist() == list(range(2142))
    assert cells["split"].value_counts(normalize=True)["test"] == pytest.approx(0.2, abs=0.01)
    assert (
        pancreas.table("confusion", dataset="reference").query("split == 'test'")["n"].sum()
        == (cells["split"] == "test").sum()
    )
    loss = pancreas.table("curves", dataset="reference").query("split == 'validation' and metric == 'loss'")["value"]
    assert loss.iloc[-1] < loss.iloc[0]
    top = pancreas.table("markers", dataset="reference").query("rank <= 10").groupby("label")["gene"].agg(set)
    assert "INS" in top["beta"] and "GCG" in top["alpha"] and "SST" in top["delta"]
    assert "leave out 2 of 2,142 labelled cells" in str(pancreas.sql("SELECT warnings FROM runs"))


def test_a_label_depends_on_nothing_but_its_cell(cli, baron, exported, tmp_path):
    baron[:600].copy().write_h5ad(tmp_path / "all.h5ad")
    baron[599::-7].copy().write_h5ad(tmp_path / "few.h5ad")
    cli.ingest(tmp_path / "all.h5ad", name="whole")
    cli.ingest(tmp_path / "few.h5ad", "--set", "part_cells=13", name="few")
    cli("annotate", "whole", "--model", exported, "--workers", "1")
    cli("annotate", "few", "--model", exported, "--workers", "2", "--set", "batch_size=3")
    whole, few = (cli.table("cell_predictions", dataset=name).set_index("cell_id") for name in ("whole", "few"))
    assert few["cell_type"].equals(whole["cell_type"][few.index])
    assert np.allclose(few["confidence"], whole["confidence"][few.index], atol=1e-4)


def test_two_workers_end_with_equal_weights_and_saw_different_cells(pancreas, tmp_path):
    first, second = train_on_two_workers(pancreas.lake, "reference", tmp_path, "values")
    assert first["weights"] == second["weights"] != first["initial_weights"]
    assert len(first["seen"]) > 500 and len(second["seen"]) > 500 and not set(first["seen"]) & set(second["seen"])


def test_the_benchmarks_train_the_same_model_as_a_job(pancreas):
    here, job = (
        train_here(pancreas.lake, "reference")[0].weights(),
        StoredModel.open(pancreas.lake, "pancreas").weights(),
    )
    assert all(torch.allclose(here[name], job[name], atol=1e-3) for name in ("linear.weight", "centre"))


def test_a_dataset_larger_than_the_pool_and_sorted_by_type_is_learned(cli, baron, tmp_path):
    baron[np.argsort(baron.obs["cell_type"].to_numpy(), kind="stable")].copy().write_h5ad(tmp_path / "sorted.h5ad")
    cli.ingest(tmp_path / "sorted.h5ad", "--set", "part_cells=300")
    model, plan = train_here(cli.lake, "cells", preset="tiny", settings={"cells_in_memory": 400})
    held_out = anndata.read_h5ad(tmp_path / "sorted.h5ad")[plan.rows(TEST)]
    assert (CellModel(model).predict(held_out)["cell_type"] == held_out.obs["cell_type"].astype(str)).mean() > 0.93


@pytest.mark.filterwarnings("ignore")
def test_fine_tuning_on_a_new_type_alone_keeps_the_old_ones(cli, data, baron):
    cli.ingest(data / "cells/pancreas_baron_human.h5ad")
    old, plan = train_here(cli.lake, "cells", where=["cell_type!=delta"], settings={"steps": 400})
    cli("train", "cells", "--model", "tuned", "--from", old.folder, "--where", "cell_type=delta")
    cells, known = cli.table("cell_predictions"), plan.rows(TEST)
    before = (
        CellModel(old).predict(baron[known])["cell_type"] == baron.obs["cell_type"].iloc[known].astype(str)
    ).mean()
    assert (cells["cell_type"] == cells["true_type"])[known].mean() >= before - 0.02
    assert cli.metric("accuracy", "test") >= 0.9
    assert "keeps the shape" in cli.refuses("train", "cells", "--model", "m", "--from", "tuned", "--preset", "paper")


def test_blood_is_unknown_to_a_model_of_the_pancreas(cli, data, exported):
    cli.ingest(data / "cells/pbmc_10x_3k.h5ad")
    err = cli("annotate", "cells", "--model", exported).err
    assert "may not fit this tissue" in err and "leave out 1,187 of 2,638" in err
    cells = cli.table("cell_predictions")
    assert cells["cell_type"].notna().all() and cells.query("true_type == 'B cell'")["is_unknown"].mean() > 0.8
    cli("annotate", "cells", "--model", exported, "--unknown-below", "0.5")
    cells = cli.table("cell_predictions")
    assert cells["is_unknown"].equals(cells["confidence"] < 0.5)


def test_empty_barcodes_votes_and_a_label_map(cli, baron, exported, tmp_path):
    adata = baron[baron.obs["cell_type"].isin(["alpha", "beta"])][::10].copy()
    adata.X.data[: adata.X.indptr[1]] = 0
    adata.obs["cluster"] = (adata.obs["cell_type"] == "beta").astype(int)
    adata.obs.iloc[5, -1] = 1 - adata.obs.iloc[5, -1]
    adata.obs["cell_type"] = adata.obs["cell_type"].astype(str) + " cell"
    adata.write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "map.csv").write_text("theirs;ours\nalpha cell;alpha\nbeta cell;beta\n")
    cli.ingest(tmp_path / "a.h5ad", "--set", "part_cells=50")
    cli("annotate", "cells", "--model", exported, "--vote-by", "cluster", "--label-map", tmp_path / "map.csv")
    cells = cli.table("cell_predictions")
    assert len(cells) == len(adata) and cells["cell_type"][0] is None and cells["is_unknown"][0]
    assert cells["voted_type"].tolist() == adata.obs["cluster"].map({0: "alpha", 1: "beta"}).tolist()
    assert cells["voted_type"][5] != cells["cell_type"][5] and cli.metric("accuracy", "all") > 0.95
    assert (
        lakeloc.load_model(exported).predict(adata, vote_by="cluster")["voted_type"].tolist()
        == cells["voted_type"].tolist()
    )


def test_ontology_ids_come_from_the_reference(cli, baron, tmp_path):
    adata = baron[baron.obs["cell_type"].isin(["alpha", "beta"])][::10].copy()
    ids = {"alpha": "CL:0000171", "beta": "CL:0000169"}
    adata.obs["cell_type_ontology_term_id"] = adata.obs["cell_type"].map(ids)
    adata.write_h5ad(tmp_path / "a.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    frame = CellModel(train_here(cli.lake, "cells", preset="tiny")[0]).predict(adata)
    assert frame["cell_type_id"].equals(frame["cell_type"].map(ids))


def write_like_the_hcl_download(adata, folder):
    """An h5ad of 2019, dense and without labels, and its sheet."""
    folder.mkdir(parents=True)
    with h5py.File(folder / "HCL_Fig1_adata.h5ad", "w") as file:
        file["X"] = adata.X.toarray().astype(np.float32)
        file["obs"] = np.rec.fromarrays([(adata.obs_names + "-0").to_numpy("S")], names="index")
        file["var"] = np.rec.fromarrays([adata.var_names.to_numpy("S")], names="index")
    stomach = adata.obs["tissue"] == "stomach"
    sheet = {"cellnames": adata.obs_names.str.lower(), "sample": np.where(stomach, "AdultStomach", "AdultIntestine")}
    pd.DataFrame(sheet | {"celltype": adata.obs["cell_type"].astype(str).to_numpy() + " "}).to_excel(
        folder / "HCL_Fig1_cell_Info.xlsx", index=False
    )


def test_train_hcl_from_the_download_whole_and_by_tissue(cli, data, tmp_path):
    message = cli.refuses("submit", "train-hcl")
    assert "HCL_Fig1_adata.h5ad" in message and "figshare.com" in message and f"{cli.root}/raw/hcl" in message
    write_like_the_hcl_download(anndata.read_h5ad(data / "cells/mca_stomach_intestine.h5ad"), tmp_path / "lake/raw/hcl")
    cli("submit", "train-hcl")
    assert cli.metric("accuracy", "test", model="hcl") >= 0.85
    cli("submit", "train-hcl", "--set=per=tissue", "--set=preset=tiny", "--set=settings.steps=3")
    found = cli.sql(
        "SELECT DISTINCT model, obs['tissue'] AS tissue FROM cell_predictions WHERE model != 'hcl' ORDER BY 1"
    )
    assert found == [{"model": "hcl-intestine", "tissue": "Intestine"}, {"model": "hcl-stomach", "tissue": "Stomach"}]


def test_a_sweep_writes_means_and_spreads_and_no_model(cli, data):
    cli.ingest(data / "cells/pancreas_segerstolpe_2000genes.h5ad", name="hcl")
    cli.ingest(data / "cells/pancreas_xin_980genes.h5ad", name="xin")
    changes = ["train.preset=tiny", "seeds=[0, 1]", "vary={settings.shuffle_genes: [true]}", "test_on=[xin]"]
    cli("submit", "sweep-gene-order", *(f"--set={change}" for change in changes))
    rows = cli.sql("SELECT settings, mean, sd, n FROM sweeps WHERE metric = 'accuracy' ORDER BY settings['tested_on']")
    assert [row["settings"]["tested_on"] for row in rows] == ["held-out rows", "xin"]
    assert all(row["n"] == 2 and row["sd"] < 0.2 and row["settings"]["shuffle_genes"] == "true" for row in rows)
    assert rows[0]["mean"] > 0.9 and cli.lake.files("models") == []

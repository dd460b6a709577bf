"""scTransSort: what its training publishes, and what its labels depend on."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import lakeloc
from lakeloc.cells.training.pool import Pool


def test_training_publishes_splits_curves_confusion_and_markers(pancreas):
    cells = pancreas.table("cell_predictions", dataset="reference", model="pancreas")
    assert cells["row"].tolist() == list(range(1200))
    assert cells["split"].value_counts(normalize=True)["test"] == pytest.approx(0.2, abs=0.01)
    assert (
        pancreas.table("confusion", dataset="reference").query("split == 'test'")["n"].sum()
        == (cells["split"] == "test").sum()
    )
    loss = pancreas.table("curves", dataset="reference").query("split == 'validation' and metric == 'loss'")["value"]
    assert loss.iloc[-1] < loss.iloc[0]
    top = pancreas.table("markers", dataset="reference").query("rank <= 10").groupby("label")["gene"].agg(set)
    assert "INS" in top["beta"] and "GCG" in top["alpha"] and "SST" in top["delta"]


def test_a_label_depends_on_nothing_but_its_cell(cli, islets, exported, tmp_path):
    islets[:600].copy().write_h5ad(tmp_path / "all.h5ad")
    islets[599::-7].copy().write_h5ad(tmp_path / "few.h5ad")
    cli.ingest(tmp_path / "all.h5ad", name="whole")
    cli.ingest(tmp_path / "few.h5ad", "--set", "part_cells=13", name="few")
    cli("annotate", "whole", "--model", exported, "--workers", "1")
    cli("annotate", "few", "--model", exported, "--workers", "2", "--set", "batch_size=3")
    whole, few = (cli.table("cell_predictions", dataset=name).set_index("cell_id") for name in ("whole", "few"))
    assert few["cell_type"].equals(whole["cell_type"][few.index])
    assert np.allclose(few["confidence"], whole["confidence"][few.index], atol=1e-4)


def test_a_dataset_larger_than_the_pool_and_sorted_by_type_passes_through_it(cli, islets, tmp_path):
    islets[np.argsort(islets.obs["cell_type"].to_numpy(), kind="stable")].copy().write_h5ad(tmp_path / "sorted.h5ad")
    cli.ingest(tmp_path / "sorted.h5ad", "--set", "part_cells=300")
    pools, draw = [], Pool.draw
    with patch.object(Pool, "draw", lambda pool, *rest: pools.append(pool) or draw(pool, *rest)):
        cli("train", "cells", "--model", "m", "--preset", "tiny", "--set", "settings.cells_in_memory=200")
    assert all(len(pool.labels) <= 200 and len(set(pool.labels)) == 5 for pool in pools)
    seen = {cell.tobytes() for pool in pools for cell in pool.values.toarray()}
    assert len(seen) > 0.85 * cli.table("runs").query("kind == 'train'")["n_rows"].item() > 3 * 200
    assert cli.metric("accuracy", "test") > 0.95


def test_empty_barcodes_votes_and_a_label_map(cli, islets, exported, tmp_path):
    adata = islets[islets.obs["cell_type"].isin(["alpha", "beta"])][::10].copy()
    adata.X.data[: adata.X.indptr[1]] = 0
    adata.obs["cluster"] = (adata.obs["cell_type"] == "beta").astype(int)
    adata.obs.iloc[5, -1] = 1 - adata.obs.iloc[5, -1]
    adata.obs["cell_type"] = adata.obs["cell_type"].astype(str) + " cell"
    adata.write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "map.csv").write_text("theirs;ours\nalpha cell;alpha\nbeta cell;beta\n")
    cli.ingest(tmp_path / "a.h5ad", "--set", "part_cells=50")
    cli("annotate", "cells", "--model", exported, "--vote-by", "cluster", "--label-map", tmp_path / "map.csv")
    cells = cli.table("cell_predictions")
    assert len(cells) == len(adata) and pd.isna(cells["cell_type"][0]) and cells["is_unknown"][0]
    assert cells["voted_type"].tolist() == [None, *adata.obs["cluster"].map({0: "alpha", 1: "beta"})[1:]]
    assert cells["voted_type"][5] != cells["cell_type"][5] and cli.metric("accuracy", "all") > 0.95
    assert (
        lakeloc.load_model(exported).predict(adata, vote_by="cluster")["voted_type"].tolist()
        == cells["voted_type"].tolist()
    )


def test_ontology_ids_come_from_the_reference(cli, islets):
    adata = islets[islets.obs["cell_type"].isin(["alpha", "beta"])][::10].copy()
    ids = {"alpha": "CL:0000171", "beta": "CL:0000169"}
    adata.obs["cell_type_ontology_term_id"] = adata.obs["cell_type"].map(ids)
    frame = lakeloc.train(adata, model="m", lake=cli.root, preset="tiny").predict(adata)
    assert frame["cell_type_id"].equals(frame["cell_type"].map(ids))


def test_a_sweep_writes_means_and_spreads_and_no_model(cli, islets, tmp_path):
    islets[:600].copy().write_h5ad(tmp_path / "a.h5ad")
    islets[600:].copy().write_h5ad(other := tmp_path / "other.h5ad")
    cli.ingest(tmp_path / "a.h5ad", name="hcl")
    changes = ["train.preset=tiny", "seeds=[0, 1]", "vary={settings.shuffle_genes: [true]}", f"test_on=[{other}]"]
    cli("submit", "sweep-gene-order", "--engine=local", *(f"--set={change}" for change in changes))
    rows = cli.sql("SELECT settings, mean, sd, n FROM sweeps WHERE metric = 'accuracy' ORDER BY settings['tested_on']")
    assert [row["settings"]["tested_on"] for row in rows] == ["held-out rows", "other"]
    assert all(row["n"] == 2 and row["sd"] < 0.2 and row["settings"]["shuffle_genes"] == "true" for row in rows)
    assert rows[0]["mean"] > 0.9 and cli.lake.files("models") == []

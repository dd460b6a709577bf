"""Labels that meet in the Cell Ontology: in training, in the calls, and in the scores."""

import csv

import anndata
import numpy as np
import pandas as pd
import pytest

import lakeloc
from lakeloc.cells.analysis.levels import Level
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.tree import TypeTree
from tests.simulated import simulated_islets

QUICK = "--preset=tiny", "--set=settings.depth=0", "--set=settings.steps=300"
T, CD4, CD8, NK = "CL:0000084", "CL:0000624", "CL:0000625", "CL:0000623"
SPELLED_OUT = {
    "alpha": "pancreatic A cell",
    "beta": "Beta cells",
    "delta": "CL:0000173",
    "gamma": "PP",
    "ductal": "duct",
}


def relabelled(adata, names):
    adata = adata.copy()
    adata.obs["cell_type"] = adata.obs["cell_type"].astype(str).replace(names)
    return adata


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("CL:0000084", T), ("cl_0000084", T), ("T cells", T), ("T lymphocyte", T), ("CD4+ T cells", CD4), ("NK", NK),
        ("cluster 7", None), ("cell", None), ("ductal", None), ("T/NK", None),
    ],
)  # fmt: skip
def test_a_label_gets_a_term_only_if_that_is_safe(label, expected):
    assert ontology.match(label)[0] == expected


def test_a_torn_cell_is_resolved_to_what_its_candidates_share():
    tree = TypeTree(["CD4", "CD8", "NK", "mine"], {"CD4": CD4, "CD8": CD8, "NK": NK}, nested=False)
    cells = [[0.95, 0.05, 0, 0], [0.5, 0.5, 0, 0], [0, 0.55, 0.44, 0], [0, 0, 0, 1], [0.5, 0, 0, 0.5], [0.3, 0, 0, 0]]
    calls = tree.calls(np.array(cells), 0.5)
    assert [tree.nodes[n].name if n >= 0 else None for n in calls.node] == [
        "CD4-positive, alpha-beta T cell", "mature alpha-beta T cell", "lymphocyte", "mine", None, None,
    ]  # fmt: skip
    assert calls.node_confidence[:3] == pytest.approx([0.95, 1, 0.99])


def test_a_coarse_type_is_called_only_where_no_finer_one_is_more_likely_than_not():
    tree = TypeTree(["T", "CD4", "CD8", "NK"], {"T": T, "CD4": CD4, "CD8": CD8, "NK": NK}, nested=True)
    calls = tree.calls(np.array([[0.1, 0.6, 0.1, 0.2], [0.2, 0.2, 0.2, 0.4]], np.float32))
    assert (calls.best.tolist(), calls.second.tolist()) == ([1, 0], [3, 3])


def test_studies_with_other_genes_depths_and_spellings_train_one_model(cli, islets, tmp_path):
    coarse = dict.fromkeys(("alpha", "beta", "delta", "gamma"), "pancreatic endocrine cell")
    islets[:400].copy().write_h5ad(tmp_path / "fine.h5ad")
    logged = relabelled(islets[400:800, :1500], SPELLED_OUT)
    logged.X = logged.X.log1p()
    logged.write_h5ad(tmp_path / "panel.h5ad")
    relabelled(islets[800:], coarse).write_h5ad(tmp_path / "coarse.h5ad")
    cli("ingest", "cells", tmp_path / "fine.h5ad", "--name=stored")
    references = "stored", tmp_path / "panel.h5ad", tmp_path / "coarse.h5ad"
    cli("train", *references, "--model=m", "--split-by=study", "--set=test_where=study=panel", *QUICK)

    cells, model = cli.table("cell_predictions"), lakeloc.load_model("m", lake=cli.root)
    study = cells["obs"].str.get("study")
    assert set(study[cells["split"] == "test"]) == {"panel"} and cli.metric("macro_f1", "test") > 0.95
    assert len(model.labels) == 6 and len(set(model.card["label_ids"].values())) == 6
    truth = islets.obs["cell_type"][800:].map(lambda name: ontology.match(name, "pancreas")[0]).to_numpy()
    assert (cells["cell_type_id"][study == "coarse"].to_numpy() == truth).mean() > 0.95
    assert not cli.lake.files("datasets/m-references/data")
    assert "rm m-references@v1" in cli.refuses("rm", "stored", "--yes")
    assert (
        "trained already"
        in cli("train", *references, "--model=m", "--split-by=study", "--set=test_where=study=panel", *QUICK).err
    )


def test_a_type_that_only_a_panel_has_is_found_among_all_genes(cli, islets):
    is_rare = (islets.obs["cell_type"] == "gamma").to_numpy()
    whole, panel = islets[:600][~is_rare[:600]].copy(), islets[600:, 5:500].copy()
    model = lakeloc.train([whole, panel], model="m", lake=cli.root, settings={"steps": 400}, test_fraction=0)
    query = simulated_islets(400, seed=5)[:, 5:]
    calls = model.predict(query[query.obs["cell_type"] == "gamma"].copy(), progress=False)
    assert (calls["best_guess"] == "gamma").mean() > 0.8


def test_the_table_of_terms_can_be_edited_and_decides_the_types(cli, islets, tmp_path):
    relabelled(islets[:600], {"gamma": "-odd one", "ductal": "doublets"}).write_h5ad(tmp_path / "a.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    cli("terms", "cells", "--to", table := tmp_path / "terms.csv")
    rows = {row["label"]: row for row in csv.DictReader(table.open(encoding="utf-8-sig"))}
    assert (rows["beta"]["term_id"], rows["doublets"]["term_id"]) == ("CL:0000169", "")
    assert "may hold your edits" in cli.refuses("terms", "cells", "--to", table)
    rows["doublets"]["term"], rows["'-odd one"]["term"] = "none", "pancreatic PP cell"
    rows["delta"] |= {"term_id": "", "term": ""}
    pd.DataFrame(rows.values()).to_csv(table, index=False, sep=";")
    cli("train", "cells", "--model=m", "--terms", table, *QUICK)
    card = lakeloc.load_model("m", lake=cli.root).card
    assert card["labels"] == ["delta", "pancreatic A cell", "pancreatic PP cell", "type B pancreatic cell"]
    assert "delta" not in card["label_ids"] and cli.metric("accuracy", "test") > 0.95
    table.write_text(table.read_text().replace("pancreatic PP cell", "PP sell"))
    assert "'PP sell' is no term" in cli.refuses("train", "cells", "--model=m", "--terms", table, *QUICK)


def test_mean_profiles_train_a_model_of_single_cells(cli, islets, tmp_path):
    means = islets.to_df().groupby(islets.obs["cell_type"], observed=True).mean() * 0.37
    anndata.AnnData(
        means.to_numpy(), pd.DataFrame({"cell_type": list(means.index)}, list("abcde")), islets.var
    ).write_h5ad(tmp_path / "means.h5ad")
    cli("train", tmp_path / "means.h5ad", "--profiles", "--values=linear", "--model=m", *QUICK)
    query = simulated_islets(300, seed=3)
    calls = lakeloc.load_model("m", lake=cli.root).predict(query, progress=False)
    assert (calls["cell_type"] == query.obs["cell_type"]).mean() > 0.95 > 0.5 > calls["is_unknown"].mean()


def test_scores_and_levels_compare_terms_and_sql_can_ask_for_a_lineage(cli, exported, tmp_path):
    names = SPELLED_OUT | {"gamma": "pancreatic endocrine cell"}
    relabelled(query := simulated_islets(300, seed=2), names).write_h5ad(tmp_path / "a.h5ad")
    said = cli("annotate", tmp_path / "a.h5ad", "--model", exported)
    assert "on 300 labelled cells" in said.out and cli.metric("macro_f1", "all") > 0.95
    is_endocrine = "list_contains(lineage, 'endocrine cell') AND final_type != 'unknown'"
    [found] = cli.sql(f"SELECT count(*) AS n FROM cell_predictions WHERE {is_endocrine}")
    assert found["n"] == pytest.approx((query.obs["cell_type"] != "ductal").sum(), rel=0.1)
    counted = cli("composition", "a", "--model", exported, "--level", "beta,endocrine cell", "--format=csv").out
    counts = {row["cell_type"]: int(row["n"]) for row in csv.DictReader(counted.splitlines())}
    assert list(counts) == ["type B pancreatic cell", "endocrine cell", "other", "unknown"]
    assert counts["type B pancreatic cell"] + counts["endocrine cell"] == found["n"] and sum(counts.values()) == 300
    assert "'bta' is no term" in cli.refuses("composition", "a", "--model", exported, "--level", "bta")


@pytest.mark.parametrize(
    ("resolved", "expected"),
    [("Kupffer cell", "myeloid leukocyte"), ("mononuclear phagocyte", "too coarse"), ("hepatocyte", "other")],
)
def test_a_cell_that_may_lie_under_a_level_is_too_coarse_for_it(resolved, expected):
    assert Level(["myeloid leukocyte"]).place(resolved, ontology.match(resolved)[0]) == expected


def test_votes_in_groups_that_lakeloc_finds_correct_the_calls_of_shallow_cells(cli, exported, tmp_path):
    query = simulated_islets(1500, seed=4)
    query.X.data = np.random.default_rng(0).binomial(query.X.data.astype(int), 0.04).astype(np.float32)
    query.write_h5ad(tmp_path / "a.h5ad")
    unflagged = "--model", exported, "--unknown-below=0"  # or half of these cells would vote for unknown
    cli("annotate", tmp_path / "a.h5ad", *unflagged, "--set=part_cells=400")
    alone = cli.table("cell_predictions")
    cli("annotate", "a", *unflagged, "--vote-by=auto")
    cells = cli.table("cell_predictions")
    in_python = lakeloc.load_model(exported).predict(query, vote_by="auto", unknown_below=0)
    assert cells["cell_type"].equals(alone["cell_type"]) and cells["voted_type"].nunique() == 5
    assert (cells["voted_type"] == cells["true_type"]).mean() > 0.9
    assert (cells["voted_type"] != cells["cell_type"]).any()
    assert (in_python["voted_type"].to_numpy() == cells["voted_type"]).mean() > 0.98

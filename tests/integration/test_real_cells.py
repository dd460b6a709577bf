"""What scTransSort learns from real cells."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import lakeloc
from benchmarks.training import trained
from lakeloc.api import CellModel
from lakeloc.evaluation.splits import TEST
from lakeloc.lake.models.stored import StoredModel

CD8 = "CD8-positive, alpha-beta T cell"


@pytest.fixture(scope="module")
def of_baron(data, tmp_path_factory):
    """A model of Baron's pancreas, as a folder."""
    folder = tmp_path_factory.mktemp("baron")
    lakeloc.train(data / "cells/pancreas_baron_human.h5ad", model="baron", lake=folder).export(folder / "model")
    return folder / "model"


def test_baron_labels_segerstolpe_by_the_known_markers(cli, data, of_baron):
    cli("annotate", data / "cells/pancreas_segerstolpe_2000genes.h5ad", "--model", of_baron)
    cells = cli.table("cell_predictions")
    assert cli.metric("accuracy", "all") == (cells["best_guess"] == cells["true_type"]).mean() >= 0.97
    expected = f1_score(cells["true_type"], cells["best_guess"], labels=cells["true_type"].unique(), average="macro")
    assert cli.metric("macro_f1", "all") == pytest.approx(expected)
    top = pd.read_parquet(of_baron / "markers.parquet").query("rank <= 10").groupby("label")["gene"].agg(set)
    assert "INS" in top["beta"] and "GCG" in top["alpha"] and "SST" in top["delta"]


@pytest.mark.filterwarnings("ignore")
def test_fine_tuning_on_a_new_type_alone_keeps_the_old_ones(cli, data, baron):
    cli.ingest(data / "cells/pancreas_baron_human.h5ad")
    old, splits = trained(cli.lake, "cells", where=["cell_type!=delta"], settings={"steps": 400})
    cli("train", "cells", "--model", "tuned", "--from", old.folder, "--where", "cell_type=delta")
    cells, known = cli.table("cell_predictions", model="tuned"), splits == TEST
    before = (
        CellModel(old).predict(baron[known])["cell_type"] == baron.obs["cell_type"].iloc[known].astype(str)
    ).mean()
    assert (cells["best_guess"] == cells["true_type"])[known].mean() >= before - 0.02
    assert cli.metric("accuracy", "test", model="tuned") >= 0.9
    assert "keeps the shape" in cli.refuses("train", "cells", "--model", "m", "--from", "tuned", "--preset", "paper")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("gets_other_cells", [True, False])
def test_fine_tuning_on_a_studys_cd8_cells_keeps_its_other_types(cli, data, gets_other_cells):
    zheng = anndata.read_h5ad(data / "cells/pbmc_zheng_sorted.h5ad")
    truth = zheng.obs["cell_type_original"].str[:3]
    zheng.obs = pd.DataFrame({"cell_type": np.where(truth == "CD8", CD8, None)}, zheng.obs_names)
    given = zheng[::2] if gets_other_cells else zheng[::2][truth[::2] == "CD8"]
    tuned = lakeloc.train(given.copy(), model="tuned", from_model="human-blood", lake=cli.root)

    def recall(model, label, name):
        return (model.predict(zheng[1::2][truth[1::2] == label])["best_guess"] == name).mean()

    old = lakeloc.load_model("human-blood")
    assert recall(tuned, "CD8", CD8) > recall(old, "CD8", CD8)
    for label, name in (("CD4", "CD4-positive, alpha-beta T cell"), ("CD5", "natural killer cell")):
        assert recall(tuned, label, name) >= recall(old, label, name) - 0.05
    assert bool(tuned.card.get("other_cells")) == gets_other_cells


def test_blood_is_unknown_to_a_model_of_the_pancreas(cli, data, of_baron):
    cli.ingest(data / "cells/pbmc_10x_3k.h5ad")
    err = cli("annotate", "cells", "--model", of_baron).err
    assert "may not fit this tissue" in err and "leave out 1,187 of 2,638" in err
    cells = cli.table("cell_predictions")
    assert cells["best_guess"].notna().all() and cells.query("true_type == 'B cell'")["is_unknown"].mean() > 0.8
    cli("annotate", "cells", "--model", of_baron, "--unknown-below", "0.5")
    cells = cli.table("cell_predictions")
    assert cells["is_unknown"].equals(cells["confidence"] < 0.5)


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
    message = cli("submit", "train-hcl", status=1).err
    assert "HCL_Fig1_adata.h5ad" in message and "figshare.com" in message and f"{cli.root}/raw/hcl" in message
    write_like_the_hcl_download(anndata.read_h5ad(data / "cells/mca_stomach_intestine.h5ad"), tmp_path / "lake/raw/hcl")
    cli("submit", "train-hcl", "--engine=local")
    assert cli.metric("accuracy", "test", model="hcl") >= 0.85
    assert cli.metric("linear_accuracy", "test", model="hcl") >= 0.85
    cells = cli.table("cell_predictions").query("quality == 'ok'")
    assert set(cells["sample"]) == {"AdultStomach", "AdultIntestine"}
    assert cells[["best_guess", "final_type", "broad_type"]].notna().all(axis=None)
    assert any(name.startswith("encoder.") for name in StoredModel.open(cli.lake, "hcl").weights())
    cli("submit", "train-hcl", "--engine=local", "--set=per=tissue", "--set=preset=tiny", "--set=settings.steps=3")
    found = cli.sql(
        "SELECT DISTINCT model, obs['tissue'] AS tissue FROM cell_predictions WHERE model != 'hcl' ORDER BY 1"
    )
    assert found == [{"model": "hcl-intestine", "tissue": "Intestine"}, {"model": "hcl-stomach", "tissue": "Stomach"}]

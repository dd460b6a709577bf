"""A model is known by its weights, and a run by all that decides its result."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from safetensors.torch import save_file

from lakeloc.images.model.network import make_backbone
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.registry import REGISTERED
from lakeloc.pipelines.training_setup import TrainingSetup
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Train
from tests.support import BARELY_TRAINED_ON_IMAGES, Cli

BARELY = "--model=pancreas", "--preset=tiny", "--set=settings.steps=2"


@pytest.fixture(scope="module")
def namesake(pancreas, tmp_path_factory):
    """A colleague's poor model, which is also called pancreas."""
    cli = Cli(tmp_path_factory.mktemp("colleague") / "lake")
    cli("train", Path(pancreas.root).with_name("atlas.h5ad"), *BARELY)
    cli("export", "--model=pancreas", "--to", folder := Path(cli.root).with_name("pancreas"))
    return str(folder)


def confidences(cli, model):
    return Predictions.open(cli.lake, "atlas", str(model)).read()["confidence"]


def test_an_exported_namesake_neither_gets_nor_replaces_the_lakes_results(pancreas, namesake, exported, tmp_path):
    cli = Cli(shutil.copytree(pancreas.root, tmp_path / "lake"))
    own = confidences(cli, "pancreas")
    assert "is not annotated" in cli.refuses("composition", "atlas", "--model", namesake)
    assert "under pancreas-" in cli("annotate", "atlas", "--model", namesake).err
    assert confidences(cli, "pancreas") == own != confidences(cli, namesake)
    assert "pancreas@v1 already" in cli("annotate", "atlas", "--model", exported).err
    assert cli.table("cell_predictions", dataset="atlas").groupby("model").size().tolist() == [700, 700]


def test_exported_namesakes_stay_apart_and_give_way_to_the_lakes_own(cli, pancreas, namesake, exported):
    atlas = Path(pancreas.root).with_name("atlas.h5ad")
    for model in (exported, namesake):
        cli("annotate", atlas, "--model", model)
    first, second = confidences(cli, exported), confidences(cli, namesake)
    assert first == confidences(cli, "pancreas") != second
    assert "are now under the name pancreas-" in cli("train", "atlas", *BARELY, "--seed=1").err
    assert (confidences(cli, exported), confidences(cli, namesake)) == (first, second)
    assert set(cli.table("cell_predictions", model="pancreas", history=True)["model_version"]) == {1}
    assert cli.table("cell_predictions")["model"].nunique() == 3


def test_a_result_outlives_the_folder_of_its_model(cli, pancreas, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "model")
    cli("annotate", Path(pancreas.root).with_name("atlas.h5ad"), "--model", folder)
    methods = cli("methods", "atlas", "--model=pancreas").out
    shutil.rmtree(folder)
    assert cli("methods", "atlas", "--model=pancreas").out == methods
    cli("report", "pancreas", "--dataset=atlas", "--to", tmp_path / "report.html")


def test_a_result_outlives_its_ready_made_model_whose_successor_takes_the_name(
    cli, pancreas, exported, namesake, tmp_path, monkeypatch
):
    shipped = Path(shutil.copytree(exported, tmp_path / "ready/pancreas"))
    monkeypatch.setitem(REGISTERED, "cells", replace(REGISTERED["cells"], ready_made=shipped.parent))
    cli("annotate", Path(pancreas.root).with_name("atlas.h5ad"), "--model=pancreas")
    card = Predictions.open(cli.lake, "atlas", "pancreas").model().card

    shutil.rmtree(shipped)
    shutil.copytree(namesake, shipped)
    assert Predictions.open(cli.lake, "atlas", "pancreas").model().card.run == card.run
    cli("report", "pancreas", "--dataset=atlas", "--to", tmp_path / "report.html")
    cli("annotate", "atlas", "--model=pancreas")
    assert set(cli.table("cell_predictions")["model"]) == {"pancreas"}
    assert Predictions.open(cli.lake, "atlas", "pancreas").model().card.run != card.run


def test_new_weights_under_the_same_path_make_a_new_run(synthetic, tmp_path):
    cli = Cli(shutil.copytree(synthetic.root, tmp_path / "lake"))
    settings, path = StoredModel.open(cli.lake, "demo-synthetic").card.settings, tmp_path / "backbone.safetensors"
    train = "train", "demo-synthetic", "--model=m", f"--set=settings.weights={path}", *BARELY_TRAINED_ON_IMAGES
    small = "--where=protein=synthetic-02,synthetic-04,synthetic-10,synthetic-12", "--test-fraction=0"
    for version in (1, 2):
        save_file(make_backbone(settings, pretrained=False).state_dict(), path)
        with patch("lakeloc.pipelines.train.annotate"), patch("lakeloc.cli.launching.outcome_lines", return_value=[]):
            cli(*train, *small)
        assert StoredModel.open(cli.lake, "m").number == version


def test_a_run_counts_the_workers_that_it_asks_for_and_not_the_gpus_that_are_present(pancreas):
    def identity(n_gpus, **keys):
        with (
            patch("lakeloc.engine.local._has_gpu_driver", return_value=True),
            patch("lakeloc.engine.local.usable_gpu_count", return_value=n_gpus),
            patch("lakeloc.engine.choosing.usable_gpu_count", return_value=n_gpus),
        ):
            spec = Train(dataset="reference", model="m", **keys)
            return TrainingSetup.of(spec, Dataset.open(pancreas.lake, "reference")).identity()

    assert identity(0) == identity(1) == identity(4) != identity(4, workers=4) == identity(0, workers=4)

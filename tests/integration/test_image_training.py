"""DeePSLoc: blank images, groups, real cores and backbones."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import lakeloc
from benchmarks.training import trained
from lakeloc.images.ingest.synthetic import draw_core


def test_blank_images_stay_out_and_groups_stay_apart(cli, synthetic, tmp_path):
    rng = np.random.default_rng(0)
    pictures = {"normal": ["Nucleus"], "cancer": ["Vesicles"], "unstained": []}
    for name, locations in pictures.items():
        draw_core(locations, 384, 1.5, rng).save(tmp_path / f"{name}.png")
    Image.new("RGB", (384, 384), "white").save(tmp_path / "glass.png")
    rows = "normal.png,X,normal\ncancer.png,X,cancer\nunstained.png,X,normal\nglass.png,X,normal\n"
    (tmp_path / "m.csv").write_text(f"path,protein,condition\n{rows}")
    synthetic("export", "--model", "demo-synthetic", "--to", tmp_path / "model")
    cli("ingest", "images", tmp_path / "m.csv", "--name", "mine")
    cli("annotate", "mine", "--model", tmp_path / "model", "--group-by", "protein,condition")
    images = cli.table("image_predictions")
    assert images["is_unknown"].tolist() == [False, False, True, True] and not any(map(len, images["locations"][2:]))
    assert cli.sql(
        "SELECT meta['condition'] AS condition, n_images, locations FROM protein_predictions ORDER BY 1"
    ) == [
        {"condition": "cancer", "n_images": 1, "locations": ["Vesicles"]},
        {"condition": "normal", "n_images": 1, "locations": ["Nucleus"]},
    ]
    frame = lakeloc.load_model(tmp_path / "model").predict([tmp_path / name for name in images["image_id"]])
    assert list(map(list, frame["locations"])) == list(map(list, images["locations"]))
    assert frame["scores"][0] == pytest.approx(images["scores"][0], abs=1e-4)


def test_real_multi_label_cores_train_and_annotate(cli, data):
    cli("ingest", "images", data / "images/multi_label.csv", "--name", "multi")
    assert "--split-by" in cli.refuses("train", "multi", "--model", "m")
    cli("train", "multi", "--model", "m", "--preset", "tiny", "--split-by", "image_id", "--set=settings.p_steps=60")
    images = cli.table("image_predictions")
    assert (
        len(images) == 12
        and {len(truth) for truth in images["true_locations"]} == {2}
        and all(map(len, images["locations"]))
    )
    assert cli.metric("label_f1", "train") > 0.7


def test_a_backbone_starts_from_a_local_file(cli, few_cores, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    settings = {"weights": str(tmp_path / "weights.safetensors"), "frozen_share": 0.5, "d_steps": 1, "p_steps": 1}
    model, _ = trained(cli.lake, few_cores, preset="tiny", settings=settings)
    assert torch.equal(model.weights()["p.backbone.conv1.0.weight"], weights["conv1.0.weight"])
    assert "cannot be used" in cli.refuses("train", few_cores, "--model", "m", "--set", "settings.backbone=nonesuch")

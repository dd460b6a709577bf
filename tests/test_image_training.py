"""DeePSLoc: its loss, its patches, and its results."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import lakeloc
from benchmarks.local import train_here
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.model.network import Branch, branch_scores
from lakeloc.images.model.objective import MARGINS, BranchObjective, PairMaker, contrastive_losses, pair_masks
from lakeloc.images.model.settings import PRESETS, ImageSettings
from lakeloc.images.reading.fetching import stored_form
from lakeloc.images.reading.synthetic import draw_core
from lakeloc.images.training.batches import draw_pairs
from lakeloc.lake.models import StoredModel
from tests.two_workers import train_on_two_workers

TINY = ImageSettings(**PRESETS["tiny"])


def objective_and_batch(targets):
    torch.manual_seed(0)
    branch = Branch(2, TINY)
    batch = {
        "pixels": torch.randint(255, (len(targets), 64, 64, 3), dtype=torch.uint8),
        "targets": torch.tensor(targets).float(),
    }
    return BranchObjective(branch, PairMaker(branch.n_features), True), batch


def test_the_loss_equals_a_case_computed_by_hand():
    # Points at 0, 1 and 3 on a line; the first two are alike. The third has no positive, and adds nothing.
    # Anchor 0: d(a, p) - d(a, n) = 1 - 3 = -2. Anchor 1: 1 - 2 = -1. With half the distances: -1 and -0.5.
    positives, negatives = pair_masks(torch.tensor([[1, 0], [1, 0], [1, 1]]))
    weights = [
        (mask / mask.sum(1, keepdim=True).clamp_min(1)).expand(len(MARGINS), 3, 3) for mask in (positives, negatives)
    ]
    triplet, attention = contrastive_losses(
        torch.tensor([[0.0], [0.5], [1.5]]), *weights, positives.any(1) & negatives.any(1)
    )
    assert triplet == pytest.approx((0 + 0.5) / 2)
    assert attention == pytest.approx(((0 + 0.4 + 0.8 + 1.2 + 1.6 + 2) + (0.5 + 0.1 + 0.3 + 0.7 + 1.1 + 1.5)) / 12)


def test_each_loss_moves_only_its_own_weights():
    for which, moved_part in enumerate(("branch", "pairs")):
        objective, batch = objective_and_batch([[1, 0]] * 3 + [[0, 1]] * 3)
        objective.losses(batch)[which].backward()
        moved = {name for name, weight in objective.named_parameters() if weight.grad is not None and weight.grad.any()}
        assert {name.split(".")[0] for name in moved} == {moved_part}


def test_a_batch_without_negatives_gives_classification_alone():
    objective, batch = objective_and_batch([[1, 1]] * 4)
    main, attention = objective.losses(batch)
    (main + attention).backward()
    plain = torch.nn.functional.binary_cross_entropy_with_logits(
        objective.branch(batch["pixels"]).logits, batch["targets"]
    )
    assert attention == 0 and torch.isclose(main, 0.75 * plain)
    assert all(weight.grad.isfinite().all() for weight in objective.parameters())


def test_every_anchor_is_drawn_with_a_positive_and_a_negative():
    sets = np.repeat([0, 1, 2], [50, 2, 1])
    for seed in range(20):
        counts = np.bincount(
            sets[draw_pairs([np.flatnonzero(sets == n) for n in range(3)], 4, np.random.default_rng(seed))]
        )
        assert sorted(counts[counts > 0]) == [2, 2]


def test_fusion_averages_logits_for_each_patch_and_then_probabilities():
    scores = branch_scores(torch.tensor([[2.0]]), torch.tensor([[[0.0], [-6.0]]]), True)
    assert scores["d+p"].item() == pytest.approx(torch.tensor([1.0, -2.0]).sigmoid().mean())


def test_the_paper_preset_has_the_papers_shape_and_fusing_changes_nothing():
    branch = Branch(6, replace(ImageSettings(**PRESETS["paper"]), bf16=False)).eval()
    pixels = torch.randint(255, (1, 512, 512, 3), dtype=torch.uint8)
    with torch.no_grad():
        seen = branch(pixels)
        branch.fuse()
        assert seen.features.shape == (1, 512, 16, 16) and seen.embedding.shape == (1, 256)
        assert torch.allclose(branch(pixels).logits, seen.logits, atol=1e-4)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in branch.modules())


@pytest.mark.parametrize("tissue_mask", [True, False])
def test_a_planted_stain_draws_the_patches(synthetic, tissue_mask):
    model = StoredModel.open(synthetic.lake, "demo-synthetic")
    settings = model.card["settings"] | {"tissue_mask": tissue_mask, "suppress_overlap": False, "patches": 2}
    predictor = ImagePredictor(StoredModel(model.folder, model.card | {"settings": settings}), None, None, "cpu")
    for box in ((70, 70, 190, 190), (200, 190, 320, 310)):
        image, stained = (
            draw_core(locations, 384, 2, np.random.default_rng(1)) for locations in ([], ["Nucleus", "Vesicles"])
        )
        image.paste(stained.crop(box), box)
        for patch in predictor.look([stored_form(image).open()])[0].patches:
            assert (
                box[0] - 10 < patch.x + patch.size / 2 < box[2] + 10
                and box[1] - 10 < patch.y + patch.size / 2 < box[3] + 10
            )


def test_the_demo_locates_proteins_that_it_never_saw(synthetic):
    assert "Synthetic" in synthetic.demo.err and "protein_predictions" in synthetic.demo.out
    images, proteins = synthetic.table("image_predictions"), synthetic.table("protein_predictions")
    held = proteins[proteins["split"] == "test"]
    assert proteins["protein"].is_unique and len(held) == 8
    right = np.mean(
        [set(found) == set(truth) for found, truth in zip(held["locations"], held["true_locations"], strict=True)]
    )
    scores = (
        synthetic.table("metrics")
        .query("split == 'test' and metric == 'subset_accuracy'")
        .set_index(["level", "branch"])
    )
    assert len(scores) == 6 and scores["value"]["protein", "d+p"] == right >= 0.85
    own = images[images["protein"] == held["protein"].iloc[0]]
    assert held["scores"].iloc[0]["Nucleus"] == pytest.approx(np.mean([each["Nucleus"] for each in own["scores"]]))
    assert set(synthetic.table("curves")["stage"]) == {"d", "p"} and {
        len(patches) for patches in images["patches"]
    } == {4}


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


def test_two_workers_train_it(synthetic, tmp_path):
    first, second = train_on_two_workers(synthetic.lake, "demo-synthetic", tmp_path, "pixels")
    assert first["weights"] == second["weights"] != first["initial_weights"]
    assert len(first["seen"]) > 400 and not set(first["seen"]) & set(second["seen"])


def test_real_multi_label_cores_train_and_annotate(cli, data):
    cli("ingest", "images", data / "images/multi_label.csv", "--name", "multi")
    assert "--split-by" in cli.refuses("train", "multi", "--model", "m")
    cli("train", "multi", "--model", "m", "--preset", "tiny", "--split-by", "image_id")
    images = cli.table("image_predictions")
    assert (
        len(images) == 12
        and {len(truth) for truth in images["true_locations"]} == {2}
        and all(map(len, images["locations"]))
    )
    assert cli.metric("label_f1", "train") > 0.7


def test_a_backbone_starts_from_a_local_file(synthetic, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    settings = {"weights": str(tmp_path / "weights.safetensors"), "frozen_share": 0.5, "d_steps": 1, "p_steps": 1}
    model, _ = train_here(synthetic.lake, "demo-synthetic", preset="tiny", settings=settings)
    assert torch.equal(model.weights()["p.backbone.conv1.0.weight"], weights["conv1.0.weight"])
    assert "cannot be used" in synthetic.refuses(
        "train", "demo-synthetic", "--model", "m", "--set", "settings.backbone=nonesuch"
    )

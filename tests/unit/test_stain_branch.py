"""Branch S: its measurements, its pooling, the weights of its tiles, and its sets of locations."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import torch
from torch._subclasses import FakeTensorMode

from lakeloc.images.annotating.locating import Finding
from lakeloc.images.annotating.preparing import read_tiles
from lakeloc.images.measuring.patterns import measure_patterns
from lakeloc.images.measuring.stain import STAINS, as_pixels
from lakeloc.images.model import stain_branch
from lakeloc.images.model.objective import StainObjective
from lakeloc.images.model.settings import N_MEASUREMENTS, TILE_MPP, TILE_SIDE, ImageSettings
from lakeloc.images.model.stain_branch import BACKBONE_FILE, WIDTH, StainBranch, tile_features, untrained_backbone
from lakeloc.images.training.stain_stage import Tiles, as_batch

SETS = torch.tensor([[1.0, 0], [0, 1], [1, 1]])
N_FEATURES = WIDTH + N_MEASUREMENTS


def cells(inner, outer, strength=1.0):
    """A grid of blue nuclei, with DAB between two distances from their centres."""
    distance = np.hypot(*(np.indices((TILE_SIDE, TILE_SIDE)) % 42 - 21))
    amounts = np.stack([0.6 * (distance < 6), strength * ((inner <= distance) & (distance < outer))], -1)
    return as_pixels(amounts @ STAINS[:2])


def test_the_backbone_never_changes():
    assert hashlib.sha256(BACKBONE_FILE.read_bytes()).hexdigest().startswith("f386e9dec5762761")


def test_measurements_tell_the_pattern_and_not_the_strength():
    patterns = [(0, 6), (6, 16), (14, 16)]
    strong, weak = (measure_patterns(np.array([cells(*each, s) for each in patterns]), TILE_MPP) for s in (1.4, 0.7))
    assert np.linalg.norm(strong[:, None] - weak, axis=-1).argmin(1).tolist() == [0, 1, 2]
    in_nucleus = strong[:, 0]
    assert in_nucleus[0] > 0.8 and in_nucleus[1] < in_nucleus[0]


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_tile_has_finite_features(level):
    tiles = read_tiles(np.full((1, TILE_SIDE, TILE_SIDE, 3), level, np.uint8))
    features = tile_features({name: torch.from_numpy(each) for name, each in tiles.items()}, bf16=False)
    assert features.shape == (1, N_FEATURES) and features.isfinite().all()


def test_labs_and_proteins_count_alike_however_many_tiles_they_have():
    rows = [("a", "A1")] * 6 + [("a", "A2"), ("b", "B1"), ("b", "B2"), ("b", "B2")]
    origins = pd.DataFrame(rows * 2, columns=["study", "protein"]).assign(is_virtual=np.arange(20) >= 10)
    targets = np.tile(np.eye(2)[[0] * 8 + [1] * 2], (2, 1))
    weights = as_batch(Tiles(np.zeros((20, 1)), targets, origins))["weights"]
    assert np.allclose(2 * weights[:10], [1 / 48] * 6 + [1 / 8, 1 / 4, 1 / 4, 1 / 4])
    assert np.allclose(2 * weights[10:], [1 / 16] * 8 + [1 / 4] * 2)


@pytest.mark.parametrize("target, chance", [([1, 0], 1 / 4), ([1, 0.5], 2 / 4), ([0.5, 0.5], 3 / 4), ([0, 0], 1 / 4)])
def test_any_set_that_a_tile_could_be_is_right(target, chance):
    batch = {"features": torch.zeros(1, N_FEATURES), "targets": torch.tensor([target]), "weights": torch.ones(1)}
    assert StainObjective(StainBranch(SETS, ImageSettings()))(batch).item() == pytest.approx(-2 * np.log(chance))


def test_s_scores_a_location_by_its_sets_and_has_its_share_of_the_answer():
    found = Finding([], None, torch.zeros(1, 2), None, torch.tensor([0.7, 0.2, 0.1]).log(), SETS)
    scores = found.scores(ImageSettings(multi_label=True, s_weight=0.5), 1)
    assert scores["s"] == pytest.approx([0.8, 0.3]) and scores["d+p"] == pytest.approx([0.65, 0.4])


def test_every_tensor_is_on_the_gpu(monkeypatch):
    backbone = untrained_backbone()
    with FakeTensorMode(), torch.no_grad():
        with torch.device("cuda"):
            weights = {name: torch.zeros(weight.shape) for name, weight in backbone.named_parameters()}
            backbone.load_state_dict(weights, assign=True)
            objective = StainObjective(StainBranch(torch.eye(2), ImageSettings()))
            side = 3, TILE_SIDE, TILE_SIDE
            tiles = {"pixels": torch.zeros(*side, 3, dtype=torch.uint8), "dab": torch.ones(side)}
            tiles["measurements"] = torch.zeros(3, N_MEASUREMENTS)
            batch = {"targets": torch.ones(3, 2), "weights": torch.ones(3)}
        monkeypatch.setattr(stain_branch, "frozen_backbone", lambda device: backbone)
        assert objective(batch | {"features": tile_features(tiles, bf16=False)}).is_cuda

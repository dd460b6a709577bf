"""DeePSLoc's network and its loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lakeloc.images.annotating.locating import Finding
from lakeloc.images.model.network import Branch, branch_scores
from lakeloc.images.model.objective import MARGINS, BranchObjective, PairMaker, contrastive_losses, pair_masks
from lakeloc.images.model.settings import PRESETS, ImageSettings
from lakeloc.images.training.batches import draw_pairs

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


def test_d_weight_sets_branch_ds_share_of_the_answer():
    found = Finding([], torch.tensor([4.0]), torch.tensor([[-4.0]]), None)
    for preset, logit in (("default", -3.2), ("paper", 0.0)):
        scores = found.scores(replace(ImageSettings(**PRESETS[preset]), multi_label=True), temperature=1)
        assert scores["d+p"].item() == pytest.approx(torch.tensor(logit).sigmoid())


def test_the_paper_preset_has_the_papers_shape_and_fusing_changes_nothing():
    branch = Branch(6, replace(ImageSettings(**PRESETS["paper"]), bf16=False)).eval()
    pixels = torch.randint(255, (1, 512, 512, 3), dtype=torch.uint8)
    with torch.no_grad():
        seen = branch(pixels)
        branch.fuse()
        assert seen.features.shape == (1, 512, 16, 16) and seen.embedding.shape == (1, 256)
        assert torch.allclose(branch(pixels).logits, seen.logits, atol=1e-4)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in branch.modules())

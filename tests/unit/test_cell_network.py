"""scTransSort's network, its augmentation and its optimiser."""

import copy

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import sparse, stats

from lakeloc.cells.model import noise
from lakeloc.cells.model.in_numpy import NumpyNetwork
from lakeloc.cells.model.network import ScTransSort
from lakeloc.cells.model.objective import CellObjective
from lakeloc.cells.model.optimiser import make_optimiser
from lakeloc.cells.model.settings import PRESETS, CellSettings
from lakeloc.cells.store.blocks import cell_columns
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.training.pool import Pool
from lakeloc.devices import on_device, train_step


def test_the_paper_preset_has_the_papers_shape_and_its_loss_falls(islets):
    settings = CellSettings(**PRESETS["paper"])
    with torch.device("meta"):
        full = ScTransSort(20125, 13, settings)
    assert (len(full.encoder.blocks), full.encoder.blocks[0].heads, full.encoder.patches.side) == (12, 12, 144)
    assert full.encoder.patches.embed.weight.shape == (768, 1, 16, 16) and full.encoder.positions.shape == (1, 82, 768)
    assert [layer.out_features for layer in full.head if isinstance(layer, torch.nn.Linear)] == [768, 768, 13]
    assert full.linear is None

    cells = islets[islets.obs["cell_type"].isin(["alpha", "beta"])][:8]
    cells = cells[:, np.argsort(-cells.X.sum(0).A1)[:256]]
    labels = (cells.obs["cell_type"] == "beta").to_numpy(int)
    pool = Pool.of([pa.table(cell_columns(Cells(cells.X, None), np.arange(256), 256) | {"label": labels})])
    (batch,) = on_device(pool.in_order(64), torch.device("cpu"))
    torch.manual_seed(0)
    objective = CellObjective(ScTransSort(256, 2, settings), torch.ones(2, 256), torch.zeros(256, dtype=bool))
    optimiser = make_optimiser(objective, settings)
    losses = [train_step(objective, optimiser, objective.augment(batch)) for _ in range(12)]
    assert isinstance(optimiser, torch.optim.SGD) and losses[-1] < 0.9 * losses[0]


def test_the_released_head_sees_the_whole_input():
    network = ScTransSort(300, 3, CellSettings(**PRESETS["paper"] | {"head": "released", "depth": 1, "width": 24}))
    assert (network.linear.in_features, len(network.head)) == (300, 1)


@pytest.mark.parametrize("changes", [{}, {"depth": 2}, {"depth": 3, "patch_size": 7}, {"novel_weight": 0}])
def test_numpy_gives_the_probabilities_that_torch_gives(changes):
    torch.manual_seed(0)
    network = ScTransSort(600, 4, settings := CellSettings(**changes, sure_above=0.8)).eval()
    for weight in (network.centre, *network.parameters()):
        weight.data += 0.2 * torch.randn_like(weight)
    measured = torch.rand(600) < 0.7
    values = torch.poisson(torch.rand(50, 600)) * measured
    in_numpy = NumpyNetwork({name: each.numpy() for name, each in network.state_dict().items()}, settings)
    with torch.no_grad():
        expected = network.probabilities(values, measured, 1.5)
        sure = network.with_none(network.linear(network.inputs(values, measured))).softmax(1).amax(1) >= 0.8
    assert sure.any() and not sure.all()
    assert np.allclose(
        in_numpy.probabilities(sparse.csr_matrix(values.numpy()), measured.numpy(), 1.5), expected, atol=1e-5
    )


def test_the_optimiser_takes_the_steps_of_torchs_adamw_and_resumes_from_its_state():
    torch.manual_seed(0)
    theirs, x = torch.nn.Linear(5, 3), torch.randn(8, 5)
    groups = [{"params": [theirs.weight], "weight_decay": 0.05}, {"params": [theirs.bias], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, 5e-3)
    train_step(lambda x: theirs(x).square().mean(), reference, x)
    optimiser = make_optimiser(ours := copy.deepcopy(theirs), CellSettings())
    optimiser.load_state_dict(reference.state_dict())
    for _ in range(5):
        train_step(lambda x: theirs(x).square().mean(), reference, x)
        train_step(lambda x: ours(x).square().mean(), optimiser, x)
    assert torch.allclose(ours.weight, theirs.weight, atol=1e-7) and torch.allclose(ours.bias, theirs.bias, atol=1e-7)


@pytest.mark.parametrize("rate", [0, 0.05, 1, 30])
def test_the_noise_has_its_distribution_and_differs_from_draw_to_draw(rate):
    torch.manual_seed(0)
    rates = torch.full((100, 1000), float(rate))
    shares = np.bincount(noise.poisson(rates).ravel().long(), minlength=80) / rates.numel()
    assert np.allclose(shares, stats.poisson.pmf(np.arange(len(shares)), rate), atol=0.006)
    assert abs(np.corrcoef(noise.uniform(rates).ravel(), noise.uniform(rates).ravel())[0, 1]) < 0.02

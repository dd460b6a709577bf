"""scTransSort's network, its augmentation and its optimiser."""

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
from lakeloc.cells.model.settings import NO_AUGMENTATION, PRESETS, CellSettings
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


def perturbed_network(settings):
    """Returns a network with weights far from their start, some cells, and the genes that they were measured on."""
    torch.manual_seed(0)
    network = ScTransSort(600, 4, settings).eval()
    for weight in (network.centre, *network.parameters()):
        weight.data += 0.2 * torch.randn_like(weight)
    measured = torch.rand(600) < 0.7
    return network, torch.poisson(torch.rand(50, 600)) * measured, measured


@pytest.mark.parametrize("changes", [{}, {"gene_weighting": 0.25}, {"novel_weight": 0}])
@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
@torch.no_grad()
def test_numpy_gives_the_probabilities_that_torch_gives(changes, cache_bytes, monkeypatch):
    monkeypatch.setattr("lakeloc.cells.model.in_numpy.BYTES_IN_A_CACHE", cache_bytes)
    monkeypatch.setattr("lakeloc.cells.model.in_numpy.VALUES_AT_ONCE", 1000)
    network, values, measured = perturbed_network(CellSettings(**changes))
    if network.gene_weights is not None:
        network.gene_weights.uniform_(0.5, 2)
    in_numpy = NumpyNetwork({name: each.numpy() for name, each in network.state_dict().items()}, network.settings)
    found = in_numpy.probabilities(sparse.csr_matrix(values.numpy()), measured.numpy(), 1.5)
    assert np.allclose(found, network.probabilities(values, measured, 1.5), atol=1e-5)


@torch.no_grad()
def test_the_transformer_corrects_only_the_cells_of_which_the_linear_path_is_unsure():
    network, values, measured = perturbed_network(CellSettings(depth=2, sure_above=0.8))
    x = network.inputs(values, measured)
    sure = network.with_novel_logit(network.linear(x)).softmax(1).amax(1) >= 0.8
    assert sure.any() and not sure.all() and not NumpyNetwork.covers(network.settings)
    assert torch.allclose(network.cascade(x), torch.where(sure[:, None], network.linear(x), network(x)), atol=1e-4)


@pytest.mark.parametrize("rate", [0, 0.05, 1, 30])
def test_the_noise_has_its_distribution_and_differs_from_draw_to_draw(rate):
    torch.manual_seed(0)
    rates = torch.full((100, 1000), float(rate))
    shares = np.bincount(noise.poisson(rates).ravel().long(), minlength=80) / rates.numel()
    assert np.allclose(shares, stats.poisson.pmf(np.arange(len(shares)), rate), atol=0.006)
    assert abs(np.corrcoef(noise.uniform(rates).ravel(), noise.uniform(rates).ravel())[0, 1]) < 0.02


def test_a_cell_teaches_less_as_augmentation_hides_more_of_its_genes():
    settings = CellSettings(**NO_AUGMENTATION | {"panel_share": 0.5})
    objective = CellObjective(ScTransSort(256, 2, settings), torch.ones(2, 256), torch.zeros(256, dtype=bool))
    cells = {"positions": torch.arange(64 * 256), "values": torch.ones(64 * 256), "labels": torch.zeros(64, dtype=int)}
    batch = objective.augment(cells | {"measured": torch.ones(64, 256, dtype=bool)})
    n_shown = (batch["x"] != 0).sum(1)
    assert n_shown.min() < 128
    torch.testing.assert_close(batch["weights"], n_shown / n_shown.sum())

"""What a trained network says about held-back cells: its scores, its calibration and its markers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lakeloc.cells.model import noise
from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.model.objective import CellObjective, as_counts, cross_entropy, perturb
from lakeloc.cells.model.settings import NO_AUGMENTATION, CellSettings
from lakeloc.cells.store.records import Calibration
from lakeloc.cells.training.pool import Pool
from lakeloc.contracts import Arrays
from lakeloc.devices import on_device
from lakeloc.evaluation.calibration import fit_temperature
from lakeloc.evaluation.splits import rows_by_value
from lakeloc.tabular.sampling import evenly_spaced

CELLS_AT_ONCE = 128
CELLS_TO_CALIBRATE = 2000
GENE_SHARES = (0.1, 0.25, 0.5, 1.0)
ANOTHER_STUDY = replace(CellSettings(**NO_AUGMENTATION), ambient=0.1, jitter=0.4, thinning=1.0)  # type: ignore[arg-type]
KNOWN_CELLS_FLAGGED = 0.1
LOWEST_THRESHOLD = 0.3
HIGHEST_THRESHOLD = 0.99
CELLS_TO_EXPLAIN = 64
MARKERS_PER_TYPE = 50


def _dense_batches(network: ScTransSort, batches: Iterable[Arrays]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields each batch's values and its measured genes, dense and on the network's device."""
    for batch in on_device(batches, network.centre.device):
        yield densify(batch, len(batch["labels"]), len(network.centre)), batch["measured"]


@torch.no_grad()
def probabilities(network: ScTransSort, pool: Pool) -> np.ndarray:
    """Returns cells × types for a whole pool."""
    batches = _dense_batches(network, pool.in_order(CELLS_AT_ONCE))
    return torch.cat([network.probabilities(values, measured) for values, measured in batches]).cpu().numpy()


@torch.no_grad()
def scores(objective: CellObjective, pool: Pool) -> dict[str, float]:
    """Returns the loss and the accuracy on a pool, for the learning curves."""
    network = objective.network
    batches = _dense_batches(network, pool.in_order(CELLS_AT_ONCE))
    logits = torch.cat([network.cascade(network.inputs(values, measured)) for values, measured in batches])
    labels = torch.from_numpy(pool.labels.astype(np.int64)).to(logits.device)
    losses = cross_entropy(network.with_novel_logit(logits), objective.allowed[labels])
    is_right = objective.allowed[labels, logits.argmax(1)]
    return {"loss": float(losses.mean()), "accuracy": float(is_right.float().mean())}


@torch.no_grad()
def calibrate(objective: CellObjective, pool: Pool, seed: int) -> Calibration:
    """Fits, for each share of the model's genes, a temperature and the confidence below which a cell is unknown.

    Both are fitted on cells that are made to look like another study's: clean ones promise too much.
    """
    network = objective.network
    n_cells = len(pool.labels)
    torch.manual_seed(seed)
    rows = np.resize(np.random.default_rng(seed).permutation(n_cells), min(CELLS_TO_CALIBRATE, 8 * n_cells))
    rows_of_batches = np.array_split(rows, -(-len(rows) // CELLS_AT_ONCE))
    allowed = objective.allowed.cpu().numpy()

    temperatures = []
    thresholds = []
    for share in GENE_SHARES:
        blocks = []
        for values, measured in _dense_batches(network, map(pool.batch, rows_of_batches)):
            panel = measured * (noise.uniform(values) < share)
            perturbed = perturb(as_counts(values), panel, objective.soup, ANOTHER_STUDY)
            blocks.append(network.cascade(network.inputs(*perturbed)))
        logits = network.with_novel_logit(torch.cat(blocks)).cpu()
        temperature = fit_temperature(logits.double().numpy(), allowed[pool.labels[rows]])
        summed = (logits / temperature).softmax(1) @ torch.from_numpy(allowed[:-1].T).float()
        threshold = summed.amax(1).quantile(KNOWN_CELLS_FLAGGED)
        temperatures.append(temperature)
        thresholds.append(float(threshold.clamp(LOWEST_THRESHOLD, HIGHEST_THRESHOLD)))
    return Calibration(gene_shares=list(GENE_SHARES), temperatures=temperatures, unknown_below=thresholds)


def markers(network: ScTransSort, pool: Pool, types: list[str], genes: list[str]) -> pa.Table:
    """Lists each type's genes by how much of its lead over the other logits their excess in the type accounts for."""
    means = {}
    slopes = {}
    for rows in rows_by_value(pool.labels):
        label = int(pool.labels[rows[0]])
        values, measured = next(_dense_batches(network, [pool.batch(evenly_spaced(rows, CELLS_TO_EXPLAIN))]))
        x = network.inputs(values, measured).requires_grad_()
        logits = network.cascade(x)
        (gradient,) = torch.autograd.grad((logits[:, label] - logits.mean(1)).sum(), x)
        means[label] = x.detach().mean(0)
        slopes[label] = gradient.mean(0)

    usual = torch.stack(list(means.values())).mean(0)
    table = []
    for label, mean in means.items():
        best = ((mean - usual).clamp_min(0) * slopes[label]).topk(min(MARKERS_PER_TYPE, len(genes)))
        for rank, (gene, score) in enumerate(zip(best.indices.tolist(), best.values.tolist(), strict=True), start=1):
            if score > 0:
                table.append({"label": types[label], "gene": genes[gene], "rank": rank, "score": score})
    return pa.Table.from_pylist(table)

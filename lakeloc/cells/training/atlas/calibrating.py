"""An atlas's calibration, from what the paths that never saw a study make of its cells."""

import numpy as np
import torch

from lakeloc.cells.model import noise
from lakeloc.cells.model.atlas_objective import PANEL_DEPTH, AtlasObjective
from lakeloc.cells.model.network import densify
from lakeloc.cells.model.objective import as_counts, uniform_per_cell
from lakeloc.cells.model.settings import TINY
from lakeloc.cells.store.records import Calibration
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.cells.training.pool import Pool
from lakeloc.devices import on_device

CELLS_TO_CALIBRATE = 3072
CELLS_AT_ONCE = 128
GENE_SHARES = (0.02, 0.06, 0.2, 1.0)
SHALLOWEST = 300
DEEPEST = 6000
JITTER = 0.5
WRONG_LINEAGES = 0.05
"""Of the cells of a new study that are not flagged."""
WRONG_LINEAGES_ON_A_PANEL = 0.1  # a section's cells hold some of their neighbours' transcripts, whatever the model
PREFERENCE_FOR_MARKERS = 0.4
"""The chance that a designed panel has a gene falls with its rank among the markers, to this power."""
TEMPERATURES = np.geomspace(0.25, 4, 41)
THRESHOLDS = np.linspace(0.5, 0.9, 41)


@torch.no_grad()
def calibrate(objective: AtlasObjective, tree: TypeTree, pool: Pool, weights: np.ndarray, seed: int) -> Calibration:
    """Fits a temperature and a threshold for each share of the genes. `weights` says how much each group counts."""
    torch.manual_seed(seed)
    rows = pool.draw(weights, CELLS_TO_CALIBRATE, np.random.default_rng(seed))
    types = objective.type_of_group.cpu().numpy()[pool.labels[rows]]

    temperatures = []
    thresholds = []
    for share in GENE_SHARES:
        logits = _held_out_logits(objective, pool, rows, share)
        temperature = _best_temperature(tree, logits, types)
        summed = _summed_probabilities(tree, logits, temperature)
        is_wrong = tree.lineages[summed.argmax(1)] != tree.lineages[types]
        temperatures.append(temperature)
        most_wrong = WRONG_LINEAGES if share == 1 else WRONG_LINEAGES_ON_A_PANEL
        thresholds.append(_lowest_safe_threshold(summed.max(1), is_wrong, most_wrong))
    return Calibration(gene_shares=list(GENE_SHARES), temperatures=temperatures, unknown_below=thresholds)


def _summed_probabilities(tree: TypeTree, logits: torch.Tensor, temperature: float) -> np.ndarray:
    """Returns each cell's probability of each type, including that of the type's subtypes."""
    return tree.summed((logits / temperature).softmax(1)[:, :-1].numpy())


def _best_temperature(tree: TypeTree, logits: torch.Tensor, types: np.ndarray) -> float:
    """Returns the temperature with the least squared error, over every type that a cell is known to be or not to be.

    Likelihood would let a few mislabelled profiles take away the confidence of all cells.
    """
    is_true = tree.covers.T[types]
    is_known = is_true | ~tree.covers[types]

    def squared_error(temperature: float) -> float:
        return ((_summed_probabilities(tree, logits, temperature) - is_true) ** 2)[is_known].sum()

    return float(min(TEMPERATURES, key=squared_error))


def _held_out_logits(objective: AtlasObjective, pool: Pool, rows: np.ndarray, gene_share: float) -> torch.Tensor:
    """Returns each row's logits from the path that did not learn from its study, at a usual depth."""
    network = objective.network
    batches = (pool.batch(some) for some in rows.reshape(-1, CELLS_AT_ONCE))
    logits = []
    for batch in on_device(batches, network.centre.device):
        counts = as_counts(densify(batch, CELLS_AT_ONCE, len(network.centre)))
        measured = batch["measured"]
        depth = SHALLOWEST * (DEEPEST / SHALLOWEST) ** uniform_per_cell(counts)
        if gene_share < 1:
            measured = _designed_panels(measured, gene_share)
            depth *= PANEL_DEPTH
        thinning = (depth / counts.sum(1, keepdim=True).clamp_min(TINY)).clamp_max(1)
        rates = counts * thinning * measured * torch.exp(JITTER * noise.normal(counts))
        of_all_folds = network.fold_logits(network.inputs(noise.poisson(rates), measured))
        logits.append(of_all_folds[torch.arange(CELLS_AT_ONCE), objective.fold_of_group[batch["labels"]]])
    return torch.cat(logits).cpu()


def _designed_panels(measured: torch.Tensor, gene_share: float) -> torch.Tensor:
    """Returns a mask that simulates a panel of that share of the genes for each cell, favouring markers."""
    ranks = torch.arange(1, measured.shape[1] + 1, device=measured.device)
    odds = ranks**-PREFERENCE_FOR_MARKERS * measured
    chances = gene_share * odds / odds.mean(1, keepdim=True).clamp_min(TINY)
    return noise.uniform(chances) < chances


def _lowest_safe_threshold(confidence: np.ndarray, is_wrong: np.ndarray, most_wrong: float) -> float:
    """Returns the lowest threshold above which few enough cells are put in a wrong lineage."""
    for threshold in THRESHOLDS:
        is_named = confidence >= threshold
        if is_wrong[is_named].sum() <= most_wrong * is_named.sum():
            return float(threshold)
    return float(THRESHOLDS[-1])

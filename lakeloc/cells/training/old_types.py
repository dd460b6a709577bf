"""What fine-tuning does to the types that a model had: each one's recall, before and after."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.network import ScTransSort
from lakeloc.cells.store.blocks import read_block
from lakeloc.cells.store.records import CellCard, OldTypes
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.cells.training import finishing
from lakeloc.cells.training.pool import Pool
from lakeloc.cells.training.profiles import PROFILES, SimulatedCells
from lakeloc.errors import short_list
from lakeloc.evaluation.splits import TEST, VALIDATION, capped_sample
from lakeloc.lake.models.stored import SPLITS, StoredModel
from lakeloc.lake.records.datasets import LABEL, Dataset, rows_by_part
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import Lake
from lakeloc.tabular.text import factorize

MOST_CELLS = 3000
RECALL_LOST_TO_WARN = 0.05
FEWEST_CELLS_LOST = 2


def _held_out_cells(lake: Lake, old: StoredModel[CellCard], genes: Genes) -> list[pa.Table]:
    """Reads the held-out cells of the old model's own dataset, if the lake still has that."""
    card = old.card
    version = find(lake, DATASET, str(card.dataset)) if old.number else None
    if not version or version.manifest.run != card.dataset.run:
        return []

    dataset: Dataset[Any] = Dataset.open(lake, str(card.dataset))
    labels, names = factorize(dataset.categories([LABEL])[LABEL])
    position_of_type = {name: position for position, name in enumerate(card.labels)}
    type_of_label = [position_of_type.get(card.spellings.get(name, name), -1) for name in names]
    types = np.array([*type_of_label, -1])[labels]
    is_held_out = np.isin(old.table(SPLITS)["split"].to_numpy(), (VALIDATION, TEST))
    rows = np.flatnonzero(is_held_out & (types >= 0))
    if len(set(types[rows])) < len(card.labels) / 2:  # the old model was itself fine-tuned, on a few types
        return []

    rows = capped_sample(rows, types, MOST_CELLS, np.random.default_rng(0))
    by_part = rows_by_part(dataset.manifest.parts, dataset.codes(rows, types[rows]))
    return [read_block(lake, genes, chosen) for chosen in by_part]


def old_probabilities(old: StoredModel[CellCard], cells: Pool) -> np.ndarray:
    """Returns cells × types by the old model. The cells are on the new model's genes, which start with its own."""
    n_genes = len(old.card.genes)
    network = ScTransSort(n_genes, len(old.card.labels), old.card.settings).eval()
    network.load_state_dict(old.weights())
    on_old_genes = replace(cells, values=cells.values[:, :n_genes], panels=cells.panels[:, :n_genes])
    return finishing.probabilities(network, on_old_genes)


def _recalls(probabilities: np.ndarray, tree: TypeTree, cells: Pool, threshold: float) -> np.ndarray:
    """Returns the share of each type's cells that get that type, or one under it, and are not unknown."""
    calls = tree.calls(probabilities, threshold)
    is_right = tree.covers[cells.labels, calls.best] & ~calls.is_unknown
    return np.bincount(cells.labels, is_right) / np.maximum(np.bincount(cells.labels), 1)


@dataclass(frozen=True)
class OldTypeCheck:
    """Cells of the old types, on which a model is scored before and after fine-tuning."""

    old: StoredModel[CellCard]
    cells: Pool
    """On the new model's genes, which start with the old one's."""
    origin: str

    @classmethod
    def of(cls, lake: Lake, old: StoredModel[CellCard], genes: Genes, seed: int) -> "OldTypeCheck":
        """Takes the old model's held-out cells if the lake has them, and else simulates some."""
        blocks = _held_out_cells(lake, old, genes)
        if blocks:
            return cls(old, Pool.of(blocks), f"held-out cells of {old.card.dataset}")
        simulated = SimulatedCells.of(old.table(PROFILES), seed + 1)  # not the ones that training rehearses
        origin = "cells simulated from its profiles, which are easier than real ones"
        return cls(old, Pool.of([simulated.onto(genes)]), origin)

    def result(self, network: ScTransSort, tree: TypeTree) -> OldTypes:
        """Scores the old model, and this network, on each old type."""
        card = self.old.card
        sizes = np.bincount(self.cells.labels)
        threshold = card.calibration.threshold(1)
        before = _recalls(old_probabilities(self.old, self.cells), card.tree, self.cells, threshold)
        after = _recalls(finishing.probabilities(network, self.cells), tree, self.cells, threshold)
        recalls = {card.labels[label]: (int(sizes[label]), before[label], after[label]) for label in sizes.nonzero()[0]}
        return OldTypes(cells=self.origin, recalls=recalls)


def recall_warnings(old_types: OldTypes, place: str = "") -> list[str]:
    """Returns a warning that names the old types whose recall has fallen, if there are any."""
    fallen = [
        f"{name} (from {before:.0%} to {after:.0%} of {n_cells:,})"
        for name, (n_cells, before, after) in old_types.recalls.items()
        if before - after > RECALL_LOST_TO_WARN and round(n_cells * (before - after)) >= FEWEST_CELLS_LOST
    ]
    remedy = "Check the new labels, or train on the reference and the new cells together."
    return [f"fine-tuning has lowered the recall of {short_list(fallen)}{place}. {remedy}"] if fallen else []

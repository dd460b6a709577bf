"""What keeps a fine-tuned model from learning a study's batch as one type: the study's other cells.

Given only a study's CD8 T cells, the easiest way to know them is by what all of that study's cells share.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakeloc.cells.annotating.predictor import CellPredictor, PredictorOptions
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import read_block
from lakeloc.cells.store.records import EMPTY, CellCard, CellManifest
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.evaluation.plan import SplitPlan
from lakeloc.evaluation.splits import OTHER, TRAIN
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, dataset_rows, rows_by_part

MOST_CELLS = 6000
SHARE_TO_CHECK = 1 / 3


@dataclass(frozen=True)
class OtherCells:
    """A sample of the cells that fine-tuning was not given, each with the type that the old model is sure of."""

    dataset: Dataset[CellManifest]
    rows: np.ndarray
    types: np.ndarray
    is_for_checking: np.ndarray

    @classmethod
    def of(
        cls,
        dataset: Dataset[CellManifest],
        plan: SplitPlan,
        old: StoredModel[CellCard],
        is_taught: np.ndarray,
        seed: int,
    ) -> "OtherCells":
        """Leaves out the cells that the old model gives a type which `is_taught`, since it may be wrong on those."""
        is_candidate = (plan.splits == OTHER) & ~dataset.categories([EMPTY])[EMPTY].is_valid().to_numpy()
        # A cell whose own label is being taught is no other cell, even if --where has left it out.
        is_candidate &= ~np.isin(plan.labels, plan.labels[plan.rows(TRAIN)])
        if not is_candidate.any():
            return cls(dataset, np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool))

        predictor = CellPredictor(old, PredictorOptions())
        genes = Genes(old.card.genes, old.card.aliases)
        rows = []
        types = []
        for chosen in dataset.sample(MOST_CELLS, np.flatnonzero(is_candidate)):
            block = read_block(dataset.lake, genes, chosen)
            calls = predictor(block).select(["best_guess", "is_unknown"]).to_pandas()
            called = calls["best_guess"].map({name: number for number, name in enumerate(old.card.labels)})
            is_kept = (~calls["is_unknown"] & ~called.isin(np.flatnonzero(is_taught))).to_numpy()
            rows.append(dataset_rows([chosen])[is_kept])
            types.append(called[is_kept].to_numpy(int))
        all_rows = np.concatenate(rows)
        is_for_checking = np.random.default_rng(seed).random(len(all_rows)) < SHARE_TO_CHECK
        return cls(dataset, all_rows, np.concatenate(types), is_for_checking)

    def read_for_rehearsal(self, genes: Genes) -> list[pa.Table]:
        """Reads the cells that training holds to their old types."""
        return self._read(genes, ~self.is_for_checking)

    def read_for_check(self, genes: Genes) -> list[pa.Table]:
        """Reads the cells that training never sees."""
        return self._read(genes, self.is_for_checking)

    def _read(self, genes: Genes, mask: np.ndarray) -> list[pa.Table]:
        """Reads the cells that a mask keeps, as blocks that are labelled with the old model's calls."""
        if not mask.any():
            return []
        by_part = rows_by_part(self.dataset.manifest.parts, self.dataset.codes(self.rows[mask], self.types[mask]))
        return [read_block(self.dataset.lake, genes, chosen) for chosen in by_part]


def taught_types(tree: TypeTree, training_labels: np.ndarray) -> np.ndarray:
    """Marks the types that the training cells are of, or may be of."""
    return tree.covers[np.unique(training_labels)].any(0)

"""What a model makes of a sample of cells, before any of them is labelled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lakeloc.cells.annotating.predictor import CellPredictor, PredictorOptions
from lakeloc.cells.annotating.sampling import SampledCells
from lakeloc.cells.annotating.tissue import TissueFilter, Tissues, infer_tissues
from lakeloc.cells.store.blocks import measured_genes
from lakeloc.cells.store.records import CellCard
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.cells.taxonomy.tree import Calls
from lakeloc.lake.models.stored import StoredModel


@dataclass(frozen=True)
class Survey:
    """A model's probabilities for a sample, whatever the tissue."""

    card: CellCard
    probabilities: np.ndarray
    """Cells × types. A cell with none of the model's genes has zeros."""
    fewest_genes: int
    """How many of the model's genes the narrowest file has."""

    @classmethod
    def of(cls, model: StoredModel[CellCard], sample: Sequence[SampledCells]) -> "Survey":
        """Runs a model on a sample of cells."""
        predictor = CellPredictor(model, PredictorOptions())
        blocks = [cells.onto(model.card) for cells in sample]
        probabilities = [predictor.unfiltered_probabilities(block) for block in blocks]
        no_cells = np.zeros((0, len(model.card.labels)), np.float32)
        fewest_genes = min((int(measured_genes(block).sum()) for block in blocks), default=0)
        return cls(model.card, np.nan_to_num(np.concatenate([no_cells, *probabilities])), fewest_genes)

    def tissues(self, table: TissueTable) -> Tissues:
        """Returns the tissue that the cells make clear. Only an atlas can tell one."""
        tree = self.card.tree
        return infer_tissues(tree, table, self.probabilities) if tree.is_atlas else Tissues()

    def calls(self, table: TissueTable, tissues: Tissues) -> Calls:
        """Returns the calls that the cells would get if they were from there."""
        tree = self.card.tree
        probabilities = self.probabilities
        if self.card.needs_a_tissue:
            probabilities = TissueFilter(tree, table, tissues)(probabilities)
        return tree.calls(probabilities, self.card.calibration.threshold(self.fewest_genes / len(self.card.genes)))

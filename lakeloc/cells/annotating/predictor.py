"""A trained model of cells at work: from a block of values to each cell's best guess."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.tissue import TissueFilter, Tissues
from lakeloc.cells.model.in_numpy import NumpyNetwork
from lakeloc.cells.model.second_stage import SecondStage
from lakeloc.cells.store.blocks import MEASURED, VALUES, measured_genes, sparse_matrix
from lakeloc.cells.store.records import CellCard
from lakeloc.cells.store.stages import first_stage, splits_of
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.lake.models.stored import StoredModel

TISSUE_TEXT = "tissue_text"
"""The column with the text in which a dataset states each cell's tissue."""
PROBABILITIES = "probabilities"
"""The column with a list of each type's probability."""
LINEAR_TYPE = "linear_type"
"""The column with the calls of the linear path alone."""
CALLS = (
    "best_guess",
    "best_guess_id",
    "confidence",
    "is_unknown",
    "second_type",
    "second_confidence",
    "resolved_type",
    "resolved_type_id",
    "resolved_confidence",
)
CELLS_AT_ONCE = 8192
VALUES_AT_ONCE_ON_A_CPU = 1 << 19  # so many stay in a processor's cache
VALUES_AT_ONCE_ON_A_GPU = 1 << 24


@dataclass(frozen=True)
class PredictorOptions:
    """What a predictor needs to know beside its model."""

    unknown_below: float | None = None
    batch_size: int | None = None
    tissue_table: TissueTable = field(default_factory=TissueTable.read)
    tissues: Tissues = field(default_factory=Tissues)
    """Of the cells whose tissue the block does not state."""
    with_linear_calls: bool = False
    with_probabilities: bool = False


class CellPredictor:
    """Turns blocks of cells on the model's genes into rows of calls."""

    def __init__(self, model: StoredModel[CellCard], options: PredictorOptions, device: str = "cpu") -> None:
        card = model.card
        self.card = card
        self.options = options
        self.tree = card.tree
        self.calibration = card.calibration
        self.types = pa.array(card.labels, pa.string())
        self.type_ids = pa.array(map(card.label_ids.get, card.labels), pa.string())
        self.node_names = pa.array([node.name for node in self.tree.nodes], pa.string())
        self.node_ids = pa.array([node.id for node in self.tree.nodes], pa.string())
        self.network = _load_network(first_stage(model), device)
        splits = splits_of(model)
        self.second_stage = SecondStage.of(splits, self.type_ids.to_pylist()) if splits else None
        values_at_once = VALUES_AT_ONCE_ON_A_CPU if device == "cpu" else VALUES_AT_ONCE_ON_A_GPU
        self.batch_size = options.batch_size or max(1, values_at_once // len(card.genes))
        self._filter_for = cache(self._make_filter)

        self.linear_path = None
        if options.with_linear_calls:
            never_unsure = card.model_copy(update={"settings": replace(card.settings, sure_above=0)})
            linear_options = replace(options, with_linear_calls=False)
            self.linear_path = CellPredictor(replace(model, card=never_unsure), linear_options, device)

    def unfiltered_probabilities(self, block: pa.Table) -> np.ndarray:
        """Returns cells × types, whatever the tissue. A cell with none of the model's genes has NaN."""
        values = sparse_matrix(block)
        measured = measured_genes(block)
        temperature = self.calibration.temperature(measured.mean())
        probabilities = self.network.probabilities(values, measured, temperature, self.batch_size)
        if self.second_stage:
            probabilities = self.second_stage(probabilities, values, measured)
        probabilities[np.diff(values.indptr) == 0] = np.nan
        return probabilities

    def probabilities(self, block: pa.Table) -> np.ndarray:
        """Returns cells × types, with nothing left for the types that a cell's tissue does not have."""
        probabilities = self.unfiltered_probabilities(block)
        if TISSUE_TEXT not in block.column_names:
            return self._filtered(probabilities, None)
        texts = block[TISSUE_TEXT].fill_null("")
        for text in pc.unique(texts).to_pylist():
            rows = pc.equal(texts, text).to_numpy()
            probabilities[rows] = self._filtered(probabilities[rows], text)
        return probabilities

    def _filtered(self, probabilities: np.ndarray, tissue_text: str | None) -> np.ndarray:
        tissue_filter = self._filter_for(tissue_text)
        return tissue_filter(probabilities) if tissue_filter else probabilities

    def _make_filter(self, tissue_text: str | None) -> TissueFilter | None:
        """Returns the filter of types for the cells of one tissue, or None if none is needed."""
        table = self.options.tissue_table
        tissue = table.names.find(tissue_text) if tissue_text else None
        tissues = Tissues((tissue,)) if tissue else self.options.tissues
        if tissues.names == (self.card.tissue,):  # its types were all seen there, whatever the table says
            return None
        if tissues.names or self.card.needs_a_tissue:
            return TissueFilter(self.tree, table, tissues)
        return None

    def rows(self, block: pa.Table, probabilities: np.ndarray) -> pa.Table:
        """Returns the block's metadata with the calls that the probabilities give."""
        threshold = self.calibration.threshold(measured_genes(block).mean(), self.options.unknown_below)
        is_empty = np.isnan(probabilities[:, 0])
        calls = self.tree.calls(np.nan_to_num(probabilities), threshold)
        best = pa.array(calls.best, mask=is_empty)
        second = pa.array(calls.second, mask=is_empty)
        is_no_cell = is_empty
        if "quality" in block.column_names:
            is_no_cell = is_empty | pc.equal(block["quality"], "empty").fill_null(False).to_numpy()
        is_unresolved = is_no_cell | (calls.node < 0)
        node = pa.array(calls.node, mask=is_unresolved)

        inputs = {VALUES, f"{VALUES}_genes", MEASURED, TISSUE_TEXT}
        columns = {name: block[name] for name in block.column_names if name not in inputs}
        columns |= {
            "best_guess": self.types.take(best),
            "best_guess_id": self.type_ids.take(best),
            "confidence": pa.array(calls.confidence.astype(float), mask=is_empty),
            "is_unknown": pa.array(is_no_cell | calls.is_unknown),
            "second_type": self.types.take(second),
            "second_confidence": pa.array(calls.second_confidence.astype(float), mask=is_empty),
            "resolved_type": self.node_names.take(node),
            "resolved_type_id": self.node_ids.take(node),
            "resolved_confidence": pa.array(calls.node_confidence.astype(float), mask=is_unresolved),
        }
        if self.linear_path:
            columns[LINEAR_TYPE] = self.linear_path(block)["best_guess"]
        if self.options.with_probabilities:
            columns[PROBABILITIES] = pa.FixedSizeListArray.from_arrays(probabilities.ravel(), len(self.types))
        return pa.table(columns)

    def __call__(self, block: pa.Table) -> pa.Table:
        """Returns a block's rows. Of the millions of barcodes that have no counts in a raw sample, one is labelled."""
        is_empty = pc.list_value_length(block[VALUES]).to_numpy() == 0
        if not is_empty.any():
            return self._in_slices(block)
        stand_ins = np.where(is_empty, is_empty.argmax(), np.arange(block.num_rows))
        labelled, positions = np.unique(stand_ins, return_inverse=True)
        rows = self._in_slices(block.take(labelled))
        passed_on = set(block.column_names)
        columns = {name: block[name] if name in passed_on else rows[name].take(positions) for name in rows.column_names}
        return pa.table(columns)

    def _in_slices(self, block: pa.Table) -> pa.Table:
        slices = (block.slice(start, CELLS_AT_ONCE) for start in range(0, block.num_rows, CELLS_AT_ONCE))
        return pa.concat_tables(self.rows(cells, self.probabilities(cells)) for cells in slices)


def _load_network(model: StoredModel[CellCard], device: str) -> Any:
    """Returns the network in numpy where that is possible, since torch is slow to load."""
    if model.card.imported_from:
        from lakeloc.cells.model.celltypist import CellTypistClassifier

        return CellTypistClassifier(model.arrays())
    if device == "cpu" and NumpyNetwork.covers(model.card.settings):
        return NumpyNetwork(model.arrays(), model.card.settings)

    from lakeloc.cells.annotating.on_torch import TorchNetwork

    return TorchNetwork(model, device)

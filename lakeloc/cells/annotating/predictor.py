"""A trained scTransSort at work, in a job and in a notebook alike."""

from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.model.in_numpy import NumpyNetwork
from lakeloc.cells.store.blocks import MEASURED, VALUES, measured_genes, sparse_matrix
from lakeloc.cells.store.records import RESOLVED, CellCard
from lakeloc.lake.models import StoredModel

VALUES_AT_ONCE_ON_A_CPU, VALUES_AT_ONCE_ON_A_GPU = 1 << 19, 1 << 24  # the first stays in a processor's cache


class CellPredictor:
    def __init__(
        self, model: StoredModel[CellCard], unknown_below: float | None, batch_size: int | None, device: str
    ) -> None:
        card = model.card
        if device == "cpu" and NumpyNetwork.covers(card.settings):
            self.network: Any = NumpyNetwork(model.arrays(), card.settings)
        else:
            from lakeloc.cells.annotating.on_torch import TorchNetwork

            self.network = TorchNetwork(model, device)
        self.types = pa.array(card.labels, pa.string())
        self.type_ids = pa.array(map(card.label_ids.get, card.labels), pa.string())
        self.tree = card.tree
        nodes = [(node.name, node.id, node.lineage) for node in self.tree.nodes]
        columns = {name: RESOLVED[name] for name in ("resolved_type", "resolved_type_id", "lineage")}
        self.nodes = pa.table(list(zip(*nodes, strict=True)), schema=pa.schema(columns))
        self.calibration, self.unknown_below = card.calibration, unknown_below
        at_once = VALUES_AT_ONCE_ON_A_CPU if device == "cpu" else VALUES_AT_ONCE_ON_A_GPU
        self.batch_size = batch_size or max(1, at_once // len(card.genes))

    def _fitted(self, values: list[float], block: pa.Table) -> float:
        """What training fitted for a query with this share of the model's genes."""
        return float(np.interp(measured_genes(block).mean(), self.calibration.gene_shares, values))

    def probabilities(self, block: pa.Table) -> np.ndarray:
        """Cells × types; NaN for a cell with none of the model's genes."""
        values, measured, network = sparse_matrix(block), measured_genes(block), self.network
        temperature = self._fitted(self.calibration.temperatures, block)
        batches = [values[start : start + self.batch_size] for start in range(0, values.shape[0], self.batch_size)]
        if isinstance(network, NumpyNetwork):
            found = np.concatenate([network.probabilities(each.toarray(), measured, temperature) for each in batches])
        else:
            found = network.probabilities(batches, measured, temperature)
        found[np.diff(values.indptr) == 0] = np.nan
        return found

    def rows(self, block: pa.Table, probabilities: np.ndarray) -> pa.Table:
        """The block's other columns, and the calls."""
        threshold = self.unknown_below
        threshold = self._fitted(self.calibration.unknown_below, block) if threshold is None else threshold
        empty = np.isnan(probabilities[:, 0])
        summed = self.tree.summed(probabilities := np.nan_to_num(probabilities))
        best = np.stack(self.tree.calls(summed), 1)
        first, second = (pa.array(column, mask=empty) for column in best.T)
        confidence, second_confidence = np.take_along_axis(summed, best, 1).astype(float).T
        nodes, resolved_confidence = self.tree.resolve(probabilities, threshold)
        resolved = self.nodes.take(pa.array(nodes, mask=(unresolved := empty | (nodes < 0))))
        passed_on = block.drop_columns([VALUES, f"{VALUES}_genes", MEASURED])
        return pa.table({
            **dict(zip(passed_on.column_names, passed_on.columns, strict=True)),
            "cell_type": self.types.take(first),
            "cell_type_id": self.type_ids.take(first),
            "confidence": pa.array(confidence, mask=empty),
            "is_unknown": pa.array(empty | (summed.max(1) < threshold)),
            "second_type": self.types.take(second),
            "second_confidence": pa.array(second_confidence, mask=empty),
            **dict(zip(resolved.column_names, resolved.columns, strict=True)),
            "resolved_confidence": pa.array(resolved_confidence.astype(float), mask=unresolved),
        })  # fmt: skip

    def __call__(self, block: pa.Table) -> pa.Table:
        return self.rows(block, self.probabilities(block))

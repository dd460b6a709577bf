"""A trained scTransSort at work, in a job and in a notebook alike."""

from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.model.in_numpy import NumpyNetwork
from lakeloc.cells.store.blocks import MEASURED, VALUES, measured_genes, sparse_matrix
from lakeloc.cells.store.records import RESOLVED, CellCard
from lakeloc.cells.store.type_tree import TypeTree
from lakeloc.lake.models import StoredModel

NODE = "node"
CALLS = (
    "cell_type",
    "cell_type_id",
    "confidence",
    "is_unknown",
    "second_type",
    "second_confidence",
    "resolved_confidence",
)
VALUES_AT_ONCE_ON_A_CPU, VALUES_AT_ONCE_ON_A_GPU = 1 << 19, 1 << 24  # the first stays in a processor's cache


def resolved_columns(tree: TypeTree) -> pa.Table:
    """A row for each node."""
    columns = {name: RESOLVED[name] for name in ("resolved_type", "resolved_type_id", "lineage")}
    nodes = [(node.name, node.id, node.lineage) for node in tree.nodes]
    return pa.table(list(zip(*nodes, strict=True)), schema=pa.schema(columns))


def with_resolved(rows: pa.Table, nodes: pa.Table) -> pa.Table:
    """The names are filled in late, since a lineage is ten times the size of all else that is said of a cell."""
    found, rows = nodes.take(rows[NODE]), rows.drop_columns(NODE)
    return pa.table(rows.columns + found.columns, rows.column_names + found.column_names)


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
        self.calibration, self.unknown_below = card.calibration, unknown_below
        at_once = VALUES_AT_ONCE_ON_A_CPU if device == "cpu" else VALUES_AT_ONCE_ON_A_GPU
        self.batch_size = batch_size or max(1, at_once // len(card.genes))

    def probabilities(self, block: pa.Table) -> np.ndarray:
        """Cells × types; NaN for a cell with none of the model's genes."""
        values, measured, network = sparse_matrix(block), measured_genes(block), self.network
        temperature = self.calibration.temperature(measured.mean())
        if isinstance(network, NumpyNetwork):
            found = network.probabilities(values, measured, temperature, self.batch_size)
        else:
            batches = [values[start : start + self.batch_size] for start in range(0, values.shape[0], self.batch_size)]
            found = network.probabilities(batches, measured, temperature)
        found[np.diff(values.indptr) == 0] = np.nan
        return found

    def rows(self, block: pa.Table, probabilities: np.ndarray) -> pa.Table:
        """The block's other columns, and the calls."""
        threshold = self.calibration.threshold(measured_genes(block).mean(), self.unknown_below)
        empty = np.isnan(probabilities[:, 0])
        summed = self.tree.summed(probabilities := np.nan_to_num(probabilities))
        best = np.stack(self.tree.calls(summed), 1)
        first, second = (pa.array(column, mask=empty) for column in best.T)
        confidence, second_confidence = np.take_along_axis(summed, best, 1).astype(float).T
        nodes, resolved_confidence = self.tree.resolve(probabilities, threshold)
        unresolved = empty | (nodes < 0)
        passed_on = block.drop_columns([VALUES, f"{VALUES}_genes", MEASURED])
        return pa.table({
            **dict(zip(passed_on.column_names, passed_on.columns, strict=True)),
            "cell_type": self.types.take(first),
            "cell_type_id": self.type_ids.take(first),
            "confidence": pa.array(confidence, mask=empty),
            "is_unknown": pa.array(empty | (summed.max(1) < threshold)),
            "second_type": self.types.take(second),
            "second_confidence": pa.array(second_confidence, mask=empty),
            NODE: pa.array(nodes, mask=unresolved),
            "resolved_confidence": pa.array(resolved_confidence.astype(float), mask=unresolved),
        })  # fmt: skip

    def __call__(self, block: pa.Table) -> pa.Table:
        return (
            block if NODE in block.column_names else self.rows(block, self.probabilities(block))
        )  # or it has its calls

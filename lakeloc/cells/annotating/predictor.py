"""A trained scTransSort at work, in a job and in a notebook alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.store.blocks import MEASURED, VALUES, measured_genes, sparse_batch, sparse_matrix
from lakeloc.cells.store.records import CellCard
from lakeloc.devices import accelerate, on_device
from lakeloc.lake.models import StoredModel

VALUES_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 24}  # on a CPU, what stays in its cache


class CellPredictor:
    def __init__(
        self, model: StoredModel[CellCard], unknown_below: float | None, batch_size: int | None, device: str
    ) -> None:
        card, self.device = model.card, torch.device(device)
        self.network = ScTransSort(len(card.genes), len(card.labels), card.settings)
        self.network.load_state_dict(model.weights())
        accelerate(self.network.eval(), self.device)
        self.types = pa.array(card.labels, pa.string())
        self.type_ids = pa.array(map(card.label_ids.get, card.labels), pa.string())
        self.calibration, self.unknown_below = card.calibration, unknown_below
        self.batch_size = batch_size or max(1, VALUES_AT_ONCE[self.device.type] // len(card.genes))

    def _fitted(self, values: list[float], block: pa.Table) -> float:
        """What training fitted for a query with this share of the model's genes."""
        return float(np.interp(measured_genes(block).mean(), self.calibration.gene_shares, values))

    @torch.inference_mode()
    def probabilities(self, block: pa.Table) -> np.ndarray:
        """Cells × types; NaN for a cell with none of the model's genes."""
        values, measured = sparse_matrix(block), torch.from_numpy(measured_genes(block)).to(self.device)
        temperature = self._fitted(self.calibration.temperatures, block)
        batches = [self.network.probabilities(dense, measured, temperature) for dense in self._dense(values)]
        probabilities = torch.cat(batches).cpu().numpy()
        probabilities[np.diff(values.indptr) == 0] = np.nan
        return probabilities

    def _dense(self, values: sparse.csr_matrix) -> Iterator[torch.Tensor]:
        batches = [values[start : start + self.batch_size] for start in range(0, values.shape[0], self.batch_size)]
        if self.device.type == "cpu":
            return (torch.from_numpy(batch.toarray()) for batch in batches)
        copied = on_device(map(sparse_batch, batches), self.device)
        return (densify(tensors, *batch.shape) for tensors, batch in zip(copied, batches, strict=True))

    def rows(self, block: pa.Table, probabilities: np.ndarray) -> pa.Table:
        """The block's other columns, and the calls."""
        threshold = self.unknown_below
        threshold = self._fitted(self.calibration.unknown_below, block) if threshold is None else threshold
        empty = np.isnan(probabilities[:, 0])
        best = torch.from_numpy(np.nan_to_num(probabilities)).topk(2)
        first, second = (pa.array(column, mask=empty) for column in best.indices.numpy().T)
        confidence, second_confidence = best.values.double().numpy().T
        passed_on = block.drop_columns([VALUES, f"{VALUES}_genes", MEASURED])
        return pa.table({
            **dict(zip(passed_on.column_names, passed_on.columns, strict=True)),
            "cell_type": self.types.take(first),
            "cell_type_id": self.type_ids.take(first),
            "confidence": pa.array(confidence, mask=empty),
            "is_unknown": pa.array(empty | (confidence < threshold)),
            "second_type": self.types.take(second),
            "second_confidence": pa.array(second_confidence, mask=empty),
        })  # fmt: skip

    def __call__(self, block: pa.Table) -> pa.Table:
        return self.rows(block, self.probabilities(block))

"""A trained scTransSort at work, in a Ray task and in a notebook alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from lakeloc.cells.annotation import CellBatch
from lakeloc.cells.network import ScTransSort, densify
from lakeloc.cells.pool import sparse_batch
from lakeloc.cells.settings import CellSettings
from lakeloc.cells.store import Cells
from lakeloc.devices import accelerate, on_device
from lakeloc.lake.models import StoredModel

VALUES_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 24}  # on a CPU, what stays in its cache


class CellPredictor:
    def __init__(self, model: StoredModel, unknown_below: float | None, batch_size: int | None, device: str) -> None:
        card = model.card
        self.device, self.n_genes = torch.device(device), len(card["genes"])
        self.network = ScTransSort(self.n_genes, len(card["labels"]), CellSettings(**card["settings"]))
        self.network.load_state_dict(model.weights())
        accelerate(self.network.eval(), self.device)
        self.types = pa.array(card["labels"], pa.string())
        self.type_ids = pa.array(map(card["label_ids"].get, card["labels"]), pa.string())
        self.calibration, self.unknown_below = card["calibration"], unknown_below
        self.batch_size = batch_size or max(1, VALUES_AT_ONCE[self.device.type] // self.n_genes)

    def _calibrated(self, what: str, positions: np.ndarray) -> float:
        """What training fitted for a query with this share of the model's genes."""
        share = np.isin(np.arange(self.n_genes), positions).mean()
        return float(np.interp(share, self.calibration["gene_shares"], self.calibration[what]))

    @torch.inference_mode()
    def probabilities(self, cells: Cells, positions: np.ndarray) -> np.ndarray:
        """Cells × types; NaN for a cell with none of the model's genes."""
        values = cells.onto(positions, self.n_genes)
        measured = torch.from_numpy(np.isin(np.arange(self.n_genes), positions)).to(self.device)
        temperature = self._calibrated("temperatures", positions)
        blocks = [self.network.probabilities(dense, measured, temperature) for dense in self._dense(values)]
        probabilities = torch.cat(blocks).cpu().numpy()
        probabilities[np.diff(values.indptr) == 0] = np.nan
        return probabilities

    def _dense(self, values: sparse.csr_matrix) -> Iterator[torch.Tensor]:
        blocks = [values[start : start + self.batch_size] for start in range(0, values.shape[0], self.batch_size)]
        if self.device.type == "cpu":
            return (torch.from_numpy(block.toarray()) for block in blocks)
        copied = on_device(map(sparse_batch, blocks), self.device)
        return (densify(batch, *block.shape) for batch, block in zip(copied, blocks, strict=True))

    def calls(self, probabilities: np.ndarray, positions: np.ndarray) -> dict[str, pa.Array]:
        threshold = self._calibrated("unknown_below", positions) if self.unknown_below is None else self.unknown_below
        empty = np.isnan(probabilities[:, 0])
        best = torch.from_numpy(np.nan_to_num(probabilities)).topk(2)
        first, second = (pa.array(column, mask=empty) for column in best.indices.numpy().T)
        confidence, second_confidence = best.values.double().numpy().T
        return {
            "cell_type": self.types.take(first),
            "cell_type_id": self.type_ids.take(first),
            "confidence": pa.array(confidence, mask=empty),
            "is_unknown": pa.array(empty | (confidence < threshold)),
            "second_type": self.types.take(second),
            "second_confidence": pa.array(second_confidence, mask=empty),
        }

    def __call__(self, batch: CellBatch) -> pa.Table:
        cells, positions, rows = batch
        passed_on = dict(zip(rows.column_names, rows.columns, strict=True))
        return pa.table(passed_on | self.calls(self.probabilities(cells, positions), positions))

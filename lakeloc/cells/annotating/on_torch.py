"""Probabilities from the network in torch: on a GPU, and for any model with a transformer."""

import numpy as np
import torch
from scipy import sparse

from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.store.blocks import sparse_batch
from lakeloc.cells.store.records import CellCard
from lakeloc.devices import accelerate, on_device
from lakeloc.lake.models.stored import StoredModel


class TorchNetwork:
    """A stored model's network on a device, with the interface of `NumpyNetwork`."""

    def __init__(self, model: StoredModel[CellCard], device: str) -> None:
        self.device = torch.device(device)
        self.network = ScTransSort(len(model.card.genes), len(model.card.labels), model.card.settings)
        self.network.load_state_dict(model.weights())
        accelerate(self.network.eval(), self.device)

    @torch.inference_mode()
    def probabilities(
        self, values: sparse.csr_matrix, measured: np.ndarray, temperature: float, batch_size: int
    ) -> np.ndarray:
        """Returns cells × types. The cells become dense on the device, a batch at a time."""
        panel = torch.from_numpy(measured).to(self.device)
        batches = [values[start : start + batch_size] for start in range(0, values.shape[0], batch_size)]
        copied = on_device(map(sparse_batch, batches), self.device)
        results = []
        for tensors, batch in zip(copied, batches, strict=True):
            results.append(self.network.probabilities(densify(tensors, *batch.shape), panel, temperature))
        return torch.cat(results).cpu().numpy()

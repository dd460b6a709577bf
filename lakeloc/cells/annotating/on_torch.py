"""Probabilities from the network in torch: on a GPU, and for the shapes that only it has."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import sparse

from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.store.blocks import sparse_batch
from lakeloc.cells.store.records import CellCard
from lakeloc.devices import accelerate, on_device
from lakeloc.lake.models import StoredModel


class TorchNetwork:
    def __init__(self, model: StoredModel[CellCard], device: str) -> None:
        self.device = torch.device(device)
        self.network = ScTransSort(len(model.card.genes), len(model.card.labels), model.card.settings)
        self.network.load_state_dict(model.weights())
        accelerate(self.network.eval(), self.device)

    @torch.inference_mode()
    def probabilities(
        self, batches: Sequence[sparse.csr_matrix], measured: np.ndarray, temperature: float
    ) -> np.ndarray:
        panel = torch.from_numpy(measured).to(self.device)
        found = [self.network.probabilities(dense, panel, temperature) for dense in self._dense(batches)]
        return torch.cat(found).cpu().numpy()

    def _dense(self, batches: Sequence[sparse.csr_matrix]) -> Iterator[torch.Tensor]:
        copied = on_device(map(sparse_batch, batches), self.device)
        return (densify(tensors, *batch.shape) for tensors, batch in zip(copied, batches, strict=True))

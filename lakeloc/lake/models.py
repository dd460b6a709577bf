"""A stored model: a folder with `weights.safetensors` and `model.json`, in the lake or exported from it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.names import check_name, is_location
from lakeloc.lake.records import ModelCard
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.lake.versions import MODEL, require

WEIGHTS, CARD, SPLITS = "weights.safetensors", "model.json", "splits"
Card = TypeVar("Card", bound=ModelCard)


@dataclass(frozen=True)
class StoredModel(Generic[Card]):
    folder: str
    card: Card
    number: int | None = None
    """Its version in the lake; None for an exported model."""

    @staticmethod
    def open(lake: Lake, reference: str) -> "StoredModel[ModelCard]":
        if is_location(reference):
            return StoredModel.at(lake.resolve(reference))
        version = require(lake, MODEL, reference)
        return StoredModel.at(lake.url(version.manifest.folders[0]), version.number)

    @staticmethod
    def at(folder: str, number: int | None = None) -> "StoredModel[ModelCard]":
        folder = folder.rstrip("/")
        storage.check_reachable(folder)
        try:
            card = ModelCard.parse(storage.read(f"{folder}/{CARD}"), f"{folder}/{CARD}")
        except OSError:
            remedy = "Give the folder that `lakeloc export --model NAME --to FOLDER` wrote."
            raise InputError(f"{folder} has no readable {CARD}. {remedy}") from None
        check_name(card.name)
        return StoredModel(folder, card, number)

    def __str__(self) -> str:
        return f"{self.card.name}@v{self.number}" if self.number else self.folder

    def table(self, name: str) -> pa.Table:
        return read_parquet(f"{self.folder}/{name}.parquet")

    def weights(self) -> dict[str, Any]:
        import torch

        return {name: torch.from_numpy(array) for name, array in self.arrays().items()}

    def arrays(self) -> dict[str, np.ndarray]:
        try:
            return load(storage.read(f"{self.folder}/{WEIGHTS}"))
        except (FileNotFoundError, SafetensorError):
            raise InputError(f"{self.folder}/{WEIGHTS} is missing or damaged. Copy the model's folder again.") from None

    def load_into(self, network: Any) -> None:
        """For fine-tuning. The network may have more genes or labels, which come last and keep their fresh weights."""
        weights = network.state_dict()
        for name, old in self.weights().items():
            weights[name][tuple(map(slice, old.shape))] = old

    def require_family(self, family: str, data: object) -> None:
        if self.card.family != family:
            remedy = f"Choose a model trained on {family}; `lakeloc ls` lists them."
            raise InputError(f"The model {self} is for {self.card.family}, but {data} holds {family}. {remedy}")

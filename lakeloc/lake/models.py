"""A stored model: a folder with `weights.safetensors` and `model.json`, in the lake or exported from it."""

import json
from dataclasses import dataclass
from typing import Any

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.names import check_name, is_location
from lakeloc.lake.root import Lake, check_format
from lakeloc.lake.versions import Version, require

WEIGHTS, CARD, PROFILES, SPLITS = "weights.safetensors", "model.json", "profiles.parquet", "splits.parquet"
TRAINING_TABLES = ("curves", "markers")
"""Stored with the model, and published with its predictions on its own dataset."""


@dataclass(frozen=True)
class StoredModel:
    folder: str
    card: dict[str, Any]
    """Settings, labels, genes and provenance."""
    version: Version | None = None
    """None for a model outside the lake's shelves."""

    @classmethod
    def open(cls, lake: Lake, reference: str) -> "StoredModel":
        if is_location(reference):
            return cls.at(lake.resolve(reference))
        version = require(lake, "model", reference)
        return cls.at(lake.url(version.manifest["folders"][0]), version)

    @classmethod
    def at(cls, folder: str, version: Version | None = None) -> "StoredModel":
        folder = folder.rstrip("/")
        storage.check_reachable(folder)
        try:
            card = json.loads(storage.read(f"{folder}/{CARD}"))
            check_format(card["format_version"], f"The model at {folder}")
            check_name(card["name"])
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder} has no readable {CARD}. "
                "Give the folder that `lakeloc export --model NAME --to FOLDER` wrote."
            ) from None
        return cls(folder, card, version)

    def __str__(self) -> str:
        return str(self.version or self.folder)

    @property
    def name(self) -> str:
        return self.card["name"]

    @property
    def number(self) -> int | None:
        return self.version.number if self.version else None

    @property
    def family(self) -> str:
        return self.card["family"]

    def weights(self) -> dict[str, Any]:
        from safetensors import SafetensorError
        from safetensors.torch import load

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
        if self.family != family:
            raise InputError(
                f"The model {self} is for {self.family}, but {data} holds {family}. "
                f"Choose a model trained on {family}; `lakeloc ls` lists them."
            )

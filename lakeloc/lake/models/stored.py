"""A stored model: a folder with `weights.safetensors` and `model.json`, in the lake or exported from it."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load

from lakeloc import storage
from lakeloc.errors import Damaged, InputError, short_list
from lakeloc.lake.models import auto_choices
from lakeloc.lake.names import check_name, is_location
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.manifests import ModelManifest
from lakeloc.lake.records.registry import all_formats
from lakeloc.lake.records.versions import MODEL, Version, Versions, find, require
from lakeloc.lake.root import Lake
from lakeloc.storage import hub
from lakeloc.storage.checksums import read_checked
from lakeloc.storage.parquet import parse_parquet

WEIGHTS = "weights.safetensors"
CARD = "model.json"
SPLITS = "splits"
README = "README.md"
Card = TypeVar("Card", bound=ModelCard)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def ready_made() -> dict[str, str]:
    """Returns the folders of the models that ship with lakeloc, by name."""
    return {folder.name: str(folder) for folder in _shipped_folders("*")}


def candidates_for_auto(lake: Lake, family: str) -> list["StoredModel[Any]"]:
    """Opens the models among which `--model auto` chooses: the ready-made ones, and those of the lake that offer it."""
    versions = filter(None, (find(lake, MODEL, name) for name in lake.children(auto_choices.CANDIDATES)))
    of_lake = [StoredModel.of(lake, version) for version in versions]
    shipped = [StoredModel.open(lake, name) for name in ready_made()]
    offered = [model for model in of_lake if model.card.is_candidate_for_auto]
    return [model for model in shipped + offered if model.card.family == family]


def retired() -> list["StoredModel[ModelCard]"]:
    """Returns the cards of the ready-made models that were replaced before lakes kept copies of their own."""
    return [replace(StoredModel.at(str(folder)), has_weights=False) for folder in _shipped_folders("retired/*")]


def _shipped_folders(pattern: str) -> list[Path]:
    homes = [formats.ready_made for formats in all_formats() if formats.ready_made]
    return [card.parent for home in homes for card in sorted(home.glob(f"{pattern}/{CARD}"))]


@dataclass(frozen=True)
class StoredModel(Generic[Card]):
    """A model's folder with its card: in the lake, exported from one, or shipped with lakeloc."""

    folder: str
    card: Card
    number: int | None = None
    """The model's version in the lake; None for an exported model."""
    more_checksums: Mapping[str, int] = field(default_factory=dict)
    """The checksums of the files that were added after the card."""
    title: str | None = None
    """The name of a ready-made model in messages."""
    converted: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The files of another tool's model, which has no folder of them. They travel to the workers with this object."""
    has_weights: bool = True
    """False for what a lake has kept of a model that is gone, which only explains that model's results."""

    @staticmethod
    def open(lake: Lake, reference: str) -> "StoredModel[ModelCard]":
        """Opens a model by its name or its location. An exported copy of one of the lake's models is that model."""
        if auto_choices.means_auto(lake, reference):
            reference = auto_choices.only_choice(lake)
        if reference in ready_made() and not find(lake, MODEL, reference):
            return replace(StoredModel.at(ready_made()[reference]), title=reference)
        if not is_location(reference):
            shipped = f" `lakeloc models` lists those that ship with lakeloc: {short_list(ready_made())}."
            return StoredModel.of(lake, require(lake, MODEL, reference, shipped))
        exported = StoredModel.at(lake.resolve(reference))
        for version in Versions(lake, MODEL, exported.card.name).newest_first():
            if version.manifest.run == exported.card.run:
                with suppress(Damaged):
                    in_lake = StoredModel.of(lake, version)
                    if in_lake.weights_sha256 == exported.weights_sha256:
                        return in_lake
        return exported

    @staticmethod
    def of(lake: Lake, version: Version[ModelManifest]) -> "StoredModel[ModelCard]":
        """Opens a version of one of the lake's models."""
        folder = lake.url(version.manifest.folders[0])
        card = ModelCard.parse(read_checked(f"{folder}/{CARD}", None), f"{folder}/{CARD}")
        return StoredModel(folder, card, version.number, version.manifest.checksums)

    @staticmethod
    def at(folder: str) -> "StoredModel[ModelCard]":
        """Opens an exported model by its path, URL or hf:// address, or converts another tool's model."""
        folder = folder.rstrip("/")
        storage.check_reachable(folder)
        for formats in all_formats():
            if files := formats.convert_model(folder):
                return StoredModel(folder, ModelCard.parse(files[CARD], folder), converted=files)
        try:
            folder = hub.pinned(folder, CARD) if storage.is_hub(folder) else folder
            card = ModelCard.parse(storage.read(f"{folder}/{CARD}"), f"{folder}/{CARD}")
        except (FileNotFoundError, NotADirectoryError):
            remedy = "Give the folder that `lakeloc export --model NAME --to FOLDER` wrote."
            raise InputError(f"{folder} has no readable {CARD}. {remedy}") from None
        check_name(card.name)
        return StoredModel(folder, card)

    def __str__(self) -> str:
        return f"{self.card.name}@v{self.number}" if self.number else self.title or self.folder

    @cached_property
    def weights_sha256(self) -> str:
        """The hash of the weights, by which a model is known. Names and runs repeat from lake to lake."""
        return self.card.weights_sha256 or sha256(self.read(WEIGHTS))

    @property
    def identity(self) -> str:
        """The model's part in the id of a run. Within one lake, the run that made it is enough."""
        return self.card.run if self.number else self.weights_sha256

    def read(self, name: str) -> bytes:
        """Reads one of the model's files, and checks it."""
        if self.converted:
            return self.converted[name]
        checksums = {**self.card.checksums, **self.more_checksums}
        try:
            return read_checked(f"{self.folder}/{name}", checksums.get(name))
        except Damaged:
            raise self._damaged(name) from None

    def _damaged(self, name: str) -> Damaged:
        remedy = "`lakeloc verify` tells what to redo." if self.number else "Copy the model's folder again."
        return Damaged(f"{self.folder}/{name} is missing or damaged. {remedy}")

    def table(self, name: str) -> pa.Table:
        return parse_parquet(self.read(f"{name}.parquet"), f"{self.folder}/{name}.parquet")

    def weights(self) -> dict[str, Any]:
        """Reads the weights as torch's tensors."""
        import torch

        return {name: torch.from_numpy(array) for name, array in self.arrays().items()}

    def arrays(self) -> dict[str, np.ndarray]:
        """Reads the weights as numpy's arrays."""
        try:
            return load(self.read(WEIGHTS))
        except SafetensorError:
            raise self._damaged(WEIGHTS) from None

    def load_into(self, network: Any) -> None:
        """Copies the weights into a network to fine-tune. Its further inputs and labels come last, and stay fresh."""
        weights = network.state_dict()
        for name, old in self.weights().items():
            if name in weights:  # it may do without a module that only training needed
                weights[name][tuple(map(slice, old.shape))] = old

    def require_family(self, family: str, data: object) -> None:
        """Refuses data of another family than the model's."""
        if self.card.family != family:
            remedy = f"Choose a model trained on {family}; `lakeloc ls` lists them."
            raise InputError(f"The model {self} is for {self.card.family}, but {data} holds {family}. {remedy}")

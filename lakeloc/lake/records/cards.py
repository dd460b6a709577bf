"""A model's card: where it came from, its settings and its labels."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field

from lakeloc.lake.formats import Fields, Record, Upgrade, with_defaults
from lakeloc.lake.records.manifests import Source, TrainedOn
from lakeloc.lake.records.registry import formats_of
from lakeloc.version import __version__


class ParentModel(Fields):
    """The model from which another was fine-tuned."""

    model: str
    run: str


class About(Fields):
    """The maker's description of a model, for those who use it."""

    summary: str | None = None
    sources: list[str] = []
    licence: str | None = None
    not_for: list[str] = []


class Provenance(Record):
    """The part of a model's card that says where the model came from."""

    lakeloc_version: str = __version__
    name: str
    family: str
    run: str
    dataset: TrainedOn
    parent: ParentModel | None
    ancestors: list[str]
    """The runs that made every dataset and model that it learned from."""
    seed: int
    trained_on: str
    n_rows: dict[str, int]
    warnings: list[str]
    about: About = Field(default_factory=About)
    sources: list[Source] = []
    n_of_label: dict[str, int] = {}
    """The number of training rows of each label."""


class ModelCard(Provenance):
    """The content of `model.json`: a model's provenance, settings and labels. Each family adds fields of its own."""

    UPGRADES: ClassVar[Sequence[Upgrade]] = (with_defaults,)
    HAS_CHECKSUM = True

    settings: Any
    labels: list[str]
    tables: list[str] = []
    checksums: dict[str, int] = {}
    """The checksum of each of the model's files, by its name."""
    weights_sha256: str | None = None

    @classmethod
    def class_for(cls, fields: Mapping[str, Any]) -> type[Any]:
        """Returns the card class of the model's family."""
        return formats_of(fields["family"]).card if "family" in fields else cls

    @property
    def other_tool(self) -> str | None:
        """The tool that trained the model, unless lakeloc did. Such a card has no dataset, seed or settings."""
        return None

    @property
    def is_candidate_for_auto(self) -> bool:
        """Whether `--model auto` considers this model, though it does not ship with lakeloc."""
        return False

    def intended_data(self) -> str:
        """Names the data that the model is for."""
        return self.family

    def remarks(self) -> list[str]:
        """Returns the lines that a training prints beside its scores."""
        return []

    def caveats(self) -> list[str]:
        """Returns what everyone who uses the model should be told of its weaknesses."""
        return []

    def label_lines(self) -> list[str]:
        """Returns a line for each label in the model's README, with its number of training rows if that is known."""
        if not self.n_of_label:
            return self.labels
        return [f"{name}: {n:,} in training" for name, n in self.n_of_label.items()]

    def details(self) -> dict[str, str]:
        """Returns the family's own lines in `lakeloc show`."""
        return {}

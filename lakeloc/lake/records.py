"""What the lake stores as JSON. Each kind of record has a format version of its own, and reads the earlier ones."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lakeloc import __version__
from lakeloc.contracts import Damaged, InputError, short_list
from lakeloc.families import family
from lakeloc.lake.checksums import checksum

STUDY = "study"
NEW_TO_THIS_RELEASE = ("extra_forbidden", "unexpected_keyword_argument", "literal_error")


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise InputError(f"{what} has format version {found}, and this lakeloc reads up to {known}. Upgrade lakeloc.")


def _checksum(fields: Mapping[str, Any]) -> int:
    return checksum(json.dumps(fields, sort_keys=True).encode())


def with_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """The upgrade to a format whose new fields all have defaults."""
    return fields


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, protected_namespaces=())


class Record(Fields):
    UPGRADES: ClassVar[Sequence[Callable[[dict[str, Any]], dict[str, Any]]]] = ()
    """The first turns format 1 into format 2, and so on. A record gains or changes a field only by one more."""

    HAS_CHECKSUM: ClassVar[bool] = False
    """Whether it is stored with a checksum of its own fields."""

    @classmethod
    def class_for(cls, fields: Mapping[str, Any]) -> type[Any]:
        return cls

    @classmethod
    def parse(cls, content: bytes | str, what: str) -> Self:
        try:
            fields = dict(json.loads(content))
            found, kind = int(fields.pop("format_version", 1)), cls.class_for(fields)
            check_format(found, 1 + len(kind.UPGRADES), what)
            if fields.pop("checksum", None) not in (None, _checksum(fields)):
                raise ValueError("the checksum differs")
            for upgrade in kind.UPGRADES[found - 1 :]:
                fields = upgrade(fields)
            return kind.model_validate(fields)
        except (ValueError, TypeError) as error:
            problems = error.errors() if isinstance(error, ValidationError) else []
            new = [problem["loc"][-1] for problem in problems if problem["type"] in NEW_TO_THIS_RELEASE]
            if new and all(problem["type"] != "missing" for problem in problems):
                raise InputError(f"{what} has {short_list(new)} from a later release. Upgrade lakeloc.") from None
            raise Damaged(f"{what} is damaged, has been edited, or is not lakeloc's. Copy it again.") from error

    def encoded(self) -> bytes:
        fields = self.model_dump(mode="json")
        check = {"checksum": _checksum(fields)} if self.HAS_CHECKSUM else {}
        return json.dumps({"format_version": 1 + len(self.UPGRADES), **fields, **check}).encode()


class RemovedVersion(Record):
    """Stands in a removed version's place, so that its number is never used again."""

    removed: bool = True
    fingerprint: str


class Manifest(Record):
    """A version of a dataset or a model. The commit fills in the run and its fingerprint."""

    UPGRADES, HAS_CHECKSUM = (with_defaults,), True

    family: str
    folders: list[str]
    run: str = ""
    fingerprint: str = ""
    lakeloc_version: str = __version__
    created_at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat())

    @classmethod
    def class_for(cls, fields: Mapping[str, Any]) -> type[Any]:
        if fields.get("removed"):
            return RemovedVersion
        return family(fields["family"]).manifest if cls is DatasetManifest and "family" in fields else cls


class Part(Fields):
    """Some rows of a dataset: their data, and an index with their metadata as text."""

    n_rows: int
    path: str
    index: str
    checksums: dict[str, int] = {}
    """By path in the lake."""
    constants: dict[str, str] = {}
    """Metadata of all its rows, for columns that the index lacks."""


class DatasetManifest(Manifest):
    sources: list[str]
    n_rows: int
    labels: dict[str, int]
    columns: list[str]
    warnings: list[str]
    parts: Sequence[Part]
    species: str | None = None
    made_of: list[str] = []
    """The versions of other datasets, if it only shares their parts."""

    @classmethod
    def joined(cls, manifests: Mapping[str, Self]) -> Self:
        """The datasets in a row, each with its name in the column `study`."""
        each, species = list(manifests.values()), {found.species for found in manifests.values()} - {None}
        labels = sum((Counter(found.labels) for found in each), Counter[str]())
        parts = [
            part.model_copy(update={"constants": {STUDY: name.partition("@")[0]} | part.constants})
            for name, found in manifests.items()
            for part in found.parts
        ]
        return cls(
            family=each[0].family, folders=[], n_rows=sum(found.n_rows for found in each), parts=parts, warnings=[],
            sources=[source for found in each for source in found.sources], labels=dict(labels.most_common()),
            columns=list(dict.fromkeys([*(name for found in each for name in found.columns), STUDY])),
            species=species.pop() if len(species) == 1 else None,
            made_of=list(dict.fromkeys(name for own, found in manifests.items() for name in found.made_of or [own])),
            **cls.own_joined(each),
        )  # fmt: skip

    @classmethod
    def own_joined(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        """A family's own fields, for `joined`."""
        return {}

    def origin(self) -> list[str]:
        """Lines on what was read."""
        return self.sources


class TrainedOn(Fields):
    name: str
    version: int
    run: str

    def __str__(self) -> str:
        return f"{self.name}@v{self.version}"


class ModelManifest(Manifest):
    ancestors: list[str]
    dataset: TrainedOn
    n_rows: dict[str, int]
    checksums: dict[str, int] = {}
    """Of the files that are added after the card is written."""


class ParentModel(Fields):
    model: str
    run: str


class About(Fields):
    """What a model's maker says of it, for those who use it."""

    summary: str | None = None
    sources: list[str] = []
    licence: str | None = None
    not_for: list[str] = []


class Provenance(Record):
    """What a model's card says of where it came from."""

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


class ModelCard(Provenance):
    UPGRADES, HAS_CHECKSUM = (with_defaults,), True

    settings: Any
    labels: list[str]
    tables: list[str] = []
    checksums: dict[str, int] = {}
    """By file name."""
    weights_sha256: str | None = None

    @classmethod
    def class_for(cls, fields: Mapping[str, Any]) -> type[Any]:
        return family(fields["family"]).card if "family" in fields else cls

    def label_lines(self) -> list[str]:
        return self.labels

    def details(self) -> dict[str, str]:
        """The family's own lines in `lakeloc show`."""
        return {}


class RunFacts(Fields):
    """What an annotation found, for its row of `runs`."""

    n_rows: int | None = None
    species: str | None = None
    genes_found: int | None = None
    genes_expected: int | None = None
    unknown_fraction: float | None = None


class Footer(Record):
    """What a published file says of its run. The last three are filled in the table of predictions."""

    UPGRADES = (with_defaults,)

    run: str
    dataset_version: int
    model_version: int | None
    tables: list[str] = []
    weights_sha256: str | None = None
    row: RunFacts = Field(default_factory=RunFacts)
    warnings: list[str] = []


class WorkOwners(Record):
    """Whose a work folder is, so that removing a dataset or a model takes it along."""

    dataset: str | None
    dataset_version: int | None
    model: str | None
    model_version: int | None

"""The keys of the kinds of job that all families have, apart from the ingests."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from lakeloc.errors import short_list
from lakeloc.lake.models.auto_choices import AUTO
from lakeloc.lake.names import is_path
from lakeloc.lake.records.datasets import Dataset
from lakeloc.spec.keys import (
    Commas,
    DatasetOrPath,
    IngestKeys,
    Job,
    ModelReference,
    Name,
    Positive,
    StoredDataset,
    Strict,
    Texts,
    WithFamilyOptions,
    as_list,
)
from lakeloc.spec.paths import NAME_OR_FOLDER, NAME_OR_SOURCE, SOURCE, OutputPath, PathMark, TablePath

INBOX = "inbox"
PLACEHOLDER = re.compile(r"\{(name|folder)\}")
"""What a route's `to` has in place of an item's dataset, and of the item's folder in the inbox."""


class OnDataset(Job):
    """A job on a stored dataset, or on files that it ingests first."""

    dataset: DatasetOrPath = ""
    """The dataset's name or path. Without one, the name is made from the ingest's sources."""
    ingest: IngestKeys | None = None
    to: OutputPath = None
    delta: OutputPath = None

    @property
    def existing_model(self) -> str | None:
        """The model that the job starts from, which can tell the family of its files."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _require_data(cls, given: Any) -> Any:
        """Refuses a job with no dataset, no ingest and no references."""
        if not isinstance(given, Mapping) or given.get("dataset"):
            return given
        if not (given.get("ingest") or given.get("references")):
            raise ValueError("dataset is missing; give a dataset's name, or the path of your files")
        return {**given, "dataset": None}


class Reference(Strict):
    """Files of one study, with their own way to be read."""

    name: Name | None = None
    study: str | None = None
    """The study that several references make up between them. The default is the reference's name."""
    ingest: IngestKeys


def _parse_reference(given: Any, info: ValidationInfo) -> Any:
    """Reads a reference as a job file has it, with the keys of its ingest beside its name."""
    if not isinstance(given, Mapping) or "ingest" in given:
        return given
    ingest = {key: value for key, value in given.items() if key != "study"}
    keys = {"name": given.get("name"), "study": given.get("study"), "ingest": ingest}
    return Reference.model_validate(keys, context=info.context)


AnyReference = Annotated[DatasetOrPath | Reference, BeforeValidator(_parse_reference)]


class AboutKeys(Strict):
    """The maker's description of a model, for its card."""

    summary: str | None = None
    sources: Texts = []
    licence: str | None = None
    not_for: Texts = []


class Train(OnDataset):
    """A job that trains a model, and then annotates its dataset with it."""

    kind: Literal["train"] = "train"
    model: Name
    references: Annotated[list[AnyReference], BeforeValidator(as_list), NAME_OR_SOURCE] = []
    """Several studies to train on. `dataset` is then the name under which they are joined."""
    terms: Annotated[str | None, PathMark("table", is_path)] = None
    about: AboutKeys = Field(default_factory=AboutKeys)
    preset: Literal["default", "transformer", "atlas", "frozen", "paper", "tiny"] | None = None
    settings: dict[str, Any] = {}
    seed: int = Field(default=0, ge=0, lt=2**31)
    where: Texts = []
    split_by: str | None = None
    test_fraction: float = Field(default=0.2, ge=0, lt=1)
    test_where: Texts = []
    validation_fraction: float = Field(default=0.1, ge=0, lt=1)
    per: str | None = None
    from_model: Annotated[ModelReference | None, NAME_OR_FOLDER] = Field(default=None, alias="from")

    NO_EFFECT_ON_RESULT = (
        "dataset",
        "ingest",
        "to",
        "delta",
        "preset",
        "settings",
        "per",
        "from_model",
        "references",
        "terms",
    )

    @property
    def existing_model(self) -> str | None:
        return self.from_model

    def completed_for(self, dataset: Dataset[Any]) -> "Train":
        """Returns the job to run. A family's own kind of training fills in what only the stored data can tell."""
        return self

    @model_validator(mode="after")
    def _require_one_result(self) -> Self:
        """Refuses a path as the name of joined references, and one target for several models."""
        if self.references and is_path(self.dataset):
            raise ValueError("with references, dataset is the name under which they are joined, and not a path")
        if self.to and self.per:
            raise ValueError("per trains several models, and to holds one result. Use `lakeloc export` for each")
        return self


class AnnotateKeys(WithFamilyOptions):
    """The keys that an annotation and a route of the inbox share."""

    OPTIONS_OF = "annotate"

    model: ModelReference
    label_map: TablePath = None
    unknown_below: float | None = Field(default=None, ge=0, le=1)
    allow_other_species: bool = False
    batch_size: Positive | None = None


class Annotate(OnDataset, AnnotateKeys):
    """A job that labels every row of a dataset."""

    kind: Literal["annotate"] = "annotate"
    where: Texts = []
    into: ModelReference | None = None
    """The model whose result these calls are merged into."""

    NO_EFFECT_ON_RESULT = ("dataset", "ingest", "to", "delta", "model", "batch_size")

    @property
    def existing_model(self) -> str | None:
        return None if self.model == AUTO else self.model


def _check_delivery(to: str) -> str:
    """Refuses a route's `to` that is the same for all items, or that would let an item choose the bucket."""
    if re.search("[{}]", PLACEHOLDER.sub("", to)):
        raise ValueError("only {name} and {folder} may stand in braces")
    if "{name}" not in to:
        raise ValueError("each item needs a file of its own. Put {name} in it, as in delivered/{name}.html")
    if re.match(r"\w+://[^/]*\{", to):
        raise ValueError("an item cannot choose the bucket. Give each bucket a route")
    return to


class Route(AnnotateKeys):
    """The keys for reading and annotating the inbox's items whose paths match a pattern."""

    match: str
    skip_bad: bool = False
    ingest: IngestKeys = {}
    to: Annotated[list[Annotated[str, AfterValidator(_check_delivery)]], BeforeValidator(as_list)] = []
    delta: OutputPath = None


class AnnotateNew(Job):
    """The scheduled job, which ingests and annotates whatever is new in the inbox."""

    kind: Literal["annotate-new"] = "annotate-new"
    inbox: Annotated[str, SOURCE] = INBOX
    routes: list[Route] = []
    settle_seconds: float = Field(default=300, ge=0)
    reannotate: bool = False
    page: Annotated[str, PathMark("output")] = "nights/{time}.html"
    delta: OutputPath = None


class Sweep(Job):
    """A job that repeats a training with varied settings and seeds."""

    kind: Literal["sweep"] = "sweep"
    name: Name
    train: Train
    vary: dict[str, list[Any]] = {}
    seeds: list[int] = Field(default=[0, 1, 2, 3, 4], min_length=1)
    test_on: Annotated[list[DatasetOrPath], NAME_OR_SOURCE] = []
    label_map: TablePath = None
    published: dict[str, tuple[float, float]] = {}
    """The lowest and the highest value that a paper reports for a metric, to print beside the sweep's."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_model_after_the_sweep(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(given.get("train"), Mapping):
            return {**given, "train": {**given["train"], "model": given.get("name")}}
        return given

    @model_validator(mode="after")
    def _check_trials(self) -> Self:
        """Refuses a key that is varied over no values, and a training that would keep predictions."""
        without_values = [key for key, values in self.vary.items() if not values]
        if without_values:
            raise ValueError(f"vary gives no values for {short_list(without_values)}")
        if self.train.to or self.train.delta:
            raise ValueError("a sweep keeps no predictions, so its training takes no to and no delta")
        return self


class Compare(Job, WithFamilyOptions):
    """A job that tests what differs between conditions, in a result that is published already."""

    OPTIONS_OF = "compare"

    kind: Literal["compare"] = "compare"
    dataset: StoredDataset
    model: ModelReference
    by: str
    sample: str
    reference: str | None = None
    paired_by: str | None = None
    covariates: Commas = []
    measure: str | None = None
    """One of the family's measures. The default is its first."""
    where: Texts = []
    to: OutputPath = None

    NO_EFFECT_ON_RESULT = ("dataset", "model", "to")


SHARED_KINDS: tuple[type[Job], ...] = (Train, Annotate, AnnotateNew, Sweep, Compare)

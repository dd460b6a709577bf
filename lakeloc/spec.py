"""Job specs. Every command that does work builds one, and a job file holds one; their keys are the flags' names."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from lakeloc.contracts import InputError, short_list
from lakeloc.families import families
from lakeloc.lake.names import check_name, is_location, is_path, split_reference
from lakeloc.lake.storage import SECRET_IN_URL

INBOX, AUTO = "inbox", "auto"
Settings = TypeVar("Settings")


def _check_reference(text: str) -> str:
    split_reference(text)
    return text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(check_name)]
DatasetOrPath = Annotated[str, AfterValidator(lambda text: text if is_path(text) else _check_reference(text))]
ModelReference = Annotated[str, AfterValidator(lambda text: text if is_location(text) else _check_reference(text))]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Commas = Annotated[list[str], BeforeValidator(_comma_separated)]
Counted = Literal["cell_type", "voted_type", "resolved_type"]
Positive = Annotated[int, Field(ge=1)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _spelled_as_flags(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        keys = {key: str(key).replace("-", "_").removeprefix("from_model") or "from" for key in given}
        check_keys(list(keys.values()), [field.alias or name for name, field in cls.model_fields.items()], "key")
        return {keys[key]: value for key, value in given.items() if value is not None}  # an empty key is an absent one


class Job(Strict):
    kind: str
    engine: Literal["auto", "local", "ray"] = "auto"
    force: bool = False
    workers: Positive | None = None
    device: Literal["auto", "cpu", "gpu"] = "auto"
    wait_for_nodes_seconds: float = Field(default=900, ge=0)

    NO_EFFECT_ON_RESULT: ClassVar[tuple[str, ...]] = ()
    """Keys that do not change the result, or that a run's id counts in another way."""

    def as_json(self) -> str:
        return self.model_dump_json(by_alias=True)

    def with_keys(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def result_options(self) -> dict[str, Any]:
        """The options that change the result. Defaults are left out, so that a new option renames no old run."""
        return self.model_dump(exclude={*Job.model_fields, *self.NO_EFFECT_ON_RESULT}, exclude_defaults=True)

    def placement(self) -> dict[str, Any]:
        """The keys that say where to run, for the jobs that this one starts."""
        return self.model_dump(include={"engine", "workers", "device", "wait_for_nodes_seconds"}, exclude_defaults=True)


class Ingest(Job):
    """What every family's ingest takes."""

    name: Name
    sources: Texts = []
    labels: str | None = None
    where: Texts = []
    if_missing: str | None = None
    append: bool = False
    drop: Texts = []

    NO_EFFECT_ON_RESULT: ClassVar[tuple[str, ...]] = ("if_missing",)

    @property
    def family(self) -> str:
        return self.kind.removeprefix("ingest-")

    def tables(self) -> list[str]:
        """The user's files that it names beside its sources."""
        return [self.labels] if self.labels else []


def _checked_ingest(keys: dict[str, Any]) -> dict[str, Any]:
    """The family may show only once the files are seen, so each key is checked by every family that has it."""
    keys, specs = {key.replace("-", "_"): value for key, value in keys.items()}, ingest_kinds()
    if "kind" in keys:
        check_keys([str(keys["kind"])], list(specs), "kind of ingest")
        specs = {keys["kind"]: specs[keys["kind"]]}
    check_keys(list(keys), sorted({key for spec in specs.values() for key in spec.model_fields}), "key")
    checked = {key: keys[key] for key in keys.keys() & {"kind"}}
    for spec in specs.values():
        own = {key: value for key, value in keys.items() if key in spec.model_fields and value not in (None, [])}
        parsed = spec.model_validate({"sources": ["any"]} | own | {"name": "any"})
        checked |= parsed.model_dump(include=own.keys() - {"name"}, exclude_defaults=True)
    return checked


IngestKeys = Annotated[dict[str, Any], AfterValidator(_checked_ingest)]


def _reference(given: Any) -> Any:
    """A job file gives the keys of a reference's ingest beside its name."""
    if not isinstance(given, Mapping) or "ingest" in given:
        return given
    return Reference.model_validate({"name": given.get("name"), "ingest": given})


class OnDataset(Job):
    """A job on a stored dataset, or on files that it ingests first."""

    dataset: DatasetOrPath = ""
    """Without one, the name is made from the ingest's sources."""
    ingest: IngestKeys | None = None
    to: str | None = None
    delta: str | None = None

    @property
    def existing_model(self) -> str | None:
        return None

    @model_validator(mode="before")
    @classmethod
    def _has_data(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and not given.get("dataset"):
            if not (given.get("ingest") or given.get("references")):
                raise ValueError("dataset is missing; give a dataset's name, or the path of your files")
            return {**given, "dataset": None}
        return given


class Reference(Strict):
    """Files of one study, with their own way to be read."""

    name: Name | None = None
    ingest: IngestKeys


class AboutKeys(Strict):
    summary: str | None = None
    sources: Texts = []
    licence: str | None = None
    not_for: Texts = []


class Train(OnDataset):
    kind: Literal["train"] = "train"
    model: Name
    references: Annotated[
        list[Annotated[DatasetOrPath | Reference, BeforeValidator(_reference)]], BeforeValidator(_listed)
    ] = []
    """With these, `dataset` is the name under which they are joined."""
    terms: str | None = None
    about: AboutKeys = Field(default_factory=AboutKeys)
    preset: Literal["default", "transformer", "paper", "tiny"] | None = None
    settings: dict[str, Any] = {}
    seed: int = Field(default=0, ge=0, lt=2**31)
    where: Texts = []
    split_by: str | None = None
    test_fraction: float = Field(default=0.2, ge=0, lt=1)
    test_where: Texts = []
    validation_fraction: float = Field(default=0.1, ge=0, lt=1)
    per: str | None = None
    from_model: ModelReference | None = Field(default=None, alias="from")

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

    @model_validator(mode="after")
    def _writes_one_result(self) -> Self:
        if self.references and is_path(self.dataset):
            raise ValueError("with references, dataset is the name under which they are joined, and not a path")
        if self.to and self.per:
            raise ValueError("per trains several models, and to holds one result. Use `lakeloc export` for each")
        return self


class AnnotateOptions(Strict):
    model: ModelReference
    vote_by: str | None = None
    shared_clusters: bool = False
    group_by: Commas = []
    label_map: str | None = None
    gene_map: str | None = None
    unknown_below: float | None = Field(default=None, ge=0, le=1)
    min_genes: Positive = 50
    batch_size: Positive | None = None


class Annotate(OnDataset, AnnotateOptions):
    kind: Literal["annotate"] = "annotate"
    where: Texts = []
    allow_other_species: bool = True

    NO_EFFECT_ON_RESULT = ("dataset", "ingest", "to", "delta", "model", "batch_size")

    @property
    def existing_model(self) -> str | None:
        return None if self.model == AUTO else self.model


class Route(AnnotateOptions):
    match: str
    allow_other_species: bool = False
    skip_bad: bool = False
    ingest: IngestKeys = {}
    delta: str | None = None


class AnnotateNew(Job):
    kind: Literal["annotate-new"] = "annotate-new"
    inbox: str = INBOX
    routes: list[Route] = []
    settle_seconds: float = Field(default=300, ge=0)
    reannotate: bool = False
    delta: str | None = None


class Sweep(Job):
    kind: Literal["sweep"] = "sweep"
    name: Name
    train: Train
    vary: dict[str, list[Any]] = {}
    seeds: list[int] = Field(default=[0, 1, 2, 3, 4], min_length=1)
    test_on: list[DatasetOrPath] = []
    label_map: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _trains_under_its_name(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(given.get("train"), Mapping):
            return {**given, "train": {**given["train"], "model": given.get("name")}}
        return given

    @model_validator(mode="after")
    def _varies_something(self) -> Self:
        if empty := [key for key, values in self.vary.items() if not values]:
            raise ValueError(f"vary gives no values for {short_list(empty)}")
        if self.train.to or self.train.delta:
            raise ValueError("a sweep keeps no predictions, so its training takes no to and no delta")
        return self


class Compare(Job):
    kind: Literal["compare"] = "compare"
    dataset: DatasetOrPath
    model: ModelReference
    by: str
    sample: str
    reference: str | None = None
    paired_by: str | None = None
    covariates: Commas = []
    level: Texts = []
    count: Counted = "cell_type"
    transform: Literal["logit", "arcsin"] = "logit"
    where: Texts = []
    to: str | None = None

    NO_EFFECT_ON_RESULT = ("dataset", "model", "to")


class Relabel(Job):
    kind: Literal["relabel"] = "relabel"
    dataset: DatasetOrPath
    labels: str
    label_column: str | None = None
    by: Commas = []

    NO_EFFECT_ON_RESULT = ("dataset", "labels")


KINDS: dict[str, type[Job]] = {
    "train": Train, "annotate": Annotate, "annotate-new": AnnotateNew, "sweep": Sweep, "compare": Compare,
    "relabel": Relabel,
}  # fmt: skip


def ingest_kinds() -> dict[str, type[Ingest]]:
    return {f"ingest-{each.name}": each.ingest_spec for each in families()}


def check_keys(given: list[str], known: list[str], noun: str) -> None:
    for key in given:
        if key not in known:
            close = get_close_matches(key.lower(), known, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(sorted(known))}."
            raise InputError(f"unknown {noun} {key!r}. {remedy}")
        if given.count(key) > 1:
            raise InputError(f"the {noun} {key!r} is given twice. Keep one.")


def parse_spec(given: Mapping[str, Any], origin: str) -> Job:
    """`origin` names the file or the command in messages."""
    if SECRET_IN_URL.search(str(given)):
        raise InputError(f"{origin}: an address holds credentials. Give them through the standard AWS settings.")
    kinds = {**ingest_kinds(), **KINDS}
    if str(given.get("kind")) not in kinds:
        raise InputError(f"{origin}: kind is {given.get('kind', 'missing')}. Use one of: {', '.join(kinds)}.")
    try:
        return kinds[given["kind"]].model_validate(given)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe(error)}") from None


def parse_settings(shape: type[Settings], preset: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """A family's settings dataclass, from a preset and the user's changes to it."""
    overrides = {key.replace("-", "_"): value for key, value in overrides.items()}
    check_keys(list(overrides), list(shape.__annotations__), "setting")
    try:
        return pydantic.TypeAdapter(shape).validate_python({**preset, **overrides})
    except ValidationError as error:
        raise InputError(f"settings: {_describe(error)}") from None


def with_value(given: Mapping[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """A copy of a spec's content with `a.b.c` set."""
    key, _, rest = dotted_key.strip().partition(".")
    key = key.replace("-", "_")
    copy = {str(name).replace("-", "_"): item for name, item in given.items()}
    inner = copy.get(key) or {}
    if rest and not isinstance(inner, Mapping):
        raise InputError(f"{key} has no keys of its own, so {dotted_key} cannot be set. Set {key} whole.")
    return {**copy, key: with_value(inner, rest, value) if rest else value}


def _describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if problem["type"] == "missing":
            problems.append(f"{key} is missing; add it.")
        else:
            problems.append(f"{key} is {problem['input']!r}, but {message}." if key else f"{message}.")
    return " ".join(problems)

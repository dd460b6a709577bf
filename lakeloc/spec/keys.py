"""What all jobs share: the kinds of values, the check of their keys, and the keys that a family adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from lakeloc.errors import InputError
from lakeloc.lake.names import check_name, is_location, is_path, split_reference
from lakeloc.spec.paths import NAME_OR_FOLDER, NAME_OR_SOURCE, SOURCE, TablePath, table_paths


def _check_dataset(text: str) -> str:
    """Refuses a dataset that is neither a path, nor a valid name with an optional version."""
    if not is_path(text):
        split_reference(text)
    return text


def _check_model(text: str) -> str:
    """Refuses a model that is neither a path or URL, nor a valid name with an optional version."""
    if not is_location(text):
        split_reference(text)
    return text


def as_list(value: Any) -> Any:
    """Lets one text stand for a list of one."""
    return [value] if isinstance(value, str) else value


def split_at_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(check_name)]
DatasetOrPath = Annotated[str, AfterValidator(_check_dataset), NAME_OR_SOURCE]
StoredDataset = DatasetOrPath
"""A dataset's name, or the path that it was read from."""
ModelReference = Annotated[str, AfterValidator(_check_model), NAME_OR_FOLDER]
Texts = Annotated[list[str], BeforeValidator(as_list)]
SourcePaths = Annotated[Texts, SOURCE]
Commas = Annotated[list[str], BeforeValidator(split_at_commas)]
Positive = Annotated[int, Field(ge=1)]


def check_keys(given: list[str], known: list[str], noun: str) -> None:
    """Refuses a key that is unknown, with the nearest known one, or that is given twice."""
    for key in given:
        if key not in known:
            close = get_close_matches(key.lower(), known, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(sorted(known))}."
            raise InputError(f"unknown {noun} {key!r}. {remedy}")
        if given.count(key) > 1:
            raise InputError(f"the {noun} {key!r} is given twice. Keep one.")


class Strict(BaseModel):
    """Keys that may be spelled as flags, among which an unknown one is refused."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True)

    @classmethod
    def key_names(cls, known: "FamilyKeys | None" = None) -> list[str]:
        """Returns the keys that a job file may give here."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _check_spelling(cls, given: Any, info: ValidationInfo) -> Any:
        """Gives the keys `_` for the `-` of flags, refuses unknown ones, and drops the empty ones."""
        if not isinstance(given, Mapping):
            return given
        names = [str(key).replace("-", "_") for key in given]
        is_checked_already = info.context is None and cls.model_config.get("extra") == "allow"
        if not is_checked_already:
            check_keys(names, cls.key_names(info.context), "key")
        # An empty key is an absent one.
        return {name: value for name, value in zip(names, given.values(), strict=True) if value is not None}


class FamilyOptions(Strict):
    """The keys that one family adds to a kind of job that all families have."""


@dataclass(frozen=True)
class FamilyKeys:
    """The families' own keys, which a spec is handed when it is parsed."""

    ingests: Mapping[str, type["Ingest"]]
    """By kind of ingest."""
    options: Mapping[str, Sequence[type[FamilyOptions]]]
    """By the kind of job that they are added to."""


Options = TypeVar("Options", bound=FamilyOptions)


class WithFamilyOptions(Strict):
    """Keys among which a family's own options may stand. Those are kept only where they differ from their defaults."""

    model_config = ConfigDict(extra="allow")
    OPTIONS_OF: ClassVar[str]
    """The kind of job whose options it takes."""

    @classmethod
    def key_names(cls, known: FamilyKeys | None = None) -> list[str]:
        classes = known.options.get(cls.OPTIONS_OF, ()) if known else ()
        return [*super().key_names(), *(name for options in classes for name in options.model_fields)]

    @model_validator(mode="after")
    def _check_family_options(self, info: ValidationInfo) -> Self:
        """The family shows only once the data is seen, so each option is checked by the family that has it."""
        if info.context:
            checked: dict[str, Any] = {}
            for options in info.context.options.get(self.OPTIONS_OF, ()):
                checked |= self.options(options).model_dump(exclude_defaults=True)
            self.__pydantic_extra__ = checked
        return self

    @property
    def family_keys(self) -> dict[str, Any]:
        """The families' options that were given, by name."""
        return self.model_extra or {}

    def options(self, options: type[Options]) -> Options:
        """Returns one family's options."""
        given = {key: value for key, value in self.family_keys.items() if key in options.model_fields}
        return options.model_validate(given)


class Job(Strict):
    """The keys of every job: its kind, and where it runs."""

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
        """Returns a copy with these keys changed. They are not checked."""
        return self.model_copy(update=changes)

    def result_options(self) -> dict[str, Any]:
        """Returns the options that change the result. Defaults are left out, so a new option renames no old run."""
        return self.model_dump(exclude={*Job.model_fields, *self.NO_EFFECT_ON_RESULT}, exclude_defaults=True)

    def placement(self) -> dict[str, Any]:
        """Returns the keys that say where to run, for the jobs that this one starts."""
        return self.model_dump(include={"engine", "workers", "device", "wait_for_nodes_seconds"}, exclude_defaults=True)

    def tables(self) -> list[str]:
        """Returns the paths of the user's tables that the job names, such as a table of labels."""
        return list(table_paths(self))


class Ingest(Job):
    """The keys of every family's ingest."""

    name: Name
    sources: SourcePaths = []
    labels: TablePath = None
    where: Texts = []
    if_missing: str | None = None
    downloads: dict[str, Texts] = {}
    """For a source, the addresses of the files to download if it holds none."""
    append: bool = False
    drop: Texts = []
    fresh: bool = False
    """Start the dataset anew, without its corrections, its drops and the files that were appended."""

    NO_EFFECT_ON_RESULT: ClassVar[tuple[str, ...]] = ("if_missing", "downloads", "fresh")

    @property
    def family(self) -> str:
        return self.kind.removeprefix("ingest-")


def _check_ingest_keys(given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """Checks the keys of an ingest inside another job, each by every family that has it."""
    if info.context is None:
        return given
    keys = {key.replace("-", "_"): value for key, value in given.items()}
    specs = info.context.ingests
    checked = {}
    if "kind" in keys:
        kind = str(keys["kind"])
        check_keys([kind], list(specs), "kind of ingest")
        specs = {kind: specs[kind]}
        checked["kind"] = kind
    check_keys(list(keys), sorted({key for spec in specs.values() for key in spec.model_fields}), "key")

    for spec in specs.values():
        of_spec = {key: value for key, value in keys.items() if key in spec.model_fields and value not in (None, [])}
        parsed = spec.model_validate({"sources": ["any"]} | of_spec | {"name": "any"})
        checked |= parsed.model_dump(include=of_spec.keys() - {"name"}, exclude_defaults=True)
    return checked


IngestKeys = Annotated[dict[str, Any], AfterValidator(_check_ingest_keys)]

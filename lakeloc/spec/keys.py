"""What all jobs share: the kinds of values, the check of their keys, and the keys of an ingest."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lakeloc.contracts import InputError
from lakeloc.families import families
from lakeloc.lake.names import check_name, is_location, is_path, split_reference


def _check_reference(text: str) -> str:
    split_reference(text)
    return text


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(check_name)]
DatasetOrPath = Annotated[str, AfterValidator(lambda text: text if is_path(text) else _check_reference(text))]
ModelReference = Annotated[str, AfterValidator(lambda text: text if is_location(text) else _check_reference(text))]
Texts = Annotated[list[str], BeforeValidator(listed)]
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

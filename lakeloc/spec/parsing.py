"""From a job file's content to its spec, with messages for what is wrong."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic
from pydantic import ValidationError

from lakeloc.errors import InputError
from lakeloc.spec.keys import FamilyKeys, Strict, check_keys
from lakeloc.storage import SECRET_IN_URL

Settings = TypeVar("Settings")
Spec = TypeVar("Spec", bound=Strict)


def parse_as(kind: type[Spec], given: Mapping[str, Any], origin: str, known: FamilyKeys | None = None) -> Spec:
    """Checks a job's content against its kind. `origin` names the file or the command in messages."""
    if SECRET_IN_URL.search(str(given)):
        raise InputError(f"{origin}: an address holds credentials. Give them through the standard AWS settings.")
    try:
        return kind.model_validate(given, context=known)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe(error)}") from None


def parse_settings(shape: type[Settings], preset: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Builds a family's settings dataclass from a preset and the user's changes to it."""
    overrides = {key.replace("-", "_"): value for key, value in overrides.items()}
    check_keys(list(overrides), list(shape.__annotations__), "setting")
    try:
        return pydantic.TypeAdapter(shape).validate_python({**preset, **overrides})
    except ValidationError as error:
        raise InputError(f"settings: {_describe(error)}") from None


def with_value(given: Mapping[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """Returns a copy of a job's content in which a key such as `settings.steps` is set."""
    key, _, rest = dotted_key.strip().partition(".")
    key = key.replace("-", "_")
    copy = {str(name).replace("-", "_"): item for name, item in given.items()}
    inner = copy.get(key) or {}
    if rest and not isinstance(inner, Mapping):
        raise InputError(f"{key} has no keys of its own, so {dotted_key} cannot be set. Set {key} whole.")
    return {**copy, key: with_value(inner, rest, value) if rest else value}


def _describe(error: ValidationError) -> str:
    """Words pydantic's findings as sentences that name each key."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if problem["type"] == "missing":
            problems.append(f"{key} is missing; add it.")
        elif key:
            problems.append(f"{key} is {problem['input']!r}, but {message}.")
        else:
            problems.append(f"{message}.")
    return " ".join(problems)

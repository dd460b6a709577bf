"""From a job file's content to its spec, with messages for what is wrong."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic
from pydantic import ValidationError

from lakeloc.contracts import InputError
from lakeloc.lake.storage import SECRET_IN_URL
from lakeloc.spec.keys import Job, check_keys, ingest_kinds
from lakeloc.spec.kinds import KINDS

Settings = TypeVar("Settings")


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

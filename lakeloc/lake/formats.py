"""How a record is stored: as JSON with a format version of its own kind, which reads the earlier ones."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lakeloc.contracts import Damaged, InputError, short_list
from lakeloc.lake.checksums import checksum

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

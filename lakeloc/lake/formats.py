"""Records as JSON. Each kind has a format version of its own, and reads the earlier ones."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lakeloc.errors import Damaged, InputError, short_list
from lakeloc.storage.checksums import checksum

NEW_TO_THIS_RELEASE = ("extra_forbidden", "unexpected_keyword_argument", "literal_error")
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns a record's fields of one format into those of the next."""


def check_format(stored: int, known: int, what: str) -> None:
    """Refuses a stored format version that is later than the one this release knows."""
    if stored > known:
        raise InputError(f"{what} has format version {stored}, and this lakeloc reads up to {known}. Upgrade lakeloc.")


def _checksum(fields: Mapping[str, Any]) -> int:
    return checksum(json.dumps(fields, sort_keys=True).encode())


def _fields_of_a_later_release(error: Exception) -> list[int | str]:
    """Returns the fields whose name or value this release does not know, unless a required field is missing too."""
    if not isinstance(error, ValidationError):
        return []
    problems = error.errors()
    if any(problem["type"] == "missing" for problem in problems):
        return []
    return [problem["loc"][-1] for problem in problems if problem["type"] in NEW_TO_THIS_RELEASE]


def with_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a record to a format whose new fields all have defaults, which takes no change."""
    return fields


class Fields(BaseModel):
    """A frozen pydantic model that refuses unknown fields: the base of records and of what is nested in them."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, protected_namespaces=())


class Record(Fields):
    """Fields that are stored as one JSON document, with a format version."""

    UPGRADES: ClassVar[Sequence[Upgrade]] = ()
    """The first turns format 1 into format 2, and so on. A record gains or changes a field only by one more."""

    HAS_CHECKSUM: ClassVar[bool] = False
    """Whether the record is stored with a checksum of its own fields."""

    @classmethod
    def class_for(cls, fields: Mapping[str, Any]) -> type[Any]:
        """Returns the class that parses these stored fields. A subclass may choose another one than itself."""
        return cls

    @classmethod
    def parse(cls, content: bytes | str, what: str) -> Self:
        """Checks a stored record, and upgrades it to this release's format. `what` names it in errors."""
        try:
            fields = dict(json.loads(content))
            version = int(fields.pop("format_version", 1))
            record_class = cls.class_for(fields)
            check_format(version, 1 + len(record_class.UPGRADES), what)

            stored_checksum = fields.pop("checksum", None)
            if stored_checksum not in (None, _checksum(fields)):
                raise ValueError("the checksum differs")

            for upgrade in record_class.UPGRADES[version - 1 :]:
                fields = upgrade(fields)
            return record_class.model_validate(fields)
        except (ValueError, TypeError) as error:
            unknown = _fields_of_a_later_release(error)
            if unknown:
                raise InputError(f"{what} has {short_list(unknown)} from a later release. Upgrade lakeloc.") from None
            raise Damaged(f"{what} is damaged, has been edited, or is not lakeloc's. Copy it again.") from error

    def encoded(self) -> bytes:
        """Returns the JSON that is stored: the format version, the fields, and any checksum."""
        fields = self.model_dump(mode="json")
        document = {"format_version": 1 + len(self.UPGRADES), **fields}
        if self.HAS_CHECKSUM:
            document["checksum"] = _checksum(fields)
        return json.dumps(document).encode()

"""Marks on the keys whose values are paths. A key is marked once, where it is declared.

The command line then makes a typed path whole, a cluster checks that it sees it, and a run's id counts a table's stamp.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from lakeloc.lake.names import is_location, is_path


@dataclass(frozen=True)
class PathMark:
    """The role of a key's path, and the test that tells a path from a name where the key takes both."""

    role: Literal["source", "table", "output"]
    """A table is a small file of the user's that decides the result. A source is any other input."""
    is_path: Callable[[str], bool] = lambda _: True


SOURCE = PathMark("source")
NAME_OR_SOURCE = PathMark("source", is_path)
NAME_OR_FOLDER = PathMark("source", is_location)

TablePath = Annotated[str | None, PathMark("table")]
OutputPath = Annotated[str | None, PathMark("output")]


def mark_of(field: FieldInfo) -> PathMark | None:
    """Returns the `PathMark` of a job key's field, or None if the key never holds a path."""
    return next((mark for mark in field.metadata if isinstance(mark, PathMark)), None)


def table_paths(keys: BaseModel) -> Iterator[str]:
    """Yields the path in each key that names a table."""
    for name, field in type(keys).model_fields.items():
        mark = mark_of(field)
        value = getattr(keys, name)
        if mark and mark.role == "table" and value and mark.is_path(value):
            yield value

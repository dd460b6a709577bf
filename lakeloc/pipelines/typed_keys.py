"""Values that a user gives on the command line or in Python, where a path starts at the working folder."""

import os
from typing import Any

from lakeloc import storage
from lakeloc.lake.root import Lake
from lakeloc.pipelines.kinds import path_marks
from lakeloc.pipelines.naming import typed_path


def with_whole_paths(lake: Lake, key: str, value: Any) -> Any:
    """Returns a key's value with any path in it made whole. The key may be nested, as `ingest.labels` is."""
    if isinstance(value, list | tuple):
        return [with_whole_paths(lake, key, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)

    mark = path_marks().get(key.rpartition(".")[2].replace("-", "_"))
    if not mark or not isinstance(value, str) or not mark.is_path(value):
        return value
    if storage.SECRET_IN_URL.search(value):  # the spec refuses it, without repeating it
        return value
    return output_path(value) if mark.role == "output" else typed_path(lake, value)


def output_path(path: str | os.PathLike[str]) -> str:
    """Returns the whole URL of a file to write."""
    return storage.resolve(os.fspath(path), os.getcwd())

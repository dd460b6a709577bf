"""Cell types and protein locations, as batch jobs on a data lake."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = ["InputError", "LakelocError", "compare", "load_model", "read_table", "run", "train"]

if TYPE_CHECKING:
    from lakeloc.api import compare, load_model, read_table, run, train
    from lakeloc.contracts import InputError, LakelocError


def __getattr__(name: str) -> Any:
    # Lazy, so that `lakeloc --help` and Ray's workers load only what they use.
    if name not in __all__:
        raise AttributeError(f"module 'lakeloc' has no attribute {name!r}")
    return getattr(import_module("lakeloc.contracts" if name.endswith("Error") else "lakeloc.api"), name)

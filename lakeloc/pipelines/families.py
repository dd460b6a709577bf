"""The model families. Each has a `family` module with the same names; it is imported only when it is used."""

from importlib import import_module
from typing import Any

FAMILIES = {"cells": "lakeloc.cells.family", "images": "lakeloc.images.family"}


def family(name: str) -> Any:
    return import_module(FAMILIES[name])

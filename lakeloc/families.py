"""The families that lakeloc has. Importing this module makes their formats known to the lake."""

from typing import Any

from lakeloc.cells.family import Cells
from lakeloc.family import Family
from lakeloc.images.family import Images
from lakeloc.lake.records import registry
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.spec import Ingest

AnyFamily = Family[Ingest, DatasetManifest, ModelCard]
REGISTERED: dict[str, AnyFamily] = {}


def register(new: Family[Any, Any, Any]) -> None:
    """Adds a family. The first is taken where nothing tells which is meant."""
    REGISTERED[new.name] = new
    registry.register(new.formats)


def family(name: str) -> AnyFamily:
    """Returns the family of that name, and refuses one that only a later release has."""
    return REGISTERED[registry.formats_of(name).name]


def families() -> list[AnyFamily]:
    return list(REGISTERED.values())


register(Cells())
register(Images())

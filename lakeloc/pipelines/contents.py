"""Showing, removing and checking what a lake holds, by the names and paths that a user types."""

from collections.abc import Iterator

from lakeloc import storage
from lakeloc.families import families
from lakeloc.lake.models.stored import CARD, StoredModel
from lakeloc.lake.names import is_path
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep.removal import Removal, plan_removal
from lakeloc.pipelines.naming import stored_name, typed_path
from lakeloc.results import overview
from lakeloc.results.verification import Verification


def description(lake: Lake, name: str) -> Iterator[str]:
    """Returns the lines of `lakeloc show` for a dataset or a model, given by its name or its path."""
    if not is_path(name):
        return overview.show(lake, name)
    url = lake.resolve(typed_path(lake, name))
    is_model = storage.is_hub(url) or url.startswith("celltypist://") or url.lower().endswith(".pkl")
    if is_model or (not storage.is_catalogue(url) and storage.exists(f"{url}/{CARD}")):
        return overview.show_exported(StoredModel.at(url))
    return overview.show(lake, stored_name(lake, name))


def plan_removal_of(lake: Lake, name: str, kind: str | None) -> Removal:
    """Plans the removal of a dataset or a model. A path means the dataset that was read from it."""
    if is_path(name):
        return plan_removal(lake, stored_name(lake, name), "dataset")
    return plan_removal(lake, name, kind)


def verification(lake: Lake) -> Verification:
    """Returns a check of the whole lake that has not started yet."""
    return Verification(lake, {data_family.name: data_family.decode_part for data_family in families()})

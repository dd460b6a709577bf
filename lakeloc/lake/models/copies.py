"""A lake's copies of the models that it did not train, by which their results outlive them.

A copy has the card and the tables that a report shows. Another tool's model is kept whole, as it was converted.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from lakeloc.errors import InputError, StorageError
from lakeloc.lake.models.stored import CARD, WEIGHTS, StoredModel, ready_made, retired
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.registry import result_tables
from lakeloc.lake.root import STATE, Lake

CONVERTED = f"{STATE}/converted-models"
READY_MADE = f"{STATE}/ready-made-models"
EXPORTED = f"{STATE}/exported-models"


def keep_copy(lake: Lake, model: StoredModel[Any]) -> None:
    """Copies into the lake what a result needs of a model from outside it, unless that is there already."""
    if model.number:
        return
    if model.converted:
        shelf = CONVERTED
    elif model.title:
        shelf = READY_MADE
    else:
        shelf = EXPORTED
    folder = f"{shelf}/{model.weights_sha256}"
    if lake.exists(f"{folder}/{CARD}"):
        return
    names = [f"{table}.parquet" for table in model.card.tables if table in result_tables()]
    for name in model.converted or names:
        if name != CARD:
            lake.write(f"{folder}/{name}", model.read(name))
    lake.write(f"{folder}/{CARD}", model.read(CARD))  # last, since it marks the copy as whole


def was_ready_made(lake: Lake, weights_sha256: str) -> bool:
    """Whether these weights are those of a ready-made model, of this release or an earlier one."""
    is_kept = lake.exists(f"{READY_MADE}/{weights_sha256}/{CARD}")
    return is_kept or any(model.weights_sha256 == weights_sha256 for model in retired())


def model_of_result(lake: Lake, name: str, weights_sha256: str | None, reference: str) -> StoredModel[ModelCard]:
    """Opens the model from outside the lake that made a result, or what is kept of it if it has gone or changed.

    The result is published under `name`, and its job called the model `reference`.
    """
    namesakes = [StoredModel.at(folder) for shipped, folder in ready_made().items() if name.startswith(shipped)]
    for model in [*namesakes, *retired()]:  # not by name, since the lake may have a model of that name by now
        if model.weights_sha256 == weights_sha256:
            return replace(model, title=model.card.name)

    if copy := _copy_in(lake, CONVERTED, name, weights_sha256) or _copy_in(lake, READY_MADE, name, weights_sha256):
        return copy
    if copy := _copy_in(lake, EXPORTED, name, weights_sha256):
        with suppress(InputError, StorageError):
            original = StoredModel.open(lake, reference)
            if original.weights_sha256 == weights_sha256:
                return original
        return copy

    original = StoredModel.open(lake, reference)
    if weights_sha256 not in (None, original.weights_sha256):
        raise InputError(f"{original} has changed since it made the results of {name}. Annotate again.")
    return original


def _copy_in(lake: Lake, shelf: str, name: str, weights_sha256: str | None) -> StoredModel[ModelCard] | None:
    folder = f"{shelf}/{weights_sha256}"
    if not lake.exists(f"{folder}/{CARD}"):
        return None
    return replace(StoredModel.at(lake.url(folder)), title=name, has_weights=lake.exists(f"{folder}/{WEIGHTS}"))

"""Which rows of a dataset a model has met in training, however the dataset has changed since."""

from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.evaluation.splits import OTHER, TRAIN, VALIDATION
from lakeloc.lake.models.stored import SPLITS, StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.identities import row_identities, values_of_same_rows
from lakeloc.lake.records.versions import DATASET, MODEL, find
from lakeloc.lake.root import Lake


def splits_table(dataset: Dataset[Any], splits: np.ndarray) -> pa.Table:
    """Returns what a model stores of its training: each row's split, and its identity."""
    return row_identities(dataset).add_column(0, "split", [splits])


def splits_of(dataset: Dataset[Any], model: StoredModel[Any]) -> np.ndarray:
    """Returns each row's split in the model's training, or OTHER. What its parent has learned from counts too."""
    splits = _own_splits(dataset, model)
    parent = _parent_in_lake(dataset.lake, model)
    if parent:
        inherited = splits_of(dataset, parent)
        was_learned = np.isin(inherited, (TRAIN, VALIDATION)) & (splits != TRAIN)
        splits[was_learned] = inherited[was_learned]
    return splits


def _own_splits(dataset: Dataset[Any], model: StoredModel[Any]) -> np.ndarray:
    """Returns each row's split in this model's own training, or OTHER for a row that was not in it."""
    no_row_is_known = np.full(dataset.manifest.n_rows, OTHER, np.int8)
    if not model.number:
        return no_row_is_known
    stored = model.table(SPLITS)
    splits = stored["split"].to_numpy()
    trained_on = model.card.dataset
    if trained_on.run == dataset.manifest.run:
        return splits.copy()

    if "part" not in stored.column_names:  # before format 3, only the dataset itself tells its rows
        if not find(dataset.lake, DATASET, str(trained_on)):
            return no_row_is_known
        stored = row_identities(Dataset.open(dataset.lake, str(trained_on)))
    return values_of_same_rows(stored, splits, dataset, OTHER)


def _parent_in_lake(lake: Lake, model: StoredModel[Any]) -> StoredModel[Any] | None:
    parent = model.card.parent
    if not model.number or not parent or is_location(parent.model):
        return None
    version = find(lake, MODEL, parent.model)
    return StoredModel.of(lake, version) if version and version.manifest.run == parent.run else None

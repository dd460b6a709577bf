"""Matching the cells of a user's own file to the rows of a dataset."""

import numpy as np
import pandas as pd

from lakeloc import console
from lakeloc.cells.ingest.cell_ids import match_ids
from lakeloc.cells.store.sample_names import sample_columns
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import column_key


def _samples_in_obs(obs: pd.DataFrame, dataset_samples: np.ndarray) -> np.ndarray | None:
    """Returns each cell's sample, from the first likely column of `obs` that names any of the dataset's samples."""
    for column in sample_columns(obs.columns):
        samples = obs[column].astype(str).map(column_key).to_numpy()
        if set(samples) & set(dataset_samples):
            return samples
    return None


def _match_within_samples(
    ids: np.ndarray, samples: np.ndarray, cells: pd.DataFrame, dataset_samples: np.ndarray
) -> np.ndarray:
    """Returns the row in `cells` of each of the user's ids, or -1. An id is looked for only in its own sample."""
    rows = np.full(len(ids), -1)
    for sample in set(samples) & set(dataset_samples):
        candidates = np.flatnonzero(dataset_samples == sample)
        key_column = "id" if cells["id"].iloc[candidates].is_unique else "name"
        in_sample = samples == sample
        positions, _ = match_ids(ids[in_sample], cells[key_column].iloc[candidates])
        rows[in_sample] = np.where(positions >= 0, candidates[positions], -1)
    return rows


def dataset_rows(obs: pd.DataFrame, cells: pd.DataFrame, user_file: str) -> np.ndarray:
    """Returns the dataset's row of each cell in the user's `obs`, or -1 for a cell that the dataset lacks.

    Cells are joined by sample and barcode, or by name alone where no column of the user's holds the samples.
    `cells` comes from `named_cells`.
    """
    ids = obs.index.astype(str).to_numpy()
    dataset_samples = cells["sample"].fillna("").map(column_key).to_numpy()
    if np.array_equal(ids, cells["id"]) and cells["id"].is_unique:
        return np.arange(len(ids))

    samples = _samples_in_obs(obs, dataset_samples)
    if samples is None:
        rows, _ = match_ids(ids, cells["name"])
    else:
        rows = _match_within_samples(ids, samples, cells, dataset_samples)

    matched = rows[rows >= 0]
    n_unmatched = len(rows) - len(matched)
    has_repeats = len(np.unique(matched)) < len(matched)
    is_ambiguous = samples is None and not cells["id"].is_unique and n_unmatched > 0
    if not len(matched) or has_repeats or is_ambiguous:
        raise InputError(
            f"The cells of {user_file} ({short_list(ids[:3])}) cannot be matched one to one with the dataset's "
            f"({short_list(cells['name'][:3])}). Keep their barcodes, and give obs a sample column with its samples."
        )
    if n_unmatched:
        console.warn(f"{n_unmatched:,} cells of {user_file} are not in the dataset, and get no label.")
    return rows

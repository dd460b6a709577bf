"""The columns that predictions have in an AnnData's `obs`."""

from collections.abc import Container, Iterable

import numpy as np
import pandas as pd

from lakeloc import console
from lakeloc.cells.results.counting import count_corrected
from lakeloc.cells.store.frames import EXPORTED, with_joined_doublet_types
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.predictions import Predictions


def free_prefix(obs: Container[str]) -> str:
    """Returns the first of lakeloc, lakeloc2, ... under which `obs` has no column of predictions yet."""
    prefix = "lakeloc"
    number = 1
    while any(f"{prefix}_{name}" in obs for name in EXPORTED):
        number += 1
        prefix = f"lakeloc{number}"
    return prefix


def add_predictions(
    obs: pd.DataFrame, predictions: Predictions[CellManifest], rows: np.ndarray
) -> tuple[str, pd.DataFrame]:
    """Returns the prefix of the new columns, and `obs` with them. `rows` has each cell's row in the dataset, or -1."""
    calls = (
        with_joined_doublet_types(predictions.read(columns=["row", *EXPORTED]))
        .to_pandas(strings_to_categorical=True)
        .set_index("row")
    )
    calls = calls.dropna(axis=1, how="all").reindex(rows)
    for flag in calls.columns.intersection(["is_unknown", "is_corrected"]):
        calls[flag] = calls[flag].astype("boolean" if calls[flag].hasnans else bool)

    prefix = free_prefix(obs)
    say_where(predictions, prefix, calls["quality"].dropna().unique() if "quality" in calls else [])
    new_columns = {f"{prefix}_{name}": column.array for name, column in calls.items()}
    return prefix, obs.assign(**new_columns)


def say_where(predictions: Predictions[CellManifest], prefix: str, qualities: Iterable[str]) -> None:
    """Tells the user which column holds the labels, and which barcodes have none."""
    n_corrected = count_corrected(predictions)
    corrections = f", with the corrections of {n_corrected:,} cells" if n_corrected else ""
    console.say(f"The labels are in obs['{prefix}_final_type']{corrections}")
    if set(qualities) - {"ok"}:
        console.say(f"Barcodes that are no good cells have none, and obs['{prefix}_quality'] says why")

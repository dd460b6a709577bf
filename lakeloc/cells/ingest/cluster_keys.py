"""The columns by which a sheet names a cluster, and which a dataset's metadata does not have."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc.cells.store.records import PREDICTIONS, CellManifest
from lakeloc.errors import InputError
from lakeloc.lake.commits.tables import read_footer
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.identities import row_identities, values_of_same_rows
from lakeloc.results.predictions import Predictions
from lakeloc.storage import basename

SOURCE_FILE = "source_file"
"""The column with the short name of a cluster's file, where a file holds several samples."""
AUTO_CLUSTER = "auto_cluster"
"""The column of the clusters that lakeloc has found. They belong to one run, and so their keys say which."""
AUTOMATIC_KEY = re.compile(r"c\d+_([0-9a-f]{8})[0-9a-f]*")

AutomaticKeys = Callable[[Predictions], pa.Table]
"""Gives the `row` of each cell in a result's automatic clusters, with its cluster's `key` as a dictionary."""


def key_columns(dataset: Dataset[CellManifest], columns: Sequence[str]) -> pd.DataFrame:
    """Reads columns of the metadata, and SOURCE_FILE, as categories."""
    manifest = dataset.manifest
    cells = dataset.categories(columns).to_pandas()
    if SOURCE_FILE in columns and SOURCE_FILE not in manifest.columns:
        files = pd.Categorical([manifest.sample_of(part) for part in manifest.parts])
        cells[SOURCE_FILE] = files.repeat([part.n_rows for part in manifest.parts])
    return cells


def automatic_clusters(
    dataset: Dataset[CellManifest], keys: pd.Index, sheet: str, automatic_keys: AutomaticKeys
) -> pd.Index:
    """Returns the key of each cell's cluster, in the run that a sheet's keys are of. A newer cell has none."""
    runs = {match[1] for match in map(AUTOMATIC_KEY.fullmatch, keys) if match}
    result = _result_of_run(dataset, runs.pop()) if len(runs) == 1 else None
    if result:
        cells = automatic_keys(result)
        known = cells["key"].combine_chunks()
        all_keys = known.dictionary.to_pylist()
        if keys.isin(all_keys).any():
            identities = row_identities(result.dataset).take(cells["row"])
            numbers = values_of_same_rows(identities, known.indices.to_numpy(), dataset, -1)
            return pd.Index(np.array([*all_keys, ""], object)[numbers])
    remedy = "Write the sheet again with `lakeloc export --review`, and leave that column as it is."
    raise InputError(f"{sheet}: {AUTO_CLUSTER} does not name the clusters of one result of {dataset.name}. {remedy}")


def _result_of_run(dataset: Dataset[CellManifest], start_of_run: str) -> Predictions | None:
    lake = dataset.lake
    for path in lake.files(f"history/{PREDICTIONS.name}/dataset={dataset.name}"):
        footer = read_footer(lake, path) if basename(path).startswith(start_of_run) else None
        if footer:
            model = path.split("/")[-2].removeprefix("model=")
            return Predictions.of_footer(lake, dataset.name, model, footer)
    return None

"""The clusters of `--vote-by auto` in a sheet to review. They belong to one run, and so their names say which."""

import re

import numpy as np
import pandas as pd

from lakeloc.cells.store.records import PREDICTIONS, CellManifest
from lakeloc.errors import InputError
from lakeloc.lake.commits.tables import read_footer
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.identities import row_identities, values_of_same_rows
from lakeloc.results.predictions import Predictions
from lakeloc.storage import basename

AUTO_CLUSTER = "auto_cluster"
"""The sheet's column of their names."""
CLUSTER_NAME = re.compile(r"c\d+_([0-9a-f]{8})")


def cluster_name(number: str, run: str) -> str:
    """Returns the name of a run's cluster in a sheet, in a form that a spreadsheet leaves as it is."""
    return f"c{number}_{run[:8]}"


def clusters_in_sheet(dataset: Dataset[CellManifest], names: pd.Index, sheet: str) -> pd.Index:
    """Returns the name of each cell's cluster, in the run that a sheet's names are of. A newer cell has none."""
    runs = {match[1] for match in map(CLUSTER_NAME.fullmatch, names) if match}
    result = _result_of_run(dataset, runs.pop()) if len(runs) == 1 else None
    if not result:
        remedy = "Write the sheet again with `lakeloc export --review`, and leave that column as it is."
        raise InputError(
            f"{sheet}: {AUTO_CLUSTER} does not name the clusters of one result of {dataset.name}. {remedy}"
        )

    calls = result.read(columns=["row", "cluster"]).drop_null()
    identities = row_identities(result.dataset).take(calls["row"])
    numbers = values_of_same_rows(identities, calls["cluster"].cast("int32").to_numpy(), dataset, -1)
    all_names = [cluster_name(str(number), result.footer.run) for number in range(numbers.max() + 1)]
    return pd.Index(np.array([*all_names, ""], object)[numbers])


def _result_of_run(dataset: Dataset[CellManifest], start_of_run: str) -> Predictions | None:
    lake = dataset.lake
    for path in lake.files(f"history/{PREDICTIONS.name}/dataset={dataset.name}"):
        footer = read_footer(lake, path) if basename(path).startswith(start_of_run) else None
        if footer:
            model = path.split("/")[-2].removeprefix("model=")
            return Predictions.of_footer(lake, dataset.name, model, footer)
    return None

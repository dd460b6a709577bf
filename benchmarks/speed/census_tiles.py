"""What `train-census` reads of a dataset the size of the Human Lung Cell Atlas, counted from simulated metadata.

Beside each sample stands the even one from all tiles. A linear classifier learns both from simulated expression, in
which every donor shifts every type, and is scored on new donors.
"""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score

from benchmarks.common import markdown, publish
from lakeloc.cells.ingest.census import selection
from lakeloc.cells.ingest.census.selection import TERM
from lakeloc.cells.ingest.census.sources import BYTES_FETCHED_PER_VALUE, BYTES_STORED_PER_VALUE
from tests.census_builder import lung_metadata, sampled_rows, values_read

ATLASES = {
    "585,000, shuffled": {},
    "585,000, by donor": {"shuffled": False},
    "2.3 million, shuffled": {"n_cells": 2_282_447, "n_donors": 484},
    "2.3 million, by donor": {"n_cells": 2_282_447, "n_donors": 484, "shuffled": False},
}
N_TYPES, N_FEATURES, N_NEW_DONORS, MOST_DONORS = 50, 50, 200, 500


def macro_f1(sample):
    rng = np.random.default_rng(0)
    shifts = rng.normal(0, 0.5, (N_TYPES, MOST_DONORS + N_NEW_DONORS, N_FEATURES))
    means = rng.normal(0, 0.7, (N_TYPES, 1, N_FEATURES)) + shifts

    def cells(types, donors):
        return means[types, donors] + rng.normal(0, 1, (len(types), N_FEATURES))

    new_types, new_donors = np.indices((N_TYPES, N_NEW_DONORS)).reshape(2, -1)
    new_cells = cells(new_types, MOST_DONORS + new_donors)
    types, donors = (sample[name].cat.codes.to_numpy() for name in (TERM, "donor_id"))
    model = LinearDiscriminantAnalysis().fit(cells(types, donors), types)
    return f1_score(new_types, model.predict(new_cells), average="macro")


def measures(obs):
    with tempfile.TemporaryDirectory() as scratch:
        rows_of_files = sampled_rows(obs, Path(scratch, "census"))
    sample = obs.iloc[np.concatenate(rows_of_files)]
    read = BYTES_FETCHED_PER_VALUE * values_read(obs, rows_of_files)
    kept = BYTES_STORED_PER_VALUE * sample["nnz"].sum()
    counts = f"{len(sample):,}", sample[TERM].nunique(), sample["donor_id"].nunique()
    return [f"{read / 1e9:.1f}", f"{read / kept:.0f}", *counts, f"{macro_f1(sample):.3f}"]


def main():
    rows = []
    for title, keys in ATLASES.items():
        obs = lung_metadata(**keys)
        of_few_tiles = measures(obs)
        with patch.object(selection, "choose_tiles", lambda counts, *_: np.arange(counts.shape[0])):
            of_all_tiles = measures(obs)
        rows.append([title, *(f"{few} ({every})" for few, every in zip(of_few_tiles, of_all_tiles, strict=True))])
    publish(
        "census-tiles",
        markdown(["cells", "GB read", "times what is kept", "kept", "types", "donors", "macro-F1"], rows),
    )


if __name__ == "__main__":
    main()

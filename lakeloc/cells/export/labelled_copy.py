"""A copy of the user's own h5ad file, with the predictions added."""

import shutil
import warnings
from pathlib import Path

import anndata
import h5py
import hdf5plugin  # noqa: F401  (the user's own file may be compressed with zstd or blosc)
import numpy as np

from lakeloc import storage
from lakeloc.cells.export.hdf5_output import write_h5ad, writing_h5ad
from lakeloc.cells.export.matching import dataset_rows
from lakeloc.cells.export.metadata import named_cells
from lakeloc.cells.export.obs_columns import add_predictions
from lakeloc.cells.formats.anndata_file import LazyFrame
from lakeloc.cells.store.records import CELL_ID, CellManifest
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.errors import errors_naming


def write_labelled_copy(predictions: Predictions[CellManifest], user_file: str, path: Path) -> None:
    """Writes a copy of the user's h5ad file to `path`, with the predictions in `obs` and their provenance in `uns`."""
    _copy_in_current_layout(user_file, path)
    dataset = predictions.dataset
    is_source = dataset.manifest.sources == [user_file]

    with writing_h5ad(path, "r+") as (file, _):
        with errors_naming(user_file):
            is_row_for_row = is_source and _has_the_same_cells(file, dataset)
        if is_row_for_row:
            rows = np.arange(dataset.manifest.n_rows)
        else:
            with errors_naming(user_file), warnings.catch_warnings(action="ignore"):
                obs = anndata.io.read_elem(file["obs"])
            rows = dataset_rows(obs, named_cells(dataset).to_pandas(), user_file)
        add_predictions(file, predictions, rows)


def _copy_in_current_layout(user_file: str, path: Path) -> None:
    """Copies an h5ad file. One from before anndata 0.8 is written anew, since its layout takes no new column."""
    with storage.local_copy(user_file) as source, errors_naming(user_file):
        if source.is_dir():
            raise InputError("it is a folder. Give --onto a file from `write_h5ad`.")
        if storage.is_local(user_file):
            shutil.copyfile(source, path)
        else:
            shutil.move(source, path)

        with h5py.File(path) as file:
            if not {"obs", "var"} <= set(file):
                raise InputError("it is not a whole AnnData: it lacks obs or var. Give --onto one from `write_h5ad`.")
            if "encoding-type" in file.attrs:
                return
        with warnings.catch_warnings(action="ignore"):
            adata = anndata.read_h5ad(path)
    write_h5ad(adata, path)


def _has_the_same_cells(file: h5py.File, dataset: Dataset[CellManifest]) -> bool:
    """Returns whether the file's cells are the dataset's, in the same order. Ids are read a part at a time."""
    obs = LazyFrame(file, "obs")
    if obs.length != dataset.manifest.n_rows:
        return False
    start = 0
    for part in dataset.manifest.parts:
        in_file = np.asarray(obs.index(slice(start, start + part.n_rows)), object)
        if not np.array_equal(in_file, read_index(dataset.lake, part, [CELL_ID])[CELL_ID]):
            return False
        start += part.n_rows
    return True

"""Predictions added to a copy of the user's own h5ad file."""

import shutil
import warnings
from pathlib import Path

import anndata
import h5py
import hdf5plugin  # noqa: F401  (the user's own file may be compressed with zstd or blosc)
import pandas as pd
from anndata.io import write_elem

from lakeloc.cells.results.appending import append_calls, distinct_calls, has_a_call_for_each_cell
from lakeloc.cells.results.hdf5_output import write_h5ad, writing_hdf5
from lakeloc.cells.results.matching import dataset_rows
from lakeloc.cells.results.metadata import cell_names
from lakeloc.cells.results.obs_columns import add_predictions, free_prefix, say_where
from lakeloc.cells.store.frames import EXPORTED
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import InputError
from lakeloc.lake import storage
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.errors import errors_naming


def _copy(user_file: str, path: Path) -> None:
    with storage.local_copy(user_file) as source, errors_naming(user_file):
        if source.is_dir():
            raise InputError("it is a folder. Give --onto a file from `write_h5ad`.")
        if storage.is_local(user_file):
            shutil.copyfile(source, path)
        else:
            shutil.move(source, path)


def write_onto(predictions: Predictions[CellManifest], user_file: str, path: Path) -> None:
    """Writes a copy of the user's h5ad file to `path`, with the predictions in `obs` and their provenance in `uns`."""
    _copy(user_file, path)
    is_source = predictions.dataset.manifest.sources == [user_file]
    with errors_naming(user_file), h5py.File(path) as file:
        if not {"obs", "var"} <= set(file):
            raise InputError("it is not a whole AnnData: it lacks obs or var. Give --onto one from `write_h5ad`.")
        is_legacy = "encoding-type" not in file.attrs
        is_row_for_row = is_source and not is_legacy and has_a_call_for_each_cell(file, predictions)

    with anndata.settings.override(allow_write_nullable_strings=True):
        if is_legacy:
            _rewrite_whole(predictions, user_file, path)
            return
        with writing_hdf5(path, "r+") as (file, _):
            if is_row_for_row:
                prefix = _append_to_obs(file["obs"], predictions)
            else:
                with errors_naming(user_file), warnings.catch_warnings(action="ignore"):
                    obs = anndata.io.read_elem(file["obs"])
                prefix, obs = _match_and_add(obs, predictions, user_file)
                write_elem(file, "obs", obs)
            if "uns" not in file:
                write_elem(file, "uns", {})
            write_elem(file["uns"], prefix, predictions.provenance())


def _append_to_obs(obs: h5py.Group, predictions: Predictions[CellManifest]) -> str:
    """Adds the predictions to the file that they are of, and returns their prefix."""
    distinct = distinct_calls(predictions, EXPORTED)
    prefix = free_prefix(obs)
    qualities = distinct.get("quality")
    say_where(predictions, prefix, qualities.to_pylist() if qualities else [])
    append_calls(obs, predictions, distinct, prefix)
    return prefix


def _match_and_add(
    obs: pd.DataFrame, predictions: Predictions[CellManifest], user_file: str
) -> tuple[str, pd.DataFrame]:
    is_source = predictions.dataset.manifest.sources == [user_file]
    rows = dataset_rows(obs, cell_names(predictions.dataset), user_file, is_source)
    return add_predictions(obs, predictions, rows)


def _rewrite_whole(predictions: Predictions[CellManifest], user_file: str, path: Path) -> None:
    """Adds the predictions to a file from before anndata 0.8, whose layout takes no new column."""
    with errors_naming(user_file), warnings.catch_warnings(action="ignore"):
        adata = anndata.read_h5ad(path)
    prefix, adata.obs = _match_and_add(adata.obs, predictions, user_file)
    adata.uns[prefix] = predictions.provenance()
    write_h5ad(adata, path)

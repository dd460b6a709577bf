"""Predictions in AnnData: with the stored cells, or added to a copy of the user's own file."""

import shutil
import warnings
from functools import reduce
from pathlib import Path

import anndata
import h5py
import hdf5plugin  # noqa: F401  (the user's own file may be compressed with zstd or blosc)
import numpy as np
import pandas as pd
from anndata.io import sparse_dataset, write_elem
from scipy import sparse

from lakeloc import console
from lakeloc.cells.reading.labels import SAMPLE_COLUMNS, match_ids
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.genes import Genes
from lakeloc.cells.store.records import CELL_ID, CellManifest
from lakeloc.contracts import InputError, short_list
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset, column_key, match_column, read_index
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.errors import errors_naming

COLUMNS = (
    "cell_type", "cell_type_id", "confidence", "is_unknown", "second_type", "second_confidence", "voted_type",
    "resolved_type", "resolved_type_id", "resolved_confidence",
)  # fmt: skip


def cell_names(dataset: Dataset[CellManifest]) -> pd.DataFrame:
    """Each cell's id, sample and a name that no other has: the id, or `sample_id` as Seurat merges them."""
    sample = next(filter(None, (match_column(name, dataset.manifest.columns) for name in SAMPLE_COLUMNS)), "sample")
    parts = (read_index(dataset.lake, part, [CELL_ID, sample]).to_pandas() for part in dataset.manifest.parts)
    cells = pd.concat(parts, ignore_index=True).set_axis(["id", "sample"], axis=1)
    names = cells["id"] if cells["id"].is_unique else (cells["sample"] + "_").fillna("") + cells["id"]
    return cells.assign(name=names if names.is_unique else names + "_" + cells.index.astype(str))


def _with_predictions(obs: pd.DataFrame, predictions: Predictions[CellManifest], rows: np.ndarray) -> pd.DataFrame:
    """`rows` has each cell's row in the dataset, or -1."""
    found = predictions.read(columns=["row", *COLUMNS]).to_pandas(strings_to_categorical=True).set_index("row")
    found = found.dropna(axis=1, how="all").reindex(rows)
    found["is_unknown"] = found["is_unknown"].map({True: "True", False: "False"}).astype("category")  # for scanpy
    prefixes = ("lakeloc", *(f"lakeloc{number}" for number in range(2, len(obs.columns) + 3)))
    prefix = next(prefix for prefix in prefixes if not any(f"{prefix}_{name}" in obs for name in COLUMNS))
    console.say(f"The labels are in obs['{prefix}_cell_type']")
    return obs.assign(**{f"{prefix}_{name}": column.array for name, column in found.items()})


def write_dataset(predictions: Predictions[CellManifest], path: Path) -> None:
    """The matrix is written a part at a time; only the metadata and embeddings are held whole."""
    dataset, lake = predictions.dataset, predictions.dataset.lake
    genes = {part.genes: store.read_genes(lake, part) for part in dataset.manifest.parts}
    union = None
    if any(own != genes[dataset.manifest.parts[0].genes] for own in genes.values()):
        union = reduce(Genes.union, genes.values(), Genes([], []))
    if len(kinds := sorted({file.values for file in dataset.manifest.files})) > 1:
        console.warn(f"X holds each file's own values, and they are of several kinds: {short_list(kinds)}.")
    # AnnData loads both index arrays as they are stored, and scikit-learn fails if their types differ.
    index_type = sparse.get_index_dtype(maxval=sum(store.count_values(lake, part) for part in dataset.manifest.parts))
    frames, embeddings = [], []
    with h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for part in dataset.manifest.parts:
            stored = store.read_anndata_part(lake, part)
            matrix = stored.X
            if union:
                matrix = store.Cells(matrix, None).onto(genes[part.genes].positions_in(union), len(union))
                matrix.sum_duplicates()
            if "X" in file:
                sparse_dataset(file["X"]).append(matrix)
            else:
                matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
                write_elem(file, "X", matrix)
            frames.append(stored.obs)
            embeddings.append(dict(stored.obsm))
        with warnings.catch_warnings(action="ignore"):  # pandas, on the types of columns that a part lacks
            obs = store.storable(pd.concat(frames).set_axis(pd.Index(cell_names(dataset)["name"])))
        write_elem(file, "obs", _with_predictions(obs, predictions, np.arange(len(obs))))
        write_elem(file, "var", pd.DataFrame(index=union.symbols) if union else stored.var)
        shapes = [{(key, array.shape[1:]) for key, array in each.items()} for each in embeddings]
        shared = sorted(key for key, _ in set.intersection(*shapes))
        write_elem(file, "obsm", {key: np.concatenate([each[key] for each in embeddings]) for key in shared})


def write_onto(predictions: Predictions[CellManifest], own_file: str, path: Path) -> None:
    with storage.local_copy(own_file) as source, errors_naming(own_file), warnings.catch_warnings(action="ignore"):
        if source.is_dir():
            raise InputError("it is a folder. Give --onto a file from `write_h5ad`.")
        shutil.copyfile(source, path)
        with h5py.File(path) as file:
            if not {"obs", "var"} <= set(file):
                raise InputError("it is not a whole AnnData: it lacks obs or var. Give --onto one from `write_h5ad`.")
            obs = anndata.io.read_elem(file["obs"]) if "encoding-type" in file.attrs else None
        old = anndata.read_h5ad(path) if obs is None else None  # the layouts before anndata 0.8 are rewritten whole
    obs = old.obs if old is not None else obs
    is_source = predictions.dataset.manifest.sources == [own_file]
    obs = _with_predictions(obs, predictions, _rows_of(obs, cell_names(predictions.dataset), own_file, is_source))
    with anndata.settings.override(allow_write_nullable_strings=True):
        if old is not None:
            old.obs = obs
            old.write_h5ad(path)
        else:
            with h5py.File(path, "r+") as file:
                write_elem(file, "obs", obs)


def _rows_of(obs: pd.DataFrame, cells: pd.DataFrame, own_file: str, is_source: bool) -> np.ndarray:
    """Joins by sample and barcode, or by name alone where no column of the user's holds the samples."""
    ids, samples = obs.index.astype(str).to_numpy(), cells["sample"].fillna("").map(column_key).to_numpy()
    if np.array_equal(ids, cells["id"]) and (cells["id"].is_unique or is_source):
        return np.arange(len(ids))
    columns = filter(None, (match_column(name, obs.columns) for name in (*SAMPLE_COLUMNS, "batch", "library_id")))
    own_samples = (obs[column].astype(str).map(column_key).to_numpy() for column in columns)
    rows = np.full(len(obs), -1)
    if (own := next((values for values in own_samples if set(values) & set(samples)), None)) is not None:
        for sample in set(own) & set(samples):
            theirs = np.flatnonzero(samples == sample)
            known = cells["id" if cells["id"].iloc[theirs].is_unique else "name"].iloc[theirs]
            found, _ = match_ids(ids[own == sample], known)
            rows[own == sample] = np.where(found >= 0, theirs[found], -1)
    else:
        rows, _ = match_ids(ids, cells["name"])
    matched = rows[rows >= 0]
    is_ambiguous = own is None and not cells["id"].is_unique and len(matched) < len(rows)
    if not len(matched) or len(np.unique(matched)) < len(matched) or is_ambiguous:
        raise InputError(
            f"The cells of {own_file} ({short_list(ids[:3])}) cannot be matched one to one with the dataset's "
            f"({short_list(cells['name'][:3])}). Keep their barcodes, and give obs a sample column with its samples."
        )
    if len(matched) < len(rows):
        console.warn(f"{len(rows) - len(matched):,} cells of {own_file} are not in the dataset, and get no label.")
    return rows

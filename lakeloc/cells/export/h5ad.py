"""The stored cells with their predictions, as an h5ad file."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata.io import sparse_dataset, write_elem
from scipy import sparse

from lakeloc import console
from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.export.hdf5_output import writing_h5ad
from lakeloc.cells.export.metadata import concatenate_obs, named_cells, with_later_columns
from lakeloc.cells.export.obs_columns import add_predictions
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import short_list
from lakeloc.lake.records.datasets import rows_by_part
from lakeloc.results.predictions import Predictions


def _log_normalised(matrix: sparse.csr_matrix, log_base: float | None) -> sparse.csr_matrix:
    """Returns log1p of counts per 10,000, from values that are linear or are logarithms to `log_base`."""
    n_genes = matrix.shape[1]
    linear = store.Cells(matrix, log_base).onto(np.arange(n_genes), n_genes)
    totals = np.maximum(linear.sum(1).A1, 1e-12)
    normalised = sparse.diags(1e4 / totals) @ linear
    return normalised.log1p().astype(np.float32)


def _append_to_x(file: h5py.File, matrix: sparse.csr_matrix, index_type: type) -> None:
    """Adds rows to the file's X. The first rows create it, with both index arrays of `index_type`."""
    matrix.sort_indices()
    if "X" in file:
        sparse_dataset(file["X"]).append(matrix)
    else:
        matrix.indices = matrix.indices.astype(index_type)
        matrix.indptr = matrix.indptr.astype(index_type)
        write_elem(file, "X", matrix)


def _measured_genes(manifest: CellManifest, lists: GeneLists, samples: pd.Series, genes: pd.Index) -> pd.DataFrame:
    """Returns a boolean table of genes × samples, which says whether the sample's file has the gene.

    `samples` has each cell's sample. A cell without one counts for the sample that its file is.
    """
    list_of_sample: dict[str, str] = {}
    start = 0
    for part in manifest.parts:
        part_samples = samples[start : start + part.n_rows].fillna(manifest.sample_of(part))
        list_of_sample |= dict.fromkeys(part_samples, part.gene_list)
        start += part.n_rows

    by_list = lists.measured()
    measured = {sample: True if lists.are_alike else by_list[key].to_numpy() for sample, key in list_of_sample.items()}
    return pd.DataFrame(measured, genes)


def _shared_embeddings(obsm_of_parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenates the embeddings that every part has, and has with the same width."""
    shapes_of_parts = []
    for obsm in obsm_of_parts:
        shapes_of_parts.append({(key, array.shape[1:]) for key, array in obsm.items()})
    shared_keys = sorted(key for key, _ in set.intersection(*shapes_of_parts))

    embeddings = {}
    for key in shared_keys:
        embeddings[key] = np.concatenate([obsm[key] for obsm in obsm_of_parts])
    return embeddings


def write_dataset(predictions: Predictions[CellManifest], path: Path, one_scale: bool) -> None:
    """Writes the stored cells with their predictions to an h5ad file. `one_scale` log-normalises the values.

    Values of several kinds are always log-normalised. The matrix is written a part at a time; only the metadata and
    embeddings are in memory as a whole.
    """
    dataset = predictions.dataset
    lake = dataset.lake
    manifest = dataset.manifest
    lists = GeneLists(dataset)
    names = named_cells(dataset).to_pandas()
    rows = np.arange(manifest.n_rows) if predictions.is_kept is None else np.flatnonzero(predictions.is_kept)
    wanted = rows_by_part(manifest.parts, dataset.codes(rows))

    value_kinds = sorted({file.values for file in manifest.files})
    if len(value_kinds) > 1 and not one_scale:
        kinds = short_list(value_kinds)
        console.note(f"the files hold values of several kinds ({kinds}), so X has log1p of counts per 10,000 for all")
        one_scale = True

    # AnnData loads both index arrays as they are stored, and scikit-learn fails if their types differ.
    n_values = sum(store.count_values(lake, part) for part in manifest.parts)
    index_type = sparse.get_index_dtype(maxval=n_values)

    with writing_h5ad(path) as (file, check):
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})

        obs_of_parts = []
        obsm_of_parts = []
        for chosen in wanted:
            part = chosen.part
            stored = store.read_anndata_part(lake, part)
            matrix = stored.X if len(chosen.rows) == part.n_rows else stored.X[chosen.rows]
            if one_scale:
                matrix = _log_normalised(matrix, part.log_base)
            if not lists.are_alike:
                matrix = lists.on_all_genes(part, store.Cells(matrix, None))
            _append_to_x(file, matrix, index_type)
            check()
            obs_of_parts.append(with_later_columns(lake, part, stored.obs).iloc[chosen.rows])
            obsm_of_parts.append({key: array[chosen.rows] for key, array in stored.obsm.items()})

        obs = concatenate_obs(obs_of_parts, manifest.table_columns)
        write_elem(file, "obs", store.storable(obs.set_axis(pd.Index(names["name"].iloc[rows]))))

        write_elem(file, "var", lists.var)
        measured = _measured_genes(manifest, lists, names["sample"], lists.var.index)
        write_elem(file, "varm", {"measured": store.storable(measured)})
        write_elem(file, "obsm", _shared_embeddings(obsm_of_parts))

        values = "log1p of counts per 10,000" if one_scale else ", ".join(value_kinds)
        add_predictions(file, predictions, rows, values=values)

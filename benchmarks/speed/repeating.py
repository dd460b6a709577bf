"""Large files, made by repeating a real study's cells."""

import anndata
import h5py
import numpy as np
from anndata.io import sparse_dataset, write_elem

STUDY, CHUNK = "pancreas_baron_human", 10_000


def repeated(adata, n_cells):
    rows = np.resize(np.arange(adata.n_obs), n_cells)
    return anndata.AnnData(adata.X[rows], adata.obs.iloc[rows].set_axis(np.arange(n_cells).astype(str)), adata.var)


def write_repeated(adata, n_cells, path):
    block = repeated(adata, min(n_cells, CHUNK))
    with h5py.File(path, "w") as file:
        write_elem(file, "X", block.X.astype(np.float32), dataset_kwargs={"indptr_dtype": "int64"})
        for _ in range(n_cells // CHUNK - 1):
            sparse_dataset(file["X"]).append(block.X.astype(np.float32))
        obs = block.obs.iloc[np.arange(n_cells) % len(block)]
        write_elem(file, "obs", obs.set_axis(np.arange(n_cells).astype(str)))
        write_elem(file, "var", adata.var)
    return path

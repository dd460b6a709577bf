"""MuData: the modality of genes, with the metadata that all modalities share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.formats.anndata_file import LazyFrame, read_anndata, read_embeddings
from lakeloc.cells.formats.expression import Expression
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import column_key

NAMES_OF_RNA = ("rna", "gex", "geneexpression", "mrna", "scrna", "snrna", "transcriptome", "originalexp", "sct")


def read_mudata(root: Any, scratch: Path) -> Expression:
    """Returns the RNA modality of a MuData, with the shared metadata and embeddings added to its own."""
    name = _find_rna_modality(root)
    modality = read_anndata(root["mod"][name], f"MuData modality {name}", scratch)

    # The shared table has a row for every cell of any modality, and older files copy each modality's columns into it.
    shared_frame = LazyFrame(root, "obs")
    shared_obs = shared_frame.rows(0, shared_frame.length)
    shared_obs = shared_obs.rename(columns=lambda column: column.removeprefix(f"{name}:"))
    shared_obs = shared_obs.loc[:, ~shared_obs.columns.duplicated()]

    ids = modality.obs(0, modality.n_cells).index
    shared_rows = np.arange(len(ids)) if shared_obs.index.equals(ids) else shared_obs.index.get_indexer(ids)
    if (shared_rows < 0).any():
        return modality
    shared_obsm = {key: array[shared_rows] for key, array in read_embeddings(root, 0, shared_frame.length).items()}

    def obs(start: int, stop: int) -> pd.DataFrame:
        frame = modality.obs(start, stop)
        shared = shared_obs.iloc[shared_rows[start:stop]]
        added = {key: column.array for key, column in shared.items() if key not in frame}
        return frame.assign(**added)

    def obsm(start: int, stop: int) -> dict[str, np.ndarray]:
        shared = {key: array[start:stop] for key, array in shared_obsm.items()}
        return shared | modality.obsm(start, stop)

    return replace(modality, obs=obs, obsm=obsm)


def _find_rna_modality(root: Any) -> str:
    """Returns the name of the modality that is called as RNA usually is, or else of the only one."""
    modalities = {column_key(name): name for name in root["mod"]}
    for key in NAMES_OF_RNA:
        if key in modalities:
            return modalities[key]
    if len(modalities) != 1:
        raise InputError(
            f"none of its modalities ({short_list(root['mod'])}) is called rna. Rename the one with the genes."
        )
    return next(iter(root["mod"]))

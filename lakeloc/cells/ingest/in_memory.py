"""An AnnData in the caller's own process, which is then read by the same rules as a file."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.formats.expression import Expression, MatrixFile, Slot, check_size
from lakeloc.cells.ingest.choosing import choose_matrix
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.store.matrices import InMemory
from lakeloc.errors import InputError
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.root import Lake
from lakeloc.storage import File
from lakeloc.tabular.errors import errors_naming

CELLS_HASHED_AT_ONCE = 4096
UNS_KEY = "lakeloc"


class InMemorySource:
    """An AnnData in memory, as the one source of an ingest."""

    def __init__(self, lake: Lake, spec: IngestCells, adata: Any) -> None:
        self.lake = lake
        self.spec = spec
        self.names = spec.sources
        with errors_naming(self.names[0]):
            self.expression = _as_expression(adata, spec)

    @cached_property
    def inputs(self) -> list[File]:
        """The AnnData and the job's tables. An AnnData has no time stamp, so its hash tells a rerun from new data."""
        name = self.names[0]
        with errors_naming(name):
            slot = choose_matrix(self.expression, self.spec).slot
        content_hash = _hash_content(self.expression, slot)
        tables = require_files(map(self.lake.resolve, self.spec.tables()))
        return [File(name, self.expression.n_cells, content_hash, 0), *tables]

    def hash_of_cells(self) -> str:
        """Returns a hash of the cells' names and of which genes each has, which normalising them leaves as it is."""
        n_cells = self.expression.n_cells
        with errors_naming(self.names[0]):
            matrix = choose_matrix(self.expression, self.spec).slot.open()
        digest = hashlib.sha256("\n".join(self.expression.obs(0, n_cells).index).encode())
        for start in range(0, n_cells, CELLS_HASHED_AT_ONCE):
            rows = matrix.rows(start, min(start + CELLS_HASHED_AT_ONCE, n_cells))
            digest.update(np.diff(rows.indptr).astype(np.int64).data)
        return digest.hexdigest()

    def matrices(self) -> AbstractContextManager[list[MatrixFile]]:
        return nullcontext([MatrixFile(self.names[0], "", one_of_many=self.spec.append)])

    def open(self, item: MatrixFile) -> AbstractContextManager[Expression]:
        return nullcontext(self.expression)


def added_columns(adata: Any) -> list[str]:
    """Lists the columns that `annotate` has added to an AnnData's `obs`."""
    facts = adata.uns.get(UNS_KEY)
    names = facts.get("columns", []) if isinstance(facts, Mapping) else []
    return [name for name in names if name in adata.obs]


def _hash_content(expression: Expression, slot: Slot) -> str:
    """Returns the SHA-256 of one matrix with its genes, and of the cells' metadata and embeddings."""
    digest = hashlib.sha256()
    digest.update(slot.var.to_csv().encode())
    for start in range(0, expression.n_cells, CELLS_HASHED_AT_ONCE):
        stop = min(start + CELLS_HASHED_AT_ONCE, expression.n_cells)
        rows = slot.open().rows(start, stop)
        embeddings = expression.obsm(start, stop)

        digest.update(f"{expression.obs(start, stop).to_csv()}{list(embeddings)}".encode())
        for array in (rows.data, rows.indices, rows.indptr, *embeddings.values()):
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _as_expression(adata: Any, spec: IngestCells) -> Expression:
    """Returns an AnnData in the form that the readers of files give."""
    check_size(*adata.shape)
    slots = _slots_of(adata)
    if not slots:
        raise InputError("it has no expression matrix in X, raw.X or a layer. Add the counts.")

    # The labels that `annotate` has added would make every later call a new version, and then be out of date.
    named = " ".join([spec.label_column or "", *spec.where])
    added = [name for name in added_columns(adata) if name not in named]
    obs: pd.DataFrame = adata.obs.drop(columns=added).rename(index=str)

    embeddings = {}
    for name, array in adata.obsm.items():
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiu":
            embeddings[name] = array

    def obsm(start: int, stop: int) -> dict[str, np.ndarray]:
        return {name: np.asarray(array[start:stop]) for name, array in embeddings.items()}

    return Expression("AnnData", adata.n_obs, slots, lambda start, stop: obs.iloc[start:stop].copy(), obsm)


def _slots_of(adata: Any) -> list[Slot]:
    """Returns a slot for each of X, raw.X and the layers that an AnnData has."""
    matrices = [("X", adata.var, adata.X)]
    if adata.raw is not None:
        matrices.append(("raw.X", adata.raw.var, adata.raw.X))
    for name in sorted(filter(None, adata.layers)):
        matrices.append((name, adata.var, adata.layers[name]))
    return [Slot(name, var, cache(partial(InMemory, matrix))) for name, var, matrix in matrices if matrix is not None]

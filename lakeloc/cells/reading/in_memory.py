"""An AnnData in the caller's own process, which is then read by the same rules as a file."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.reading.expression import Expression, Slot, check_size
from lakeloc.contracts import InputError


class _Held:
    """Any matrix that can be sliced by rows: dense, sparse, or backed by a file."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = matrix.tocsr() if sparse.issparse(matrix) else matrix, matrix.shape

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.matrix[start:stop], dtype=np.float32, copy=True)


def expression_of(adata: Any, columns: Sequence[str]) -> Expression:
    """With those columns of its `obs`."""
    check_size(*adata.shape)
    matrices = [("X", adata.var, adata.X), *([("raw.X", adata.raw.var, adata.raw.X)] if adata.raw is not None else [])]
    matrices += [(name, adata.var, adata.layers[name]) for name in sorted(filter(None, adata.layers))]
    slots = [Slot(name, var, cache(partial(_Held, matrix))) for name, var, matrix in matrices if matrix is not None]
    if not slots:
        raise InputError("it has no expression matrix in X, raw.X or a layer. Add the counts.")
    obs: pd.DataFrame = adata.obs[list(columns)]
    return Expression("AnnData", adata.n_obs, slots, lambda start, stop: obs.iloc[start:stop].copy())

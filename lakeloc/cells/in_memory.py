"""An AnnData in the caller's own process, read by the rules of an ingest."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lakeloc.cells import fit
from lakeloc.cells.genes.features import read_features
from lakeloc.cells.genes.naming import Genes
from lakeloc.cells.predictor import CellPredictor
from lakeloc.cells.readers.expression import Slot, check_size
from lakeloc.cells.store import Cells
from lakeloc.cells.values import check_values, choose_slot
from lakeloc.contracts import InputError
from lakeloc.lake.models import StoredModel

CELLS_AT_ONCE = 2048
QUERY = "the AnnData"


class _Held:
    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = matrix.tocsr() if sparse.issparse(matrix) else matrix, matrix.shape

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.matrix[start:stop], dtype=np.float32, copy=True)


def _slot(name: str, var: pd.DataFrame, matrix: Any) -> Slot:
    held = _Held(matrix)
    return Slot(name, var, lambda: held)


def predict(
    adata: Any,
    model: StoredModel,
    predictor: CellPredictor,
    *,
    layer: str | None,
    values: str | None,
    gene_map: dict[str, str],
    min_genes: int,
) -> tuple[np.ndarray, pa.Table, list[str]]:
    """The probabilities, the calls, and the warnings that a job would record."""
    check_size(*adata.shape)
    matrices = [("X", adata.var, adata.X), *([("raw.X", adata.raw.var, adata.raw.X)] if adata.raw is not None else [])]
    matrices += [(name, adata.var, adata.layers[name]) for name in sorted(adata.layers)]
    if not (slots := [_slot(*entry) for entry in matrices if entry[2] is not None]):
        raise InputError("it has no expression matrix in X, raw.X or a layer. Add the counts.")
    choice = choose_slot(slots, layer, values)
    features = read_features(choice.slot.var, choice.sample)
    genes = features.genes.renamed(gene_map) if gene_map else features.genes
    positions = np.full(len(choice.slot.var), -1, np.int32)
    positions[features.kept] = genes.positions_in(Genes(model.card["genes"], model.card["aliases"]))
    warnings = [*features.warnings, *filter(None, [choice.values.warning])]
    warnings += fit.check_species(model, QUERY, features.species, allowed=True)
    warnings += fit.check_overlap(model, QUERY, len(set(positions.tolist()) - {-1}), genes.symbols, min_genes)
    blocks = []
    for start in range(0, adata.n_obs, CELLS_AT_ONCE):
        matrix = choice.slot.open().rows(start, min(start + CELLS_AT_ONCE, adata.n_obs))
        check_values(matrix if len(genes) == len(positions) else matrix[:, features.kept], choice.values)
        matrix.eliminate_zeros()
        blocks.append(predictor.probabilities(Cells(matrix, choice.values.log_base), positions))
    scores = np.concatenate(blocks)
    return scores, pa.table(predictor.calls(scores, positions)), warnings

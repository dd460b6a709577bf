"""Cells of a model's old types, as the study that it is fine-tuned on would have measured them.

Each starts as a real cell of that study, so it has the study's genes, depth and batch. Counts are then taken away or
added, by as much as the profile of its own type differs from that of the type which it is to stand for.
"""

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import VALUES, measured_column, sparse_columns
from lakeloc.cells.store.records import CellCard
from lakeloc.cells.training.old_types import old_probabilities
from lakeloc.cells.training.pool import LabelledCells, Pool
from lakeloc.cells.training.profiles import SimulatedCells
from lakeloc.lake.models.stored import StoredModel

CELLS_PER_TYPE = 200
MOST_REAL_CELLS = 1000
SMALLEST_SHARE = 1e-6
SHARE_TAKEN_FOR = 0.2
LEAST_DIFFERENCE = 0.75
"""Real cells of two types may differ by only this share of what their profiles do, and those are the ones at risk."""


def replayed_types(
    cells: LabelledCells, old: StoredModel[CellCard], genes: Genes, simulated: SimulatedCells, types: np.ndarray
) -> list[pa.Table]:
    """Returns labelled blocks of these old types, made from a sample of the training cells."""
    if not len(types):
        return []
    rng = np.random.default_rng(cells.seed)
    sample = cells.sample(cells.train_rows, MOST_REAL_CELLS, 0)
    real = Pool.of(list(map(cells.reader(genes, MOST_REAL_CELLS), sample)))
    shares = simulated.shares_on(genes) + SMALLEST_SHARE

    # The cells of a type that the old model does not find in them start from the type that they were taken for.
    calls = old_probabilities(old, real).argmax(1)
    agreement = np.bincount(real.labels, calls == real.labels) / np.maximum(np.bincount(real.labels), 1)
    own_types = np.where(agreement[real.labels] > SHARE_TAKEN_FOR, real.labels, calls)

    # Nothing tells how the study's cells of such a type would differ from the new type's.
    is_taken_for = np.bincount(own_types, minlength=len(shares)) > SHARE_TAKEN_FOR * len(own_types)

    blocks = []
    for old_type in types[~is_taken_for[types]]:
        rows = rng.choice(np.flatnonzero(real.values.getnnz(1)), CELLS_PER_TYPE)
        for panel in np.unique(real.panel_of_cell[rows]):
            chosen = rows[real.panel_of_cell[rows] == panel]
            measured = real.panels[panel]
            own = shares[own_types[chosen]] * measured
            old = shares[old_type] * measured
            towards_old = rng.uniform(LEAST_DIFFERENCE, 1, (len(chosen), 1))
            other = own + towards_old * (old - own)
            counts = sparse.csr_matrix(_recast(real.values[chosen].toarray(), own, other, rng), dtype=np.float32)
            columns = sparse_columns(VALUES, counts)
            columns |= measured_column(np.flatnonzero(measured), len(genes), len(chosen))
            blocks.append(pa.table(columns | {"label": np.full(len(chosen), old_type)}))
    return blocks


def _recast(values: np.ndarray, own: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the counts that cells with the profiles `own` would have had with the profile `other`."""
    one_count = np.where(values > 0, values, np.inf).min(1, keepdims=True)
    counts = np.round(values / one_count).astype(np.int64)
    depth = counts.sum(1, keepdims=True) / own.sum(1, keepdims=True)
    kept = rng.binomial(counts, np.minimum(1, other / np.maximum(own, SMALLEST_SHARE)))
    return kept + rng.poisson(depth * np.maximum(other - own, 0))

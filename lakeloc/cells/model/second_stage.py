"""An atlas's second stage: small linear models, each of which shares one type's probability among its subtypes.

The first stage learns from many cells that are labelled coarsely, and so leaves probability with a broad type itself.
A split reads only the genes that tell that type's kinds apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.model.in_numpy import linear_logits, softmax

SPLITS = "subtypes"
"""The model's table with a row for each split, the broadest first."""
WEIGHTS = ("linear.weight", "linear.bias", "centre", "gene_weights")
WORTH_SHARING = 0.01
SMALLEST_SHARE_OF_GENES = 0.1


def split_logits(weights: Mapping[str, np.ndarray], values: sparse.csr_matrix, measured: np.ndarray) -> np.ndarray:
    """Returns cells × outcomes. A cell has one length on any genes, so logits shrink with the root of their share."""
    return linear_logits(weights, values, measured) / max(float(measured.mean()), SMALLEST_SHARE_OF_GENES) ** 0.5


@dataclass(frozen=True)
class Split:
    """The linear model of one broad type."""

    broad_type: int
    outcomes: list[int]
    """Its subtypes; and the type itself, for each kind of cell that is to keep that name."""
    genes: np.ndarray
    weights: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class SecondStage:
    """All the splits of a model."""

    splits: list[Split]
    n_types: int

    @classmethod
    def of(cls, table: pa.Table, terms: Sequence[str | None]) -> "SecondStage":
        """Reads a model's table. `terms` has the id of each of the model's types."""
        splits = []
        for row in range(table.num_rows):
            genes = table["genes"][row].values.to_numpy()
            weights = {name: table[name][row].values.to_numpy() for name in WEIGHTS}
            weights["linear.weight"] = weights["linear.weight"].reshape(-1, len(genes))
            outcomes = list(map(terms.index, table["outcomes"][row].as_py()))
            splits.append(Split(terms.index(table["term_id"][row].as_py()), outcomes, genes, weights))
        return cls(splits, len(terms))

    def __call__(self, first: np.ndarray, values: sparse.csr_matrix, measured: np.ndarray) -> np.ndarray:
        """Returns cells × all types, from the first stage's probabilities. No lineage's sum changes."""
        probabilities = np.zeros((len(first), self.n_types), first.dtype, order="F")  # it is used by column
        probabilities[:, : first.shape[1]] = first
        for split in self.splits:
            cells = np.flatnonzero(probabilities[:, split.broad_type] > WORTH_SHARING)
            if not len(cells):
                continue
            own_values = values[cells][:, split.genes]
            has_evidence = np.diff(own_values.indptr) > 0
            shares = softmax(split_logits(split.weights, own_values, measured[split.genes]))
            shared = probabilities[cells, split.broad_type] * has_evidence
            probabilities[cells, split.broad_type] -= shared
            for outcome, share in zip(split.outcomes, shares.T, strict=True):
                probabilities[cells, outcome] += shared * share
        return probabilities

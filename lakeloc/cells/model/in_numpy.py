"""The linear path of scTransSort, for predicting on a CPU. Loading torch takes longer than labelling a small file.

A test holds it to the same probabilities as network.py.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from lakeloc.cells.model.settings import INPUT_LENGTH, NO_SUCH_TYPE, TINY, CellSettings

ROUNDING = 1e-6  # what is left of a cell that shows only the common pattern
BYTES_IN_A_CACHE = 1 << 20
VALUES_AT_ONCE = 200_000
FLOATS_IN_A_REGISTER = 4


class NumpyNetwork:
    """A trained scTransSort without a transformer, which predicts with numpy alone."""

    def __init__(self, weights: Mapping[str, np.ndarray], settings: CellSettings) -> None:
        self.weights = weights
        self.settings = settings

    @staticmethod
    def covers(settings: CellSettings) -> bool:
        """Returns whether a network of these settings can be run here."""
        return settings.inputs == "root" and not settings.depth

    def probabilities(
        self, values: sparse.csr_matrix, measured: np.ndarray, temperature: float, *_: object
    ) -> np.ndarray:
        """Returns cells × types. What a cell's probabilities lack of 1 is the probability of none of them."""
        logits = linear_logits(self.weights, values, measured)
        logits = np.pad(logits, ((0, 0), (0, 1)), constant_values=0 if self.settings.novel_weight else NO_SUCH_TYPE)
        return softmax(logits / temperature)[:, :-1]


def linear_logits(weights: Mapping[str, np.ndarray], values: sparse.csr_matrix, measured: np.ndarray) -> np.ndarray:
    """Returns cells × types. Centring and scaling fold into one sparse product, so the cells stay sparse."""
    weight = weights["linear.weight"]
    common = weights["centre"] * measured
    common /= max(TINY, float(np.linalg.norm(common)))
    gene_weights = weights.get("gene_weights", np.ones(values.shape[1], np.float32))

    roots = sparse.csr_matrix((np.sqrt(values.data), values.indices, values.indptr), values.shape)
    products = _product(roots, np.column_stack([weight.T, common]) * gene_weights[:, None])
    along_common = products[:, -1:]
    squared_length = values @ (gene_weights**2)[:, None]
    squared_rest = np.maximum(squared_length - along_common**2, ROUNDING * squared_length)
    scale = INPUT_LENGTH / np.sqrt(squared_rest).clip(TINY)
    return (products[:, :-1] - along_common * (weight @ common)) * scale + weights["linear.bias"]


def _product(values: sparse.csr_matrix, weights: np.ndarray) -> np.ndarray:
    """Returns `values @ weights`. An atlas's outgrow the cache, so each gene's are fetched once for many cells."""
    if weights.nbytes <= BYTES_IN_A_CACHE:
        return values @ weights
    width = weights.shape[1]
    aligned = np.zeros((len(weights), width + -width % FLOATS_IN_A_REGISTER), weights.dtype)
    aligned[:, :width] = weights
    blocks = np.array_split(np.arange(values.shape[0]), 1 + values.nnz // VALUES_AT_ONCE)
    return np.concatenate([values[cells].tocsc() @ aligned for cells in blocks])[:, :width]


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)

"""The default shape of scTransSort, for predicting on a CPU. Loading torch takes longer than labelling a small file.

It follows network.py step by step, and a test holds the two to the same probabilities.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, softmax

from lakeloc.cells.model.settings import INPUT_LENGTH, NO_SUCH_TYPE, TINY, CellSettings


class NumpyNetwork:
    def __init__(self, weights: Mapping[str, np.ndarray], settings: CellSettings) -> None:
        self.weights, self.settings = weights, settings

    @staticmethod
    def covers(settings: CellSettings) -> bool:
        return settings.inputs == "root" and settings.head == "beside-linear" and not settings.square

    def probabilities(self, values: np.ndarray, measured: np.ndarray, temperature: float) -> np.ndarray:
        """It overwrites `values`."""
        common = self.weights["centre"] * measured
        common /= max(TINY, float(np.linalg.norm(common)))
        x = np.sqrt(values, out=values)
        x -= np.outer(x @ common, common)
        x *= INPUT_LENGTH / np.sqrt(np.einsum("ij,ij->i", x, x)).clip(TINY)[:, None]
        none = 0 if self.settings.novel_weight else NO_SUCH_TYPE
        logits = np.pad(self._linear("linear", x), ((0, 0), (0, 1)), constant_values=none)
        if self.settings.depth and (unsure := softmax(logits, 1).max(1) < self.settings.sure_above).any():
            logits[unsure, :-1] += self._linear("head.0", self._encode(x[unsure]))
        return softmax(logits / temperature, 1)[:, :-1]

    def _linear(self, name: str, x: np.ndarray) -> np.ndarray:
        flat = x.reshape(-1, x.shape[-1]) @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
        return flat.reshape(*x.shape[:-1], -1)

    def _norm(self, name: str, x: np.ndarray) -> np.ndarray:
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _encode(self, x: np.ndarray) -> np.ndarray:
        embedding, class_token = self.weights["encoder.patches.weight"], self.weights["encoder.class_token"]
        runs = np.pad(x, ((0, 0), (0, embedding[..., 0].size - x.shape[1]))).reshape(len(x), *embedding.shape[:2])
        tokens = np.concatenate([class_token.repeat(len(x), 0), (runs.swapaxes(0, 1) @ embedding).swapaxes(0, 1)], 1)
        tokens += self.weights["encoder.positions"]
        for depth in range(self.settings.depth):
            tokens = self._block(f"encoder.blocks.{depth}", tokens, 1 if depth + 1 == self.settings.depth else None)
        return self._norm("encoder.norm", tokens[:, 0])

    def _block(self, name: str, tokens: np.ndarray, n_wanted: int | None) -> np.ndarray:
        projected = self._linear(f"{name}.qkv", self._norm(f"{name}.attention_norm", tokens))
        query, key, value = projected.reshape(*tokens.shape[:2], 3, self.settings.heads, -1).transpose(2, 0, 3, 1, 4)
        attended = softmax(query[:, :, :n_wanted] @ key.mT / key.shape[-1] ** 0.5, -1) @ value
        tokens = tokens[:, :n_wanted]
        tokens = tokens + self._linear(f"{name}.mix", attended.swapaxes(1, 2).reshape(tokens.shape))
        hidden = self._linear(f"{name}.mlp.0", self._norm(f"{name}.mlp_norm", tokens))
        return tokens + self._linear(f"{name}.mlp.2", hidden * ndtr(hidden))  # GELU

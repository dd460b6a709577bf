"""From scores to locations."""

from collections.abc import Sequence

import numpy as np

BRANCHES = ("d", "p", "d+p")


def chosen(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """The best label of each row, and in a multi-label model every one that scores 0.5 or more."""
    best = np.arange(scores.shape[-1]) == scores.argmax(-1)[..., None]
    return best | (scores >= 0.5) if multi_label else best


def named(scores: np.ndarray | None, labels: Sequence[str], multi_label: bool) -> dict[str, object]:
    """The columns `locations`, best first, and `scores`."""
    if scores is None:
        return {"locations": [], "scores": []}
    kept = chosen(scores, multi_label)
    locations = [labels[label] for label in np.argsort(-scores, kind="stable") if kept[label]]
    return {"locations": locations, "scores": list(zip(labels, scores.tolist(), strict=True))}

"""From scores to locations."""

from collections.abc import Sequence

import numpy as np

from lakeloc.images.model.settings import CYTOPLASMIC, CYTOPLASMIC_OR_MEMBRANOUS, MEMBRANOUS, ImageSettings

BRANCHES = ("d", "p", "s", "d+p")
BOTH_CLEAR = 0.75


def scored_branches(settings: ImageSettings) -> tuple[str, ...]:
    """Returns the names under which a model has scores. The last is its final answer."""
    return *settings.branches, BRANCHES[-1]


def called_mask(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """Returns a mask of each row's called labels: the best, and in a multi-label model all that score 0.5 or more."""
    is_best = np.arange(scores.shape[-1]) == scores.argmax(-1)[..., None]
    if multi_label:
        return is_best | (scores >= 0.5)
    return is_best


def call_columns(scores: np.ndarray | None, labels: Sequence[str], settings: ImageSettings) -> dict[str, object]:
    """Returns the columns `locations`, best first, and `scores` for one row of scores. For None, both are empty."""
    if scores is None:
        return {"locations": [], "scores": []}

    is_called = called_mask(scores, bool(settings.multi_label))
    best_first = np.argsort(-scores, kind="stable")
    locations = [labels[number] for number in best_first if is_called[number]]
    score_of = dict(zip(labels, scores.tolist(), strict=True))
    return {"locations": _coarser_if_unsure(locations, score_of, settings.clear_lead), "scores": list(score_of.items())}


def _coarser_if_unsure(locations: list[str], score_of: dict[str, float], clear_lead: float) -> list[str]:
    """Puts one answer in the place of Cytoplasmic and Membranous, unless both are clear."""
    pair = CYTOPLASMIC, MEMBRANOUS
    cytoplasm, membrane = (score_of.get(name, 0) for name in pair)
    if not clear_lead or min(cytoplasm, membrane) >= BOTH_CLEAR:
        return locations

    if membrane >= clear_lead * cytoplasm:
        answer = MEMBRANOUS
    elif cytoplasm >= clear_lead * membrane:
        answer = CYTOPLASMIC
    else:
        answer = CYTOPLASMIC_OR_MEMBRANOUS
    return list(dict.fromkeys(answer if name in pair else name for name in locations))

"""Metrics as rows of the `metrics` table. Macro means run over the labels present in the truth."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]
Confusion = Mapping[tuple[str, str | None], int]
"""Counts of (true label, predicted label); None where nothing was predicted."""


def _ratio(numerator: Any, denominator: Any) -> Any:
    """Zero where the denominator is: a label that is never predicted earns no precision."""
    return np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=np.asarray(denominator) > 0)


def _harmonic(first: Any, second: Any) -> Any:
    return _ratio(2 * first * second, first + second)


def metric_rows(overall: Mapping[str, Any], support: int, label: str | None = None) -> Iterator[Row]:
    for name, value in overall.items():
        yield {"label": label, "metric": name, "value": float(value), "support": int(support)}


def _label_rows(labels: Sequence[str], precision: np.ndarray, recall: np.ndarray, support: np.ndarray) -> Iterator[Row]:
    for label, p, r, n in zip(labels, precision, recall, support, strict=True):
        yield from metric_rows({"precision": p, "recall": r, "f1": _harmonic(p, r)}, n, label)


def single_label(confusion: Confusion, other_calls: Mapping[str | None, int] | None = None) -> list[Row]:
    """`other_calls` were given to labelled rows that are not scored. They are wrong too, so precision counts them."""
    true: Counter[str] = Counter()
    predicted: Counter[str | None] = Counter()
    for (truth, call), n in confusion.items():
        true[truth] += n
        predicted[call] += n
    if not true:
        return []
    labels, total = sorted(true), true.total()
    hits = np.array([confusion.get((label, label), 0) for label in labels])
    support = np.array([true[label] for label in labels])
    precision, recall = (
        _ratio(hits, [predicted[label] + (other_calls or {}).get(label, 0) for label in labels]),
        hits / support,
    )
    covariance = int(hits.sum()) * total - sum(true[label] * predicted[label] for label in labels)
    spreads = [total**2 - sum(n**2 for n in counts.values()) for counts in (true, predicted)]
    overall = {
        "accuracy": hits.sum() / total,
        "macro_precision": precision.mean(),
        "macro_recall": recall.mean(),
        "macro_f1": _harmonic(precision, recall).mean(),
        "mcc": _ratio(float(covariance), (spreads[0] * spreads[1]) ** 0.5),
    }
    return [*metric_rows(overall, total), *_label_rows(labels, precision, recall, support)]


def multi_label(truth: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> list[Row]:
    """Equations 5 to 15 of DeePSLoc's supplement, from boolean matrices of examples × labels."""
    both, present = truth & predicted, truth.any(0)
    example_precision = _ratio(both.sum(1), predicted.sum(1)).mean()
    example_recall = _ratio(both.sum(1), truth.sum(1)).mean()
    precision, recall = _ratio(both.sum(0), predicted.sum(0))[present], _ratio(both.sum(0), truth.sum(0))[present]
    overall = {
        "subset_accuracy": (truth == predicted).all(1).mean(),
        "example_accuracy": _ratio(both.sum(1), (truth | predicted).sum(1)).mean(),
        "example_precision": example_precision,
        "example_recall": example_recall,
        "example_f1": _harmonic(example_precision, example_recall),
        "label_accuracy": (truth == predicted)[:, present].mean(),
        "label_precision": precision.mean(),
        "label_recall": recall.mean(),
        "label_f1": _harmonic(precision, recall).mean(),
        "label_f1_of_means": _harmonic(precision.mean(), recall.mean()),
        "hamming_loss": (truth != predicted).mean(),
        "hamming_count": (truth != predicted).sum(1).mean(),
    }
    present_labels = [labels[position] for position in np.flatnonzero(present).tolist()]
    return [*metric_rows(overall, len(truth)), *_label_rows(present_labels, precision, recall, truth.sum(0)[present])]


def confusion_rows(confusion: Confusion) -> list[Row]:
    ordered = sorted(confusion.items(), key=lambda item: (item[0][0], item[0][1] or ""))
    return [{"true_label": truth, "predicted_label": call, "n": n} for (truth, call), n in ordered]

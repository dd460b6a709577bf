"""The part of a report that needs true labels: scores, confusion and calibration."""

from typing import Any

import numpy as np
import pandas as pd

from lakeloc.evaluation.calibration import BINS, confidence_bin
from lakeloc.report import figures
from lakeloc.results.overview import SPLITS_BY_HONESTY
from lakeloc.results.predictions import Predictions

MOST_CLASSES_IN_A_TABLE, MISTAKES_LISTED = 30, 30


def scores(predictions: Predictions) -> dict[str, Any] | None:
    metrics = predictions.read("metrics").to_pandas()
    split = next((split for split in SPLITS_BY_HONESTY if (metrics["split"] == split).any()), None)
    if split is None:
        return None
    metrics = metrics[metrics["split"] == split]
    overall = metrics[metrics["label"].isna()].fillna({"branch": ""})
    overall = overall.assign(column=(overall["level"] + "s " + overall["branch"].str.upper()).str.strip())
    overall = overall.pivot(index="metric", columns="column", values="value").reindex(overall["metric"].unique())
    classes = _main(metrics).dropna(subset="label").pivot(index=["label", "support"], columns="metric", values="value")
    confusion = _main(predictions.read("confusion").to_pandas())
    return {
        "split": split,
        "overall": overall,
        "classes": classes.reset_index().to_dict("records"),
        **_confusion(confusion[confusion["split"] == split].fillna({"predicted_label": "(empty)"})),
        "calibration": _calibration(predictions, split) if predictions.dataset.family == "cells" else None,
    }


def _main(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows["level"] != "protein") & (rows["branch"].fillna("d+p") == "d+p")]


def _confusion(rows: pd.DataFrame) -> dict[str, Any]:
    """A table while it stays readable; then a picture, and the commonest mistakes by name."""
    counts = rows.pivot_table(index="true_label", columns="predicted_label", values="n", aggfunc="sum", fill_value=0)
    if max(counts.shape) <= MOST_CLASSES_IN_A_TABLE:
        return {"confusion": counts}
    names = sorted({*counts.index, *counts.columns})
    square = counts.reindex(index=names, columns=names, fill_value=0).to_numpy()
    mistakes = rows[rows["true_label"] != rows["predicted_label"]].nlargest(MISTAKES_LISTED, "n")
    picture = figures.confusion_picture(square / np.maximum(1, square.sum(1, keepdims=True)))
    return {"confusion_picture": picture, "mistakes": mistakes.to_dict("records")}


def _calibration(predictions: Predictions, split: str) -> str | None:
    sizes, confidence, right = np.zeros((3, BINS))
    scored = set(predictions.read("metrics", ["label"])["label"].to_pylist())
    for batch in predictions.batches(["split", "cell_type", "true_type", "confidence"]):
        rows = batch.drop_null().to_pandas()
        rows = rows[(rows["split"] == split) & rows["true_type"].isin(scored)]
        bins = confidence_bin(rows["confidence"].to_numpy())
        sizes += np.bincount(bins, minlength=BINS)
        confidence += np.bincount(bins, rows["confidence"], BINS)
        right += np.bincount(bins, rows["cell_type"] == rows["true_type"], BINS)
    filled = sizes > 0
    return (
        figures.reliability(confidence[filled] / sizes[filled], right[filled] / sizes[filled], sizes[filled])
        if filled.any()
        else None
    )

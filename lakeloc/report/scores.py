"""The part of a report that needs true labels: scores, confusion and calibration."""

from typing import Any

import numpy as np
import pandas as pd

from lakeloc.families import family
from lakeloc.lake.models import StoredModel
from lakeloc.report import figures
from lakeloc.results.overview import coverage, main_scores
from lakeloc.results.predictions import Predictions

MOST_CLASSES_IN_A_TABLE, MISTAKES_LISTED = 30, 30


def scores(model: StoredModel[Any], predictions: Predictions[Any]) -> dict[str, Any] | None:
    if not (main := main_scores(metrics := predictions.read("metrics"))):
        return None
    split, overall = main[0]["split"], metrics.to_pandas()
    overall = overall[(overall["split"] == split) & overall["label"].isna()].fillna({"branch": ""})
    overall = overall.assign(column=(overall["level"] + "s " + overall["branch"].str.upper()).str.strip())
    overall = overall.pivot(index="metric", columns="column", values="value").reindex(overall["metric"].unique())
    classes = pd.DataFrame(main).dropna(subset="label")
    classes = classes.pivot(index=["label", "support"], columns="metric", values="value")
    return {
        "split": split,
        "coverage": coverage(main),
        "overall": overall,
        "classes": classes.reset_index().to_dict("records"),
        **_confusion(pd.DataFrame(main_scores(predictions.read("confusion"))).fillna({"predicted_label": "(empty)"})),
        "calibration": family(predictions.dataset.manifest.family).calibration_chart(model, predictions, split),
    }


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

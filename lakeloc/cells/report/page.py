"""The parts of a report that are about cells."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from matplotlib.figure import Figure

from lakeloc.cells.report.study import study_sections
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.store.same_type import SameType
from lakeloc.evaluation.calibration import BINS, confidence_bin
from lakeloc.lake.models.stored import StoredModel
from lakeloc.reports import figures
from lakeloc.reports.sections import FamilySections, template
from lakeloc.results.predictions import Predictions

MARKERS_SHOWN = 10


class CellSections(FamilySections):
    """The report's sections on a model of cells, and on a dataset that it has labelled."""

    def __init__(self, model: StoredModel[CellCard]) -> None:
        self.model = model
        self.macros = template("cells/report/page.html").module

    @cached_property
    def markers(self) -> dict[str, list[str]]:
        """Each type's marker genes, best first."""
        markers: dict[str, list[str]] = {}
        for row in self.model.table("markers").to_pylist():
            markers.setdefault(row["label"], []).append(row["gene"])
        return markers

    def on_model(self) -> str:
        return self.macros.on_model({name: genes[:MARKERS_SHOWN] for name, genes in self.markers.items()})

    def beside_scores(self, predictions: Predictions[CellManifest], split: str) -> str:
        chart = _calibration_chart(self.model, predictions, split)
        return self.macros.calibration(chart, self.gallery) if chart else ""

    def opening(self, predictions: Predictions[CellManifest], genes: Sequence[str]) -> str:
        self.study = study_sections(predictions, self.model.card, self.markers, genes)
        return self.macros.opening(self.study, self.gallery)

    def on_predictions(self, predictions: Predictions[CellManifest], genes: Sequence[str]) -> str:
        return self.macros.on_predictions(self.study, self.gallery)


def _calibration_chart(
    model: StoredModel[CellCard], predictions: Predictions[CellManifest], split: str
) -> Figure | None:
    """Draws how often the calls of each confidence are right, on one split. Returns None if no cell is scored."""
    sizes, confidence, n_right = np.zeros((3, BINS))
    scored = set(predictions.read("metrics", ["label"])["label"].to_pylist())
    same = SameType(model.card, predictions.dataset.manifest, {})
    for batch in predictions.batches(["split", "best_guess", "true_type", "confidence", "is_corrected"]):
        rows = batch.to_pandas().dropna(subset=["best_guess", "true_type"])
        pairs = list(map(same.pair, rows["true_type"], rows["best_guess"]))
        rows[["true_type", "best_guess"]] = np.array(pairs, object).reshape(-1, 2)
        rows = rows[(rows["split"] == split) & rows["true_type"].isin(scored) & rows["is_corrected"].ne(True)]
        bins = confidence_bin(rows["confidence"].to_numpy())
        sizes += np.bincount(bins, minlength=BINS)
        confidence += np.bincount(bins, rows["confidence"], BINS)
        n_right += np.bincount(bins, rows["best_guess"] == rows["true_type"], BINS)
    filled = np.flatnonzero(sizes)
    if not len(filled):
        return None
    return figures.reliability(confidence[filled] / sizes[filled], n_right[filled] / sizes[filled], sizes[filled])

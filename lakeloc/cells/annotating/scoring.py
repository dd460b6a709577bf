"""The metrics and the confusion of cells that have a true type."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.annotating.predictor import LINEAR_TYPE
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.store.same_type import SameType
from lakeloc.errors import short_list
from lakeloc.evaluation import calibration, metrics
from lakeloc.lake.models.stored import StoredModel
from lakeloc.results.summaries import LINEAR_PREFIX

Confusion = Counter[tuple[str, str | None]]
"""The number of cells for each pair of a true type and a call."""
SCORED_TYPE = "scored_type"
"""The column with the label that a cell's call is scored against."""
METRICS_OF_THE_LINEAR_PATH = ("accuracy", "macro_f1")


class Scorer:
    """Adds up the parts' tallies, and turns them into the tables `metrics` and `confusion`."""

    def __init__(self, model: StoredModel[CellCard], manifest: CellManifest, label_map: Mapping[str, str]) -> None:
        self.model = model
        self.same = SameType(model.card, manifest, label_map)
        self.known = self.same.classes
        self.confusions: dict[str, Confusion] = defaultdict(Counter)
        self.linear_confusions: dict[str, Confusion] = defaultdict(Counter)
        self.calibration_gaps: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(calibration.BINS))

    def _is_scored(self, split: str, truth: str) -> bool:
        """A type that a held-out donor alone has is a miss; another study's name for a type is not."""
        return truth in self.known or split != "all"

    def add(self, sums: pa.Table) -> None:
        """Adds the tally of one part."""
        labelled = sums.filter(sums[SCORED_TYPE].is_valid())
        by_call = labelled.group_by(["split", SCORED_TYPE, "best_guess", "bin"], use_threads=False)
        for row in by_call.aggregate([("n", "sum"), ("confidence_sum", "sum")]).to_pylist():
            truth, call = self.same.pair(row[SCORED_TYPE], row["best_guess"])
            self.confusions[row["split"]][truth, call] += row["n_sum"]
            if self._is_scored(row["split"], truth):
                n_right = row["n_sum"] if truth == call else 0
                self.calibration_gaps[row["split"]][row["bin"]] += (row["confidence_sum_sum"] or 0) - n_right

        if LINEAR_TYPE in sums.column_names:
            by_linear_call = labelled.group_by(["split", SCORED_TYPE, LINEAR_TYPE], use_threads=False)
            for row in by_linear_call.aggregate([("n", "sum")]).to_pylist():
                self.linear_confusions[row["split"]][self.same.pair(row[SCORED_TYPE], row[LINEAR_TYPE])] += row["n_sum"]

    def _label_metrics(self, split: str, confusion: Confusion) -> tuple[list[dict[str, Any]], int]:
        """Returns the metrics of the cells that are scored, and the number of those cells."""
        scored = Counter({pair: n for pair, n in confusion.items() if self._is_scored(split, pair[0])})
        calls_of_the_others: Counter[str | None] = Counter()
        for (_, call), n in (confusion - scored).items():
            calls_of_the_others[call] += n
        return metrics.single_label(scored, calls_of_the_others), scored.total()

    def _linear_metrics(self, split: str) -> list[dict[str, Any]]:
        """Returns the overall scores of the linear path alone, if it was asked beside the transformer."""
        if split not in self.linear_confusions:
            return []
        rows, _ = self._label_metrics(split, self.linear_confusions[split])
        overall = (row for row in rows if row.get("label") is None and row["metric"] in METRICS_OF_THE_LINEAR_PATH)
        return [row | {"metric": LINEAR_PREFIX + row["metric"]} for row in overall]

    def tables(self) -> tuple[dict[str, pa.Table], list[str]]:
        """Returns the two tables, and a warning about the cells that they leave out."""
        metric_rows = []
        confusion_rows = []
        warnings = []
        n_labelled = sum(confusion.total() for confusion in self.confusions.values())
        for split, confusion in sorted(self.confusions.items()):
            rows, n_scored = self._label_metrics(split, confusion)
            if n_scored:
                error = calibration.expected_calibration_error(self.calibration_gaps[split], n_scored)
                rows += metrics.metric_rows({"ece": error}, n_scored)
            rows += self._linear_metrics(split)

            n_left_out = confusion.total() - n_scored
            if n_left_out:
                rows += metrics.metric_rows({"left_out": n_left_out / confusion.total()}, n_left_out)
                names = short_list(sorted({truth for truth, _ in confusion} - self.known), 5)
                warnings.append(
                    f"The metrics leave out {n_left_out:,} of {n_labelled:,} labelled cells, whose types "
                    f"{self.model} does not have by that name or term ({names}). --label-map translates names."
                )
            place = {"split": split, "level": "cell"}
            metric_rows += [place | row for row in rows]
            confusion_rows += [place | row for row in metrics.confusion_rows(confusion)]
        tables = {"metrics": pa.Table.from_pylist(metric_rows), "confusion": pa.Table.from_pylist(confusion_rows)}
        return tables, warnings

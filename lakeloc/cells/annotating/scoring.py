"""The metrics and the confusion of cells that have a true type."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.store.same_type import SameType
from lakeloc.contracts import short_list
from lakeloc.evaluation import calibration, metrics
from lakeloc.lake.models import StoredModel


class Scorer:
    def __init__(self, model: StoredModel[CellCard], manifest: CellManifest, label_map: Mapping[str, str]) -> None:
        self.model, self.same = model, SameType(model.card, manifest, label_map)
        self.known = self.same.classes
        self.confusions: dict[str, Counter[tuple[str, str | None]]] = defaultdict(Counter)
        self.gaps: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(calibration.BINS))

    def _is_scored(self, split: str, truth: str) -> bool:
        """A type that a held-out donor alone has is a miss; another study's name for a type is not."""
        return truth in self.known or split != "all"

    def add(self, sums: pa.Table) -> None:
        labelled = sums.filter(sums["true_type"].is_valid()).group_by(["split", "true_type", "cell_type", "bin"], False)
        for row in labelled.aggregate([("n", "sum"), ("confidence_sum", "sum")]).to_pylist():
            truth, call = self.same.pair(row["true_type"], row["cell_type"])
            self.confusions[row["split"]][truth, call] += row["n_sum"]
            if self._is_scored(row["split"], truth):
                self.gaps[row["split"]][row["bin"]] += (row["confidence_sum_sum"] or 0) - (truth == call) * row["n_sum"]

    def tables(self) -> tuple[dict[str, pa.Table], list[str]]:
        """With a warning about the cells that they leave out."""
        scores, pairs, warnings = [], [], []
        n_labelled = sum(confusion.total() for confusion in self.confusions.values())
        for split, confusion in sorted(self.confusions.items()):
            scored = Counter({pair: n for pair, n in confusion.items() if self._is_scored(split, pair[0])})
            other_calls: Counter[str | None] = Counter()
            for (_, call), n in (confusion - scored).items():
                other_calls[call] += n
            rows = metrics.single_label(scored, other_calls)
            if scored:
                ece = calibration.expected_calibration_error(self.gaps[split], scored.total())
                rows += metrics.metric_rows({"ece": ece}, scored.total())
            if left_out := confusion.total() - scored.total():
                rows += metrics.metric_rows({"left_out": left_out / confusion.total()}, left_out)
                names = short_list(sorted({truth for truth, _ in confusion} - self.known), 5)
                warnings.append(
                    f"The metrics leave out {left_out:,} of {n_labelled:,} labelled cells, whose types "
                    f"{self.model} does not have by that name or term ({names}). --label-map translates names."
                )
            scores += [{"split": split, "level": "cell", **row} for row in rows]
            pairs += [{"split": split, "level": "cell", **row} for row in metrics.confusion_rows(confusion)]
        return {"metrics": pa.Table.from_pylist(scores), "confusion": pa.Table.from_pylist(pairs)}, warnings

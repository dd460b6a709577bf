"""Images into proteins, and the metrics of both levels and all three branches."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lakeloc.evaluation import metrics
from lakeloc.images.annotating.calls import BRANCHES, chosen, named
from lakeloc.images.store.records import SEPARATOR


@dataclass
class Group:
    """One protein's images."""

    n_images: int = 0
    totals: Any = 0
    truth: set[str] = field(default_factory=set)

    def add(self, scores: np.ndarray | None, truth: Sequence[str]) -> None:
        self.truth.update(truth)
        if scores is not None:
            self.n_images, self.totals = self.n_images + 1, self.totals + scores

    @property
    def scores(self) -> np.ndarray | None:
        """Branches × labels."""
        return self.totals / self.n_images if self.n_images else None


@dataclass
class Slide:
    """One slide's regions."""

    called: Group = field(default_factory=Group)
    n_regions: int = 0
    calls: Counter[str] = field(default_factory=Counter)

    def add(self, scores: np.ndarray | None, locations: Sequence[str]) -> None:
        self.n_regions += 1
        self.called.add(scores, [])
        self.calls.update([] if scores is None else locations)

    def summary(self, labels: Sequence[str], multi_label: bool) -> dict[str, Any]:
        counts = {"n_regions": self.n_regions, "n_unknown": self.n_regions - self.called.n_images}
        shares = [(name, n / self.called.n_images) for name, n in self.calls.most_common()]
        return counts | named(self.called.scores, labels, multi_label) | {"shares": shares}


class Scorer:
    def __init__(self, labels: Sequence[str], multi_label: bool, label_map: Mapping[str, str]) -> None:
        self.label_map, self.multi_label = label_map, multi_label
        self.labels = np.array([label_map.get(label, label) for label in labels], object)
        self.outcomes: dict[tuple[str, str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
        self.left_out: Counter[str] = Counter()

    def add(self, split: str, level: str, scores: np.ndarray | None, truth: Sequence[str]) -> None:
        wanted = {self.label_map.get(label, label) for label in truth}
        if scores is None or not wanted:
            return
        if split == "all" and not wanted <= set(self.labels):
            self.left_out.update([SEPARATOR.join(sorted(wanted - set(self.labels)))] if level == "image" else [])
            return
        for branch, kept in zip(BRANCHES, chosen(scores, self.multi_label), strict=True):
            called = SEPARATOR.join(sorted(set(self.labels[kept])))
            self.outcomes[split, level, branch][SEPARATOR.join(sorted(wanted)), called] += 1

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        for (split, level, branch), confusion in sorted(self.outcomes.items()):
            rows = metrics.confusion_rows(dict(confusion)) if table == "confusion" else self._metrics(confusion)  # type: ignore[arg-type]
            if table == "metrics" and (split, level) == ("all", "image") and (n_left := self.left_out.total()):
                rows += metrics.metric_rows({"left_out": n_left / (n_left + confusion.total())}, n_left)
            yield from ({"split": split, "level": level, "branch": branch, **row} for row in rows)

    def _metrics(self, confusion: Counter[tuple[str, str]]) -> list[dict[str, Any]]:
        sets = [[side.split(SEPARATOR) for side in pair] for pair in confusion]
        names = sorted({*self.labels, *(label for truth, _ in sets for label in truth)})
        marks = np.array([[[name in side for name in names] for side in pair] for pair in sets])
        marks = marks.repeat(list(confusion.values()), 0)
        rows = metrics.multi_label(marks[:, 0], marks[:, 1], names)
        if not self.multi_label and all(len(truth) == 1 for truth, _ in sets):
            rows = [row for row in metrics.single_label(dict(confusion)) if row["label"] is None] + rows  # type: ignore[arg-type]
        return rows

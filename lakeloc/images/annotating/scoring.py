"""Images into proteins, and the metrics of both levels and all branches."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lakeloc.evaluation import metrics
from lakeloc.images.annotating.calls import call_columns, called_mask
from lakeloc.images.annotating.grading import stain_columns
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.records import SEPARATOR

Confusion = Counter[tuple[str, str]]
"""How often each true set of locations got each called set. A set is its sorted names, joined by `SEPARATOR`."""


@dataclass
class ImageGroup:
    """The running sums of some images' scores, such as one protein's, and the union of their true locations."""

    n_images: int = 0
    """How many of the images have scores."""
    totals: Any = 0
    truth: set[str] = field(default_factory=set)

    def add(self, scores: np.ndarray | None, truth: Sequence[str]) -> None:
        """Adds an image. One without scores adds only its true locations."""
        self.truth.update(truth)
        if scores is not None:
            self.n_images += 1
            self.totals = self.totals + scores

    @property
    def mean_scores(self) -> np.ndarray | None:
        """The mean of the images' scores, in their shape, such as branches × labels; None if no image has any."""
        return self.totals / self.n_images if self.n_images else None


@dataclass
class SlideTally:
    """The running sums of one slide's regions."""

    called_regions: ImageGroup = field(default_factory=ImageGroup)
    n_regions: int = 0
    location_counts: Counter[str] = field(default_factory=Counter)
    n_by_intensity: np.ndarray = field(default_factory=lambda: np.zeros(4, int))
    """The cells of all regions that were measured. Those of an unstained region count too."""

    def add(self, scores: np.ndarray | None, locations: Sequence[str]) -> None:
        """Adds a region. One without scores counts as unknown."""
        self.n_regions += 1
        if scores is not None:
            self.called_regions.add(scores, [])
            self.location_counts.update(locations)

    def summary(self, labels: Sequence[str], settings: ImageSettings) -> dict[str, Any]:
        """Returns the slide's row: its counts, its call, and each location's proportion of the called regions."""
        n_called = self.called_regions.n_images
        return {
            "n_regions": self.n_regions,
            "n_unknown": self.n_regions - n_called,
            **call_columns(self.called_regions.mean_scores, labels, settings),
            "shares": [(name, n / n_called) for name, n in self.location_counts.most_common()],
            **(stain_columns(self.n_by_intensity) if self.n_by_intensity.any() else {}),
        }


class Scorer:
    """Counts calls against true locations for each split, level and branch, and makes the tables of metrics."""

    def __init__(
        self, labels: Sequence[str], multi_label: bool, label_map: Mapping[str, str], branches: Sequence[str]
    ) -> None:
        self.branches = branches
        self.label_map = label_map
        self.multi_label = multi_label
        self.labels = np.array([label_map.get(label, label) for label in labels], object)
        self.confusions: dict[tuple[str, str, str], Confusion] = defaultdict(Counter)
        self.left_out: Counter[str] = Counter()
        """The images that are not scored, by those of their true locations that the model does not have."""
        self.n_refused: Counter[tuple[str, str]] = Counter()
        """How many labelled images or proteins have no scores, by their split and level."""

    def add(self, split: str, level: str, scores: np.ndarray | None, truth: Sequence[str]) -> None:
        """Counts one image or protein, from its scores of branches × labels. Without scores, it is left out."""
        true_labels = {self.label_map.get(label, label) for label in truth}
        if not true_labels:
            return
        if scores is None:
            self.n_refused[split, level] += 1
            return

        foreign_labels = true_labels.difference(self.labels)
        if split == "all" and foreign_labels:
            if level == "image":
                self.left_out[_set_name(foreign_labels)] += 1
            return

        true_name = _set_name(true_labels)
        for branch, is_called in zip(self.branches, called_mask(scores, self.multi_label), strict=True):
            called_name = _set_name(set(self.labels[is_called]))
            self.confusions[split, level, branch][true_name, called_name] += 1

    def confusion_rows(self) -> Iterator[dict[str, Any]]:
        """Yields the rows of the table `confusion`."""
        for (split, level, branch), confusion in sorted(self.confusions.items()):
            for row in metrics.confusion_rows(dict(confusion)):  # type: ignore[arg-type]
                yield {"split": split, "level": level, "branch": branch, **row}

    def metric_rows(self) -> Iterator[dict[str, Any]]:
        """Yields the rows of the table `metrics`, with the fraction of labelled rows that had to be left out."""
        for (split, level, branch), confusion in sorted(self.confusions.items()):
            rows = self._metrics_of(confusion)
            n_left_out = self.n_refused[split, level]
            if (split, level) == ("all", "image"):
                n_left_out += self.left_out.total()
            if n_left_out:
                fraction = n_left_out / (n_left_out + confusion.total())
                rows += metrics.metric_rows({"left_out": fraction}, n_left_out)
            for row in rows:
                yield {"split": split, "level": level, "branch": branch, **row}

    def _metrics_of(self, confusion: Confusion) -> list[dict[str, Any]]:
        """Returns the multi-label metrics of the counts; before them the single-label ones, where those apply."""
        true_sets = [truth.split(SEPARATOR) for truth, _ in confusion]
        called_sets = [called.split(SEPARATOR) for _, called in confusion]
        names = sorted(set(self.labels).union(*true_sets))

        counts = list(confusion.values())
        is_true = indicator_matrix(true_sets, names).repeat(counts, 0)
        is_called = indicator_matrix(called_sets, names).repeat(counts, 0)
        rows = metrics.multi_label(is_true, is_called, names)
        if self.multi_label or any(len(truth) != 1 for truth in true_sets):
            return rows

        single_label_rows = metrics.single_label(dict(confusion))  # type: ignore[arg-type]
        overall_rows = [row for row in single_label_rows if row["label"] is None]
        return overall_rows + rows


def _set_name(labels: set[str]) -> str:
    """Returns a set of locations as one text."""
    return SEPARATOR.join(sorted(labels))


def indicator_matrix(label_sets: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    """Returns a boolean matrix of sets × labels, which tells the labels that each set has."""
    rows = []
    for label_set in label_sets:
        rows.append([label in label_set for label in labels])
    return np.array(rows)

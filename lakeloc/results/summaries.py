"""A result in brief: its main scores, and its most common calls."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.lake.records.registry import all_formats, formats_of
from lakeloc.results.predictions import Predictions

SPLITS_HELD_OUT_FIRST = ("test", "validation", "all", "train")
HEADLINES = ("accuracy", "macro_f1", "subset_accuracy", "label_f1")
LINEAR_PREFIX = "linear_"
"""Starts the metrics that a network's linear path gets without the rest of it."""
UNKNOWN = "unknown"
MOST_CALLS_LISTED = 15


def main_scores(rows: pa.Table) -> list[dict[str, Any]]:
    """Picks from `metrics` or `confusion` a family's main level and branch, on the split that training saw least of."""
    main_levels_and_branches = {formats.headline for formats in all_formats()}
    main = [row for row in rows.to_pylist() if (row["level"], row["branch"]) in main_levels_and_branches]
    split = min((row["split"] for row in main), key=SPLITS_HELD_OUT_FIRST.index, default=None)
    return [row for row in main if row["split"] == split]


def coverage(main: list[dict[str, Any]]) -> str:
    """Says how many rows the main scores are of, and of how many if some had no match in the model."""
    overall = [row for row in main if row["label"] is None]
    n_scored = max((row["support"] for row in overall if row["metric"] != "left_out"), default=0)
    n_left_out = max((row["support"] for row in overall if row["metric"] == "left_out"), default=0)

    of_all = f" of {n_scored + n_left_out:,}" if n_left_out else ""
    split = main[0]["split"]
    which = "labelled" if split == "all" else split
    return f"{n_scored:,}{of_all} {which} {main[0]['level']}s"


def headline(metrics: pa.Table) -> str:
    """Returns the two main scores and what they cover as one phrase, or "" if nothing was scored."""
    main = main_scores(metrics)
    rows = [row for row in main if row["label"] is None and row["metric"] in HEADLINES]
    if not rows:
        return ""
    scores = ", ".join(f"{row['metric']} {row['value']:.3f}" for row in rows[:2])
    linear = [row for row in main if row["metric"].startswith(LINEAR_PREFIX)]
    of_linear = ", ".join(f"{row['metric'].removeprefix(LINEAR_PREFIX)} {row['value']:.3f}" for row in linear)
    beside = f" (the linear path alone: {of_linear})" if linear else ""
    return f"{scores} on {coverage(main)}{beside}"


@dataclass(frozen=True)
class Answers:
    """How often a result gives each answer, and how many of its rows do not count."""

    counts: Counter[str]
    left_out: Counter[str]
    """By the reason."""
    noun: str
    """What the rows that count are called."""

    @classmethod
    def of(cls, predictions: Predictions[Any]) -> "Answers":
        """Counts a result's rows. Several labels make one answer."""
        formats = formats_of(predictions.dataset.manifest.family)
        counts = Counter[str]()
        left_out = Counter[str]()
        for rows in predictions.batches([formats.call_column, formats.quality_column or "is_unknown"]):
            calls = rows[formats.call_column]
            if pa.types.is_list(calls.type):
                calls = pa.array(["; ".join(sorted(labels)) or None for labels in calls.to_pylist()], pa.string())
            if formats.quality_column:
                left_out += _value_counts(rows[formats.quality_column].filter(calls.is_null()).fill_null("ok"))
            else:
                calls = pc.if_else(rows["is_unknown"], UNKNOWN, calls.fill_null(UNKNOWN))
            counts += _value_counts(calls.drop_null())

        if "ok" in left_out:
            left_out["with none of the model's genes"] = left_out.pop("ok")
        return cls(counts, left_out, f"good {formats.name}" if left_out else formats.name)

    @property
    def total(self) -> str:
        """The denominator of every share, in words."""
        return f"{self.counts.total():,} {self.noun}"

    @property
    def unknown_fraction(self) -> float:
        return self.counts[UNKNOWN] / max(1, self.counts.total())

    def commonest(self) -> list[tuple[str, int, Decimal]]:
        """Returns the answers with their numbers and percentages, in a list that fits a screen."""
        known = ((name, n) for name, n in self.counts.items() if name != UNKNOWN)
        listed = sorted(known, key=lambda item: (-item[1], item[0]))
        if len(listed) > MOST_CALLS_LISTED:
            rest = listed[MOST_CALLS_LISTED - 1 :]
            listed = listed[: MOST_CALLS_LISTED - 1]
            listed.append((f"({len(rest):,} others)", sum(n for _, n in rest)))
        if self.counts[UNKNOWN]:
            listed.append((UNKNOWN, self.counts[UNKNOWN]))
        return [(name, n, Decimal(f"{100 * n / self.counts.total():.1f}")) for name, n in listed]


def _value_counts(values: pa.Array | pa.ChunkedArray) -> Counter[str]:
    return Counter({entry["values"]: entry["counts"] for entry in pc.value_counts(values).to_pylist()})

"""The part of a report on what differs between conditions: samples as points, and effects with intervals."""

from typing import Any

import numpy as np
import pandas as pd

from lakeloc.families import family
from lakeloc.report import figures
from lakeloc.results.comparisons import current_comparison
from lakeloc.results.predictions import Predictions

MOST_SHOWN, MOST_LISTED, PANELS_IN_A_ROW = 24, 200, 4
MOST_CANDIDATES_WITH_PICTURES = 5


def _title(row: Any) -> str:
    return f"{row.protein}: {row.label}" if row.protein else row.label


def _points(effects: pd.DataFrame, samples: pd.DataFrame) -> str:
    shown, reference = (
        effects.drop_duplicates(["protein", "label"]).head(MOST_SHOWN),
        effects["reference_level"].iloc[0],
    )
    figure, panels = figures.grid(len(shown), PANELS_IN_A_ROW)
    for panel, row in zip(panels, shown.itertuples(), strict=True):
        own = samples[(samples["label"] == row.label) & (samples["protein"] == row.protein)]
        levels = [reference, *sorted(set(own["level"]) - {reference})]
        for x, level in enumerate(levels):
            values = own["value"][own["level"] == level]
            panel.scatter(
                x + np.linspace(-0.15, 0.15, len(values)),
                values,
                18,
                figures.PALETTE[x % len(figures.PALETTE)],
                clip_on=False,
            )
            panel.hlines(values.mean(), x - 0.28, x + 0.28, "black", linewidth=1)
        panel.set_xticks(range(len(levels)), list(map(figures.short, levels)), rotation=0 if len(levels) < 3 else 30)
        panel.set_title(figures.short(_title(row)), fontsize=9)
        panel.set(ylim=(0, None), xlim=(-0.5, len(levels) - 0.5), ylabel="score" if row.protein else "share")
    return figures.png(figure)


def _intervals(effects: pd.DataFrame) -> str:
    shown = effects.dropna(subset="effect").head(2 * MOST_SHOWN)[::-1]
    figure, (panel,) = figures.panels(1, 7, 0.9 + 0.24 * len(shown))
    for y, row in enumerate(shown.itertuples()):
        colour = figures.ORANGE if row.fdr < 0.05 else figures.BLUE
        panel.plot(
            [row.effect_low, row.effect, row.effect_high], [y] * 3, "-o", color=colour, markevery=[1], markersize=4
        )
    several = effects["level"].nunique() > 1
    names = [
        figures.short(_title(row)) + (f" in {figures.short(row.level)}" if several else "")
        for row in shown.itertuples()
    ]
    panel.set_yticks(range(len(shown)), names, fontsize=8)
    panel.axvline(0, color=figures.GREY, zorder=0)
    panel.set_xlabel("log2 ratio" if shown["method"].iloc[0].endswith("logit") else "change")
    return figures.png(figure)


def comparison(predictions: Predictions[Any]) -> dict[str, Any] | None:
    if not (found := current_comparison(predictions)):
        return None
    effects, samples = (table.to_pandas().fillna({"protein": ""}) for table in (found.effects, found.samples))
    effects = effects.sort_values("p_value", kind="stable")
    top = list(effects["protein"][effects["protein"] != ""].unique()[:MOST_CANDIDATES_WITH_PICTURES])
    return {
        "first": effects.iloc[0],
        "rows": effects.head(MOST_LISTED).astype(object).where(effects.notna(), None).to_dict("records"),
        "n_rows": len(effects),
        "warnings": found.footer.warnings,
        "points": _points(effects, samples),
        "intervals": _intervals(effects),
        "behind": family(predictions.dataset.manifest.family).behind_candidates(
            predictions, top, effects["by"].iloc[0]
        ),
    }

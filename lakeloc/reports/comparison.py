"""The part of a report on what differs between conditions: samples as points, and effects with intervals."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lakeloc.reports import figures
from lakeloc.reports.sections import FamilySections
from lakeloc.results.comparisons import current_comparison
from lakeloc.results.predictions import Predictions

MOST_PANELS = 24
PANELS_IN_A_ROW = 4
MOST_INTERVALS = 2 * MOST_PANELS
MOST_TABLE_ROWS = 200
SIGNIFICANT = 0.05


def _title(row: Any) -> str:
    """Returns what a chart calls a row of `comparisons`: its label, after its protein if it has one."""
    title = f"{row.protein}: {row.label}" if row.protein else row.label
    return figures.shorten(title) + ("" if row.includes is None else " (all)")


def _fdr_text(fdr: float) -> str:
    return "not tested" if pd.isna(fdr) else f"FDR {fdr:.2g}"


def _plot_samples(panel: Any, samples: pd.DataFrame, effects: pd.DataFrame) -> None:
    """Draws one label's samples as points, condition by condition, with a line at each mean and the FDR above."""
    reference = effects["reference_level"].iloc[0]
    levels = [reference, *sorted(set(samples["level"]) - {reference})]
    for x, level in enumerate(levels):
        values = samples["value"][samples["level"] == level]
        offsets = np.linspace(-0.15, 0.15, len(values))
        colour = figures.PALETTE[x % len(figures.PALETTE)]
        panel.scatter(x + offsets, values, 18, colour, clip_on=False)
        panel.hlines(values.mean(), x - 0.28, x + 0.28, "black", linewidth=1)
        for fdr in effects["fdr"][effects["level"] == level]:
            style = {"color": figures.ORANGE, "weight": "bold"} if fdr < SIGNIFICANT else {"color": "dimgrey"}
            text = _fdr_text(fdr) if len(levels) < 3 else _fdr_text(fdr).removeprefix("FDR ").replace(" ", "\n")
            panel.text(x, 1, text, transform=panel.get_xaxis_transform(), ha="center", va="top", size=8, **style)

    if len(levels) >= 3:
        panel.text(0, 1, "FDR", transform=panel.get_xaxis_transform(), ha="center", va="top", size=8, color="dimgrey")
    panel.tick_params(labelsize=8)
    names = [figures.shorten(level, 20) for level in levels]
    panel.set_xticks(range(len(levels)), names, rotation=0 if len(levels) < 3 else 30)
    panel.set(ylim=(0, 1.2 * samples["value"].max() or 1), xlim=(-0.5, len(levels) - 0.5))


def _samples_chart(effects: pd.DataFrame, samples: pd.DataFrame) -> Figure:
    """Draws a panel of samples for each of the first labels in `effects`."""
    plotted = effects.drop_duplicates(["protein", "label"]).head(MOST_PANELS)

    figure, panels = figures.grid(len(plotted), PANELS_IN_A_ROW, 2.8, 2.5)
    for panel, row in zip(panels, plotted.itertuples(), strict=True):
        is_of_label = (samples["label"] == row.label) & (samples["protein"] == row.protein)
        of_label = effects[(effects["label"] == row.label) & (effects["protein"] == row.protein)]
        _plot_samples(panel, samples[is_of_label], of_label)
        overall = [f"any difference: {_fdr_text(fdr)}" for fdr in of_label["fdr"][of_label["level"].isna()]]
        panel.set_title("\n".join([*textwrap.wrap(_title(row), 28, break_long_words=False), *overall]), fontsize=9)
        panel.set(ylabel="score" if row.protein else "share")
        if not row.protein:
            panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _intervals_chart(effects: pd.DataFrame) -> Figure:
    """Draws the first effects with their intervals, from the top down."""
    plotted = effects.dropna(subset="effect").head(MOST_INTERVALS)[::-1]
    has_several_levels = effects["level"].nunique() > 1

    figure, (panel,) = figures.panels(1, 7, 0.9 + 0.24 * len(plotted))
    names = []
    for y, row in enumerate(plotted.itertuples()):
        colour = figures.ORANGE if row.fdr < SIGNIFICANT else figures.BLUE
        interval = [row.effect_low, row.effect, row.effect_high]
        panel.plot(interval, [y] * 3, "-o", color=colour, markevery=[1], markersize=4)
        name = _title(row)
        if has_several_levels:
            name += f" in {figures.shorten(row.level)}"
        names.append(name)

    panel.set_yticks(range(len(plotted)), names, fontsize=8)
    panel.axvline(0, color=figures.GREY, zorder=0)
    is_logit = effects["method"].iloc[0].endswith("logit")
    panel.set_xlabel("log2 ratio" if is_logit else "change")
    return figure


def comparison_section(predictions: Predictions[Any], sections: FamilySections) -> dict[str, Any] | None:
    """Returns what `comparison.html` shows, or None if no comparison of these predictions is published."""
    published = current_comparison(predictions)
    if not published:
        return None
    effects = published.effects.to_pandas().fillna({"protein": ""})
    effects = effects.sort_values("p_value", kind="stable")
    samples = published.samples.to_pandas().fillna({"protein": ""})

    table = effects.head(MOST_TABLE_ROWS).astype(object).where(effects.notna(), None)
    return {
        "first": effects.iloc[0],
        "rows": table.to_dict("records"),
        "n_rows": len(effects),
        "warnings": published.footer.warnings,
        "notes": list(published.footer.notes.values()),
        "points": _samples_chart(effects, samples),
        "intervals": _intervals_chart(effects),
        "evidence": sections.under_comparison(predictions, effects),
    }

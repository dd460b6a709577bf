"""The figures that set the samples side by side: their composition, and their quality."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lakeloc.cells.report.by_sample import METRIC_TITLES
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.reports import figures

MOST_SAMPLES_NAMED = 30
MOST_VIOLINS = 60
MOST_TYPES_NAMED = 31


def composition_figure(counts: pd.DataFrame, colours: Mapping[str, str]) -> Figure:
    """Draws samples × types as a stacked bar for each sample, or for one sample as a bar for each type."""
    shares = counts.div(counts.sum(axis=1), axis=0)
    figure, (panel,) = figures.panels(1, 5.3, 5.2)
    panel.xaxis.set_major_formatter("{x:.0%}")
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    panel.tick_params(labelsize=8)
    panel.tick_params("y", length=0)
    if len(shares) == 1:
        of_sample = shares.iloc[0]
        commonest = of_sample.drop(UNKNOWN).nlargest(MOST_TYPES_NAMED - 1)
        names = [name for name in colours if name == UNKNOWN or name in commonest]
        bars = panel.barh(range(len(names)), of_sample[names], color=[colours[name] for name in names])
        panel.bar_label(bars, fmt="{:.1%}", padding=2, fontsize=8)
        panel.set_yticks(range(len(names)), map(figures.shorten, names))
        panel.set(ylim=(max(len(names), 10) - 0.4, -0.6), xlim=(0, 1.15 * of_sample.max()))
        if len(names) < len(colours):
            panel.set_xlabel(f"{len(colours) - len(names)} rarer types are not drawn", fontsize=8)
        return figure

    edges = np.arange(len(shares) + 1) - 0.5
    left = np.zeros(len(shares))
    for name, colour in colours.items():
        right = left + shares[name].to_numpy()
        panel.stairs(right, edges, baseline=left, orientation="horizontal", fill=True, color=colour, linewidth=0)
        left = right
    panel.set(xlim=(0, 1), ylim=(edges[-1], edges[0]))
    if len(shares) <= MOST_SAMPLES_NAMED:
        panel.hlines(edges, 0, 1, "white", linewidth=30 / len(shares))
        panel.set_yticks(range(len(shares)), [figures.shorten(name, 22) for name in shares.index])
    else:
        panel.set(yticks=[], ylabel=f"{len(shares):,} samples, by name")
    figures.add_legend(figure, colours, shares[list(colours)].sum(), "outside lower center", 2, MOST_TYPES_NAMED)
    return figure


def distributions_figure(metrics: pd.DataFrame) -> Figure | None:
    """Draws a violin for each sample and metric. Of very many samples it draws those with the fewest genes."""
    if metrics.empty:
        return None
    shallowest = metrics.groupby("sample")["genes"].median().nsmallest(MOST_VIOLINS)
    names = figures.in_natural_order(shallowest.index)
    columns = [column for column in METRIC_TITLES if metrics[column].notna().any()]
    figure, axes = figures.panels(len(columns), 3.5, 0.9 + np.clip(2.4 / len(names), 0.22, 0.7) * len(names))
    for panel, column in zip(axes, columns, strict=True):
        of_sample = dict(list(metrics[column].dropna().groupby(metrics["sample"])))
        _draw_violins(panel, {y: of_sample[name] for y, name in enumerate(names) if name in of_sample})
        panel.set(xlabel=METRIC_TITLES[column], ylim=(len(names) - 0.5, -0.5), yticks=[])
    axes[0].set_yticks(range(len(names)), map(figures.shorten, names), fontsize=9)
    return figure


def _draw_violins(panel: Axes, values_at: Mapping[int, pd.Series]) -> None:
    """Draws each set of values at its height, with its quartiles and its median. The highest 1% are left out."""
    if not values_at:
        return
    trimmed = [values[values <= values.quantile(0.99, "higher")] for values in values_at.values()]
    violins: Any = panel.violinplot(trimmed, list(values_at), orientation="horizontal", widths=0.85, showextrema=False)
    for body in violins["bodies"]:
        body.set(facecolor=figures.BLUE, alpha=0.45)
    lower, median, upper = np.transpose([values.quantile([0.25, 0.5, 0.75]) for values in values_at.values()])
    panel.hlines(list(values_at), lower, upper, "black", linewidth=1.5)
    panel.scatter(median, list(values_at), 14, "white", edgecolors="black", zorder=3)
    panel.set_xlim(left=0)
    panel.xaxis.set_major_locator(MaxNLocator(4))

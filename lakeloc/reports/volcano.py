"""The part of a report on which genes change: a table of the types, and a volcano plot for each."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lakeloc.lake.records.schemas import GENE_COMPARISONS
from lakeloc.reports import figures
from lakeloc.results.comparisons import MIXED_TYPES, SIGNIFICANT, changes_by_type, current_comparison
from lakeloc.results.predictions import Predictions

GENES_NAMED = 6
"""In each direction."""
LINE_HEIGHT = 0.065
"""Of a gene's name, as a share of the panel's height."""
MARGIN = 1.6
"""The axis reaches this far beyond the largest effect, which leaves room for the names."""


def _name_genes(panel: Axes, genes: pd.DataFrame, side: int) -> None:
    """Lists the surest genes along the left or the right edge, each with a line to its point."""
    top = panel.get_ylim()[1]
    named = genes.nsmallest(GENES_NAMED, ["fdr", "p_value"]).sort_values("p_value")
    y = 1.0
    for number, row in enumerate(named.itertuples()):
        lowest = (len(named) - number) * LINE_HEIGHT
        y = min(y - LINE_HEIGHT, max(row.height / top, lowest))
        panel.annotate(
            figures.shorten(row.gene, 12),
            (row.effect, row.height),
            (0.5 + 0.49 * side, y),
            textcoords="axes fraction",
            horizontalalignment="right" if side > 0 else "left",
            verticalalignment="center",
            fontsize=7,
            fontstyle="italic",
            arrowprops={"arrowstyle": "-", "color": figures.GREY, "linewidth": 0.5, "relpos": (side < 0, 0.5)},
        )


def volcano(effects: pd.DataFrame) -> Figure:
    """Draws one type's rows of `gene_comparisons`, with a panel for each condition."""
    first = effects.iloc[0]
    title = figures.shorten(first["label"]) + ("" if first["includes"] is None else " (all)")
    heights = -np.log10(effects["p_value"].clip(np.finfo(float).tiny))
    of_level = effects.assign(height=heights).groupby("level")

    figure, panels = figures.grid(len(of_level), 3, 3.4, 3)
    for panel, (level, genes) in zip(panels, of_level, strict=True):
        changed = genes[genes["fdr"] < SIGNIFICANT]
        up = changed[changed["effect"] > 0]
        down = changed[changed["effect"] < 0]
        for points, colour in ((genes, figures.GREY), (down, figures.BLUE), (up, figures.ORANGE)):
            panel.scatter(points["effect"], points["height"], 7, colour, linewidths=0, rasterized=True)

        width = MARGIN * max(1, genes["effect"].abs().max())
        contrast = f"{figures.shorten(str(level), 18)} / {figures.shorten(first['reference_level'], 18)}"
        panel.set(xlim=(-width, width), ylim=(0, 1.1 * max(5, genes["height"].max())))
        panel.set(xlabel=f"log2({contrast})", ylabel="−log10 p")
        panel.set_title(f"{title}\n{len(down):,} down, {len(up):,} up", fontsize=9)
        _name_genes(panel, down, -1)
        _name_genes(panel, up, 1)
    return figure


def genes_section(predictions: Predictions[Any]) -> dict[str, Any] | None:
    """Returns what `volcano.html` shows, or None if no comparison of these predictions' genes is published."""
    published = current_comparison(predictions, GENE_COMPARISONS)
    if not published:
        return None
    effects = published.effects.to_pandas()
    types = changes_by_type(published.effects).to_pylist()
    of_label = effects.dropna(subset="p_value").groupby("label")
    tested = dict.fromkeys(row["label"] for row in types if row["n_genes"])
    return {
        "first": effects.iloc[0],
        "types": types,
        "on_mixed_types": MIXED_TYPES if any(row["includes"] for row in types) else None,
        "warnings": published.footer.warnings,
        "notes": list(published.footer.notes.values()),
        "plots": {label: volcano(of_label.get_group(label)) for label in tested},
    }

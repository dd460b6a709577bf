"""The map on the page, which Bokeh draws, zooms, recolours and searches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh import models
from bokeh.embed import json_item
from bokeh.resources import Resources

from lakeloc.cells.report.colourings import MARGIN, Colouring, dot_diameter
from lakeloc.reports.sections import template

HEIGHT = 450
FONT = "system-ui, sans-serif"

RECOLOUR = """
const view = views[menu.value]
mapper.setv({palette: view.colours, high: view.colours.length - 0.5})
cells.data = {...cells.data, shown: cells.data[menu.value]}
labels.data = view.labels ?? views.group0.labels
legend.text = view.legend
"""
SEARCH = """
const text = search.value_input.trim().toLowerCase()
const choice = Object.keys(views).find((key) => views[key].title.toLowerCase() == text)
const found = new Set()
if (choice) menu.value = choice
else if (text) for (const [key, {names}] of Object.entries(views)) {
  const is_named = names.map((name) => name.toLowerCase().includes(text))
  if (is_named.includes(true)) cells.data[key].forEach((code, cell) => is_named[code] && found.add(cell))
}
cells.selected.indices = [...found]
const outcome = found.size ? `${found.size.toLocaleString("en")} cells` : "Not here. --genes adds a gene."
count.text = text && !choice ? outcome : ""
"""


def interactive_map(points: np.ndarray, groups: Sequence[Colouring], genes: Sequence[Colouring]) -> dict[str, Any]:
    """Returns Bokeh's scripts, and the map as they take it. It opens on the first of the `groups`."""
    legend_of = template("cells/report/page.html").module.legend
    by_group = {f"group{number}": colouring for number, colouring in enumerate(groups)}
    by_gene = {f"gene{number}": colouring for number, colouring in enumerate(genes)}
    columns = {"x": points[:, 0].astype(np.float32), "y": points[:, 1].astype(np.float32), "shown": groups[0].codes}
    views = {}
    for key, colouring in (by_group | by_gene).items():
        columns[key] = colouring.codes
        views[key] = {
            "title": colouring.title,
            "names": list(colouring.names),
            "colours": list(colouring.colours),
            "labels": colouring.labels,
            "legend": "" if colouring is groups[0] else str(legend_of(colouring)),
        }

    options = {
        "Cells": [(key, colouring.title) for key, colouring in by_group.items()],
        "Genes": [(key, colouring.title) for key, colouring in by_gene.items()],
    }
    parts: dict[str, Any] = {
        "cells": models.ColumnDataSource(columns, name="cells"),
        "labels": models.ColumnDataSource(groups[0].labels or {}, name="labels"),
        "mapper": models.LinearColorMapper(list(groups[0].colours), low=-0.5, high=len(groups[0].colours) - 0.5),
        "menu": models.Select(value="group0", options=options, width=130, name="menu"),
        "search": models.TextInput(placeholder="Find a type, sample or gene", width=210, name="search"),
        "count": models.Div(align="center", name="count"),
        "legend": models.Div(disable_math=True, sizing_mode="stretch_width", name="legend"),
    }
    arguments = parts | {"views": views}
    parts["menu"].js_on_change("value", models.CustomJS(args=arguments, code=RECOLOUR, module=False))
    parts["search"].js_on_change("value_input", models.CustomJS(args=arguments, code=SEARCH, module=False))

    plot = _plot(parts["cells"], parts["labels"], parts["mapper"], dict(list(by_group.items())[:3]))
    controls = [models.Div(text="Colour by", align="center"), parts["menu"], parts["search"], parts["count"]]
    layout = models.Column(models.Row(*controls), plot, parts["legend"], sizing_mode="stretch_width")
    return {"scripts": Resources("inline", components=["bokeh", "bokeh-widgets"]).js_raw, "item": json_item(layout)}


def _plot(cells: Any, labels: Any, mapper: Any, on_hover: dict[str, Colouring]) -> models.Plot:
    """Returns the cells as dots under their groups' names, with the tools that move them."""
    plot = models.Plot(height=HEIGHT, sizing_mode="stretch_width", outline_line_color="#e2e8f0", name="plot")
    plot.update(x_range=models.Range1d(-MARGIN, 1 + MARGIN), y_range=models.Range1d(-MARGIN, 1 + MARGIN), min_border=0)
    colour = {"field": "shown", "transform": mapper}
    dot = models.Scatter(x="x", y="y", size=dot_diameter(len(cells.data["x"])), fill_color=colour, line_color=None)
    dots = plot.add_glyph(cells, dot, nonselection_glyph=dot.clone(fill_color="#c4c9d0", fill_alpha=0.15))
    name = models.Text(x="x", y="y", text="text", anchor="center", text_font={"value": FONT}, text_font_size="11px")
    name.update(text_color="black", background_fill_color="white", background_fill_alpha=0.6, padding=1)
    plot.add_glyph(labels, name)

    hover = models.HoverTool(renderers=[dots], visible=False, limit=1)
    hover.tooltips = [(colouring.title, f"@{key}{{name}}") for key, colouring in on_hover.items()]
    hover.formatters = {
        f"@{key}": models.CustomJSHover(args={"names": list(colouring.names)}, code="return names[value]")
        for key, colouring in on_hover.items()
    }
    box = models.BoxZoomTool(match_aspect=True)
    wheel = models.WheelZoomTool(modifiers="ctrl", visible=False)  # a plain wheel scrolls the page
    plot.add_tools(box, wheel, hover, models.PanTool(), models.ZoomInTool(factor=0.4), models.ZoomOutTool(factor=0.4))
    plot.add_tools(models.ResetTool(), models.SaveTool(filename="map"))
    plot.toolbar.update(logo=None, active_drag=box, active_scroll=wheel)
    return plot

"""A report's figures: each stands on the page, and can be had alone as SVG, as PDF or as a matplotlib figure."""

import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from anyascii import anyascii
from markupsafe import Markup
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from lakeloc.reports.figures import data_url

FOR_PRINT: Any = {"savefig.dpi": 300, "svg.fonttype": "none", "pdf.fonttype": 42}
"""Text stays text, which a drawing program can edit. Only crowds of points and heat maps are pixels."""
FOR_PAGE: Any = FOR_PRINT | {"savefig.dpi": 150, "pdf.fonttype": 3}  # a TrueType font doubles a PDF's time

LINKS = Markup(
    '<span class="note save">{action} as <a download="{name}.svg" href="{svg}">SVG</a>'
    ' or <a download="{name}.pdf" href="{pdf}">PDF</a></span>'
)
CHART = Markup('<div class="chart" id="{name}"><img src="{svg}" alt="{description}">{links}</div>')


def save(figure: Figure, file: Any, kind: str, style: Any = FOR_PRINT) -> None:
    """Writes a figure as svg or pdf."""
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):  # of letters that a font lacks
        figure.savefig(file, format=kind)


def save_pages(figures: Iterable[Figure], path: Path) -> None:
    """Writes one PDF with a page for each figure."""
    with matplotlib.rc_context(FOR_PRINT), PdfPages(path) as pages:
        for figure in figures:
            save(figure, pages, "pdf")


def _data_urls(figure: Figure) -> dict[str, str]:
    svg = io.BytesIO()
    pdf = io.BytesIO()
    save(figure, svg, "svg", FOR_PAGE)
    figure.set_layout_engine(None)  # the layout is found, and takes half of the time
    save(figure, pdf, "pdf", FOR_PAGE)
    return {"svg": data_url(svg.getvalue(), "svg+xml"), "pdf": data_url(pdf.getvalue(), "pdf", "application")}


class Gallery:
    """The figures that a report's templates have shown, by name. Unless it is `for_page`, none is rendered."""

    def __init__(self, *, for_page: bool) -> None:
        self.for_page = for_page
        self.figures: dict[str, Figure] = {}

    def show(self, name: str, figure: Figure, description: str) -> Markup:
        """Adds a figure, and returns the HTML that shows it."""
        name = self._add(name, figure)
        if not self.for_page:
            return Markup()
        urls = _data_urls(figure)
        links = LINKS.format(name=name, action="Save", svg="", pdf=urls["pdf"])  # the page lends the link its picture
        return CHART.format(name=name, svg=urls["svg"], description=description, links=links)

    def offer(self, name: str, figure: Figure, description: str) -> Markup:
        """Adds a figure, and returns only the links that save it."""
        name = self._add(name, figure)
        if not self.for_page:
            return Markup()
        return LINKS.format(name=name, action=f"Save {description}", **_data_urls(figure))

    def _add(self, name: str, figure: Figure) -> str:
        """Keeps a figure under a name that is new, and fit for a file."""
        name = "-".join(re.findall(r"[a-z0-9]+", anyascii(name).lower()))[:80]
        if name in self.figures:
            name += f"_{len(self.figures)}"
        self.figures[name] = figure
        return name

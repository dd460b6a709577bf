"""The parts of a report that a family writes, and the templates that it writes them with."""

import itertools
import re
import secrets
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from lakeloc.reports.gallery import Gallery
from lakeloc.results.predictions import Predictions

NONCE = secrets.token_hex(16)
"""The page runs only the scripts that carry it, whatever a label may hold."""
HEADING = re.compile(r"<(h[23])>(.*?)</\1>")


@cache
def template(path: str) -> Any:
    """Loads a Jinja template by its path within the package. The template escapes whatever it is given."""
    loader = jinja2.PackageLoader("lakeloc", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {}  # unsorted, since Bokeh defines a thing before it refers to it
    return environment.get_template(path, globals={"nonce": NONCE})


def whole_page(title: str, body: str) -> str:
    """Returns a page with this HTML, beside a table of contents that leads to its headings."""
    numbers = itertools.count(1)
    anchored = HEADING.sub(lambda heading: f'<a id="part-{next(numbers)}"></a>{heading[0]}', body)
    return template("reports/frame.html").render(title=title, body=anchored, headings=HEADING.findall(body))


class FamilySections:
    """A family's own HTML in the report on one model. Each section is empty unless the family fills it."""

    gallery: Gallery
    """Takes the sections' figures. The page sets it before it asks for any section."""

    def opening(self, predictions: Predictions[Any], genes: Sequence[str]) -> str:
        """Returns what the report on an annotated dataset shows first."""
        return ""

    def on_model(self) -> str:
        """Returns the section on the model itself, such as its markers."""
        return ""

    def on_predictions(self, predictions: Predictions[Any], genes: Sequence[str]) -> str:
        """Returns the section on an annotated dataset. `genes` are those that the user wants to see."""
        return ""

    def beside_scores(self, predictions: Predictions[Any], split: str) -> str:
        """Returns what stands beside the confusion matrix of one split."""
        return ""

    def under_comparison(self, predictions: Predictions[Any], effects: Any) -> str:
        """Returns the evidence for a comparison. `effects` is its data frame, with the smallest p-value first."""
        return ""

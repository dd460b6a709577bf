"""The page that sums up one run of the scheduled job: what came, what it held, what failed and what waits."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lakeloc.lake.commits.runs import RunRow
from lakeloc.results.predictions import Predictions
from lakeloc.results.summaries import Answers
from lakeloc.version import __version__


@dataclass
class ItemSummary:
    """What one run did with one item of the inbox."""

    path: str
    runs: list[RunRow] = field(default_factory=list)
    dataset: str = ""
    model: str = ""
    answers: Answers | None = None
    warnings: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The files that were delivered."""
    errors: list[str] = field(default_factory=list)
    waits_for: str = ""

    def describe(self, predictions: Predictions[Any]) -> None:
        """Notes what the item's result holds."""
        self.dataset = str(predictions.dataset)
        self.model = predictions.model_reference
        self.answers = Answers.of(predictions)
        self.warnings = predictions.dataset.manifest.warnings + predictions.footer.warnings


def render_night(started: datetime, inbox: str, items: list[ItemSummary]) -> str:
    """Returns the page's HTML."""
    from lakeloc.reports.sections import template, whole_page  # every job imports this module, and few need Jinja

    body = template("reports/night.html").render(started=started, inbox=inbox, items=items, version=__version__)
    return whole_page(f"The night of {started.date()}", body)

"""One HTML file on a model, and on a dataset that it annotated."""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from lakeloc.errors import InputError
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.reports import figures
from lakeloc.reports.comparison import comparison_section
from lakeloc.reports.scores import scores_section
from lakeloc.reports.sections import FamilySections, template
from lakeloc.results.overview import model_facts
from lakeloc.results.predictions import Predictions
from lakeloc.results.summaries import Answers
from lakeloc.version import __version__

FOLDED_FACTS = ("files", "settings", "run")
"""The facts of a model that few readers want: checksums, the optimiser's settings and ids."""


def _training_scores(lake: Lake, model: StoredModel[Any], sections: FamilySections) -> dict[str, Any] | None:
    """Returns the section on a model's scores on the dataset that it was trained on, if the lake has those."""
    if model.number:
        with suppress(InputError):  # its dataset may have been removed
            return scores_section(Predictions.open(lake, str(model.card.dataset), str(model)), sections)
    return None


def render_report(
    lake: Lake,
    model: StoredModel[Any],
    predictions: Predictions[Any] | None,
    sections: FamilySections,
    genes: Sequence[str] = (),
) -> str:
    """Returns the HTML of the report on a model, with its predictions on a dataset if there are any."""
    training_scores = _training_scores(lake, model, sections)
    facts = model_facts(model.card)
    # The page runs this one script and no other, whatever a label may hold.
    script = (files(__package__) / "page.js").read_text("utf-8")
    content = {
        "version": __version__,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "model": str(model) if model.number else model.card.name,
        "family": model.card.family,
        "model_warnings": facts.pop("warnings"),
        "folded_facts": {key: facts.pop(key) for key in FOLDED_FACTS},
        "facts": facts,
        "curves": None if model.card.other_tool else figures.learning_curves(model.table("curves").to_pandas()),
        "scores": training_scores,
        "on_model": sections.on_model(),
    }
    if predictions:
        is_scored_already = training_scores and predictions.dataset.manifest.run == model.card.dataset.run
        content |= {
            "dataset": predictions.dataset,
            "footer": predictions.footer,
            "answers": Answers.of(predictions),
            "dataset_scores": None if is_scored_already else scores_section(predictions, sections),
            "on_predictions": sections.on_predictions(predictions, genes),
            "comparison": comparison_section(predictions, sections),
        }
    return template("reports/page.html").render(content)

"""One HTML file on a dataset that a model annotated, or on the model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lakeloc.errors import InputError
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.reports import figures
from lakeloc.reports.comparison import comparison_section
from lakeloc.reports.scores import scores_section
from lakeloc.reports.sections import FamilySections, template, whole_page
from lakeloc.reports.volcano import genes_section
from lakeloc.results.model_card import readme, scores_in_readme
from lakeloc.results.overview import model_facts, training_scores
from lakeloc.results.predictions import Predictions
from lakeloc.results.summaries import Answers
from lakeloc.version import __version__

FOLDED_FACTS = ("files", "settings", "run")
"""The facts of a model that few readers want: checksums, the optimiser's settings and ids."""


def _on_model(lake: Lake, model: StoredModel[Any], sections: FamilySections) -> dict[str, Any]:
    """Returns what the page says of a model's training, with its scores if the lake has those."""
    scores = None
    if model.number:
        with suppress(InputError):  # its dataset may have been removed
            scores = scores_section(Predictions.open(lake, str(model.card.dataset), str(model)), sections)
    facts = model_facts(model.card)
    return {
        "model_warnings": facts.pop("warnings"),
        "folded_facts": {key: facts.pop(key) for key in FOLDED_FACTS},
        "facts": facts,
        "curves": None if model.card.other_tool else figures.learning_curves(model.table("curves").to_pandas()),
        "scores": scores,
        "on_model": sections.on_model(),
    }


def _card_url(lake: Lake, model: StoredModel[Any]) -> str:
    """Returns the model's card as a URL that holds it. A report is passed on, so it names no dataset and no file."""
    summary = model.card.about.summary or f"A lakeloc model of {model.card.family}."
    about = model.card.about.model_copy(update={"summary": summary})
    card = model.card.model_copy(update={"sources": [], "about": about})
    scores = training_scores(lake, model) or "\n".join(scores_in_readme(model)) or "None are kept with this result."
    return figures.data_url(readme(card, scores).encode(), "markdown", "text")


def render_report(
    lake: Lake,
    model: StoredModel[Any],
    predictions: Predictions[Any] | None,
    sections: FamilySections,
    genes: Sequence[str] = (),
) -> str:
    """Returns the HTML of the report on some predictions, or on their model. Its figures are then in the gallery.

    Only the report on a model's own training data has both.
    """
    content: dict[str, Any] = {
        "version": __version__,
        "gallery": sections.gallery,
        "model": str(model) if model.number else model.card.name,
        "family": model.card.family,
    }
    if not predictions or predictions.dataset.manifest.run == model.card.dataset.run:
        content |= _on_model(lake, model, sections)
    else:
        content["card"] = {"name": model.card.name, "url": _card_url(lake, model)}
    if predictions:
        content |= {
            "dataset": predictions.dataset,
            "footer": predictions.footer,
            "answers": Answers.of(predictions),
            "opening": sections.opening(predictions, genes),
            "on_predictions": sections.on_predictions(predictions, genes),
            "comparison": comparison_section(predictions, sections),
            "changed_genes": genes_section(predictions),
            "dataset_scores": None if content.get("scores") else scores_section(predictions, sections),
        }

    title = f"{predictions.dataset} by {content['model']}" if predictions else content["model"]
    return whole_page(title, template("reports/page.html").render(content))

"""One HTML file on a model, and on a dataset that it annotated."""

from contextlib import suppress
from typing import Any

import jinja2

from lakeloc import __version__
from lakeloc.contracts import InputError
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.root import Lake
from lakeloc.report import figures
from lakeloc.report.comparison import comparison
from lakeloc.report.scores import scores
from lakeloc.results.export import REPORT_SUFFIXES
from lakeloc.results.overview import model_facts
from lakeloc.results.predictions import Predictions


def template(path: str) -> Any:
    """By its path within the package. Whatever it is given is escaped."""
    loader = jinja2.PackageLoader("lakeloc", ".")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True).get_template(path)


def write_report(lake: Lake, model_reference: str, dataset: str | None, target: str) -> None:
    if not target.lower().endswith(REPORT_SUFFIXES):
        raise InputError(f"{target}: give --to a name that ends in .html.")
    predictions = Predictions.open(lake, dataset, model_reference) if dataset else None
    is_exported = is_location(model_reference) and not (predictions and predictions.publication.model_version)
    model = predictions.model() if predictions and not is_exported else StoredModel.open(lake, model_reference)
    own_scores = None
    if model.number:
        with suppress(InputError):  # its dataset may have been removed
            own_scores = scores(model, Predictions.open(lake, str(model.card.dataset), str(model)))
    on_model, on_predictions = family(model.card.family).report_sections(model, predictions)
    is_own = predictions and own_scores and predictions.dataset.manifest.run == model.card.dataset.run
    page = template("report/page.html").render(
        version=__version__,
        model=str(model) if model.number else model.card.name,
        family=model.card.family,
        provenance=model_facts(model.card),
        curves=figures.learning_curves(model.table("curves").to_pandas()),
        scores=own_scores,
        on_model=on_model,
        dataset=predictions and predictions.dataset,
        footer=predictions and predictions.footer,
        dataset_scores=scores(model, predictions) if predictions and not is_own else None,
        on_predictions=on_predictions,
        comparison=predictions and comparison(predictions),
    )
    with storage.creating(target) as draft:
        draft.write_text(page, "utf-8")

"""A result in words and pictures: the report, and the methods paragraph."""

from collections.abc import Sequence
from typing import Any

from lakeloc.errors import InputError
from lakeloc.families import family
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.root import Lake
from lakeloc.pipelines.refreshing import open_result
from lakeloc.results.export import REPORT_SUFFIXES
from lakeloc.results.outputs import writing_output
from lakeloc.results.predictions import Predictions


def write_report(lake: Lake, model_reference: str, dataset: str | None, target: str, genes: Sequence[str] = ()) -> None:
    """Writes the HTML report on a model to `target`, with the model's results on `dataset` if one is given."""
    if not target.lower().endswith(REPORT_SUFFIXES):
        raise InputError(f"{target}: give --to a name that ends in .html.")
    if genes and not dataset:
        raise InputError("--genes shows genes in the cells of a dataset. Add --dataset.")
    predictions = open_result(lake, dataset, model_reference) if dataset else None
    write_report_of(lake, _open_model(lake, model_reference, predictions), predictions, target, genes)


def write_report_of(
    lake: Lake, model: StoredModel[Any], predictions: Predictions[Any] | None, target: str, genes: Sequence[str] = ()
) -> None:
    """Writes the HTML report on an open model, and on one of its results."""
    from lakeloc.reports.page import render_report  # matplotlib takes a second to load

    sections = family(model.card.family).report_sections(model)
    with writing_output(lake, target) as draft:
        draft.write_text(render_report(lake, model, predictions, sections, genes), "utf-8")


def _open_model(lake: Lake, reference: str, predictions: Predictions[Any] | None) -> StoredModel[Any]:
    """Opens the model that made the predictions. With none, or for an exported model, it opens the reference."""
    if not predictions:
        return StoredModel.open(lake, reference)
    is_exported = is_location(reference) and not predictions.publication.model_version
    return StoredModel.open(lake, reference) if is_exported else predictions.model()


def methods_text(predictions: Predictions[Any]) -> str:
    """Returns a paragraph on a result for a paper's methods, followed by its citations."""
    from lakeloc.results.methods import methods_paragraph

    model = predictions.model()
    return methods_paragraph(predictions, model, family(model.card.family).methods(predictions, model))

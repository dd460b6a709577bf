"""A result in words and pictures: the report, and the methods paragraph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lakeloc.errors import InputError
from lakeloc.families import family
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.root import Lake
from lakeloc.pipelines.refreshing import open_result
from lakeloc.results.export import REPORT_SUFFIXES
from lakeloc.results.outputs import writing_output
from lakeloc.results.predictions import Predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_report(
    lake: Lake, model_reference: str, dataset: str | None, target: str, genes: Sequence[str] = ()
) -> list[str]:
    """Writes the report on a model's result on `dataset`, or on the model. Returns the files that it wrote.

    NAME.html is the page, NAME.pdf has a page for each figure, and NAME.svg stands for NAME-FIGURE.svg.
    """
    if not target.lower().endswith((*REPORT_SUFFIXES, ".svg")):
        raise InputError(f"{target}: give --to a name that ends in .html, or for the figures in .pdf or .svg.")
    return write_report_of(lake, *_open(lake, model_reference, dataset, genes), target, genes)


def write_report_of(
    lake: Lake, model: StoredModel[Any], predictions: Predictions[Any] | None, target: str, genes: Sequence[str] = ()
) -> list[str]:
    """Writes the report on an open model, or on one of its results."""
    from lakeloc.reports.gallery import save, save_pages  # matplotlib takes a second to load

    stem, _, suffix = target.rpartition(".")
    page, figures = _render(lake, model, predictions, genes, for_page=suffix.lower() not in ("pdf", "svg"))
    if not page and not figures:
        raise InputError(f"This report has no figures for {target}. Give --to a name that ends in .html.")
    if suffix.lower() == "svg":
        files = {f"{stem}-{name}.svg": figure for name, figure in figures.items()}
        for file, figure in files.items():
            with writing_output(lake, file) as draft:
                save(figure, draft, "svg")
        return list(files)
    with writing_output(lake, target) as draft:
        if page:
            draft.write_text(page, "utf-8")
        else:
            save_pages(figures.values(), draft)
    return [target]


def report_figures(lake: Lake, model_reference: str, dataset: str | None, genes: Sequence[str]) -> dict[str, "Figure"]:
    """Returns the figures of a report, by name."""
    return _render(lake, *_open(lake, model_reference, dataset, genes), genes, for_page=False)[1]


def _render(
    lake: Lake, model: StoredModel[Any], predictions: Predictions[Any] | None, genes: Sequence[str], *, for_page: bool
) -> tuple[str | None, dict[str, "Figure"]]:
    """Returns a report's page, if that is wanted, and its figures."""
    from lakeloc.reports.gallery import Gallery
    from lakeloc.reports.page import render_report

    sections = family(model.card.family).report_sections(model)
    sections.gallery = Gallery(for_page=for_page)
    page = render_report(lake, model, predictions, sections, genes)
    return page if for_page else None, sections.gallery.figures


def _open(
    lake: Lake, reference: str, dataset: str | None, genes: Sequence[str]
) -> tuple[StoredModel[Any], Predictions[Any] | None]:
    """Opens a result and the model that made it. With no dataset, or for an exported model, it opens the reference."""
    if genes and not dataset:
        raise InputError("--genes shows genes in the cells of a dataset. Add --dataset.")
    if not dataset:
        return StoredModel.open(lake, reference), None
    predictions = open_result(lake, dataset, reference)
    is_exported = is_location(reference) and not predictions.publication.model_version
    return StoredModel.open(lake, reference) if is_exported else predictions.model(), predictions


def methods_text(predictions: Predictions[Any]) -> str:
    """Returns a paragraph on a result for a paper's methods, followed by its citations."""
    from lakeloc.results.methods import methods_paragraph

    model = predictions.model()
    return methods_paragraph(predictions, model, family(model.card.family).methods(predictions, model))

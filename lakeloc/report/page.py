"""One HTML file on a model, and on a dataset that it annotated."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import jinja2

from lakeloc import __version__
from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.models import StoredModel
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.report import figures
from lakeloc.report.scores import scores
from lakeloc.results.overview import model_facts
from lakeloc.results.predictions import Predictions

MARKERS_SHOWN = 10


def write_report(lake: Lake, model_reference: str, dataset: str | None, target: str) -> None:
    if not target.lower().endswith((".html", ".htm")):
        raise InputError(f"{target}: give --to a name that ends in .html.")
    predictions = Predictions.open(lake, dataset, model_reference) if dataset else None
    if predictions and (number := predictions.publication.model_version):  # after a rollback, it is not the newest
        model_reference = f"{predictions.publication.model}@v{number}"
    model = StoredModel.open(lake, model_reference)
    content = _model_section(lake, model)
    if predictions:
        own = predictions.dataset.manifest["run"] == model.card["dataset"]["run"]
        content["dataset"] = {
            "name": str(predictions.dataset),
            "facts": predictions.facts["row"],
            "warnings": [*predictions.dataset.manifest["warnings"], *predictions.facts["warnings"]],
            "scores": None if own and content["scores"] else scores(predictions),
            **import_module(f"lakeloc.report.{model.family}").dataset_section(predictions, model),
        }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    with storage.creating(target) as draft:
        draft.write_text(templates.get_template("page.html").render(**content, version=__version__), "utf-8")


def _model_section(lake: Lake, model: StoredModel) -> dict[str, Any]:
    section = {
        "model": model.name if model.version is None else str(model),
        "family": model.family,
        "provenance": model_facts(model),
        "curves": figures.learning_curves(read_parquet(f"{model.folder}/curves.parquet").to_pandas()),
        "scores": None,
    }
    if model.version:
        with suppress(InputError):  # its dataset may have been removed
            section["scores"] = scores(
                Predictions.open(lake, "{name}@v{version}".format(**model.card["dataset"]), str(model))
            )
    if "markers" in model.card["tables"]:
        markers: dict[str, list[str]] = {}
        for row in read_parquet(f"{model.folder}/markers.parquet").to_pylist():
            markers.setdefault(row["label"], []).extend([row["gene"]] if row["rank"] <= MARKERS_SHOWN else [])
        section["markers"] = markers
    return section

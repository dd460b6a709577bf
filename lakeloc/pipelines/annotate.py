"""A model labels a dataset, and the result becomes the current one."""

from typing import Any

import numpy as np

from lakeloc import console
from lakeloc.contracts import Annotation
from lakeloc.engine.inference import predict_parts
from lakeloc.evaluation.splits import OTHER
from lakeloc.families import family
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import require_files, stamps
from lakeloc.lake.model_names import published_name
from lakeloc.lake.models import SPLITS, StoredModel, ready_made
from lakeloc.lake.records import Footer
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow
from lakeloc.lake.schemas import result_tables
from lakeloc.lake.tables import Publication
from lakeloc.lake.versions import DATASET, MODEL, find, require
from lakeloc.results.delta import write_delta
from lakeloc.results.predictions import Predictions
from lakeloc.spec import AUTO, Annotate
from lakeloc.tabular import conditions


def annotate(lake: Lake, spec: Annotate, parent: Attempt | None = None) -> RunRow:
    names = {"dataset": spec.dataset.partition("@")[0], "model": spec.model.partition("@")[0]}
    with Attempt(lake, spec.kind, spec.as_json(), parent, **names) as attempt:
        dataset, model = Dataset.open(lake, spec.dataset), StoredModel.open(lake, spec.model)
        versions = {"dataset_version": dataset.number, "model_version": model.number}
        attempt.note(model=model.card.name, **versions)
        model.require_family(dataset.manifest.family, dataset)
        maps = stamps(require_files(lake.resolve(path) for path in (spec.label_map, spec.gene_map) if path))
        attempt.identify(dataset.manifest.run, model.identity, versions, spec.result_options(), maps, force=spec.force)
        attempt.note(model=(name := published_name(lake, model)))
        if name != model.card.name:
            attempt.warn([f"another model is called {model.card.name}, so this one's results are under {name}."])
        weights = None if model.number else model.weights_sha256
        publication = Publication(lake, attempt.run, dataset.name, dataset.number, name, model.number, weights)
        main = family(dataset.manifest.family).predictions.name
        if footer := publication.footer(main):
            console.say(f"{dataset} is annotated with {model} already")
        else:
            try:
                footer = _compute(attempt, spec, dataset, model, publication)
            except FileNotFoundError:
                # Another attempt at the same run has finished first, and cleared the parts away.
                if not (footer := publication.footer(main)):
                    raise
        attempt.warn(footer.warnings)
        require(lake, DATASET, str(dataset))  # `rm` may have taken either away in the meantime
        if model.number:
            require(lake, MODEL, str(model))
        row = publication.commit(main, footer, attempt, **dict(footer.row))
    if spec.delta:
        write_delta(Predictions.of(dataset, publication, footer), lake.resolve(spec.delta))
    return row


def chosen_model(lake: Lake, model: str, dataset: str) -> str:
    """The model as it is named, unless that is `auto` and the lake has none of that name."""
    if model != AUTO or find(lake, MODEL, AUTO):
        return model
    opened = Dataset.open(lake, dataset)
    models = (StoredModel.open(lake, name) for name in ready_made())
    kind = family(opened.manifest.family)
    name, reason = kind.best_model(opened, [each for each in models if each.card.family == kind.name])
    console.say(reason)
    return name


def prepare(spec: Annotate, dataset: Dataset[Any], model: StoredModel[Any]) -> tuple[Annotation, list[str]]:
    """Checks the model against the dataset before any work, and returns the warnings too."""
    model.require_family(dataset.manifest.family, dataset)
    splits, warnings = np.full(dataset.manifest.n_rows, OTHER, np.int8), []
    if model.number and model.card.dataset.run == dataset.manifest.run:
        splits = model.table(SPLITS)["split"].to_numpy().copy()
    if where := conditions.parse(spec.where, dataset.column):
        table = dataset.categories([condition.column for condition in where])
        warnings = conditions.review(where, table, dataset)
        splits[~conditions.select(where, table)] = -1
    annotation = family(model.card.family).annotation(dataset, model, spec, splits)
    return annotation, annotation.warnings + warnings


def _compute(
    attempt: Attempt, spec: Annotate, dataset: Dataset[Any], model: StoredModel[Any], publication: Publication
) -> Footer:
    annotation, warnings = prepare(spec, dataset, model)
    attempt.note(**dict(annotation.facts))
    attempt.warn(warnings)
    attempt.begin_work()
    summary = annotation.summarise(predict_parts(attempt.lake, f"{attempt.work}/parts", annotation, spec))
    tables = dict(summary.tables)
    if model.number and model.card.dataset.name == dataset.name:  # its curves, and the like
        tables |= {name: model.table(name) for name in model.card.tables if name in result_tables()}
    for name, table in tables.items():
        publication.stage(name, [table])
    main = family(model.card.family).predictions.name  # last: it marks the run as finished
    warnings += summary.warnings
    return publication.stage(main, summary.rows, tables=[*tables], row=summary.facts, warnings=warnings)

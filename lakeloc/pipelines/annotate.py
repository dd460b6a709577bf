"""A model labels a dataset, and the result becomes the current one."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import Annotation, ReadParts
from lakeloc.engine import resources
from lakeloc.evaluation.splits import OTHER
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import SPLITS, TRAINING_TABLES, StoredModel
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.lake.runs import Attempt
from lakeloc.lake.tables import Publication
from lakeloc.pipelines.families import family
from lakeloc.pipelines.ingesting import require_files, stamps
from lakeloc.spec import Annotate, Job
from lakeloc.tabular import conditions


def annotate(lake: Lake, spec: Annotate, parent: Attempt | None = None) -> Attempt:
    names = {"dataset": spec.dataset.partition("@")[0], "model": spec.model.partition("@")[0]}
    with Attempt(lake, spec.kind, spec.as_json(), parent=parent, **names) as attempt:
        dataset, model = open_inputs(lake, spec)
        versions = {"dataset_version": dataset.version.number, "model_version": model.number}
        attempt.row |= {"model": model.name, **versions}
        maps = require_files(lake.resolve(path) for path in (spec.label_map, spec.gene_map) if path)
        options = spec.deciding("dataset", "model", "batch_size")
        attempt.identify(dataset.manifest["run"], model.card["run"], versions, options, stamps(maps), force=spec.force)
        publication = Publication(
            lake, attempt.run, dataset.version.name, dataset.version.number, model.name, model.number
        )
        main = family(dataset.family).Annotation.table
        if facts := publication.facts(main):
            console.say(f"{dataset} is annotated with {model} already")
        else:
            facts = _compute(attempt, spec, dataset, model, publication)
        for table in [*facts["tables"], main]:
            publication.make_current(table)
        lake.remove(attempt.work)
        attempt.row |= facts["row"]
        attempt.warn(facts["warnings"])
    return attempt


def open_inputs(lake: Lake, spec: Annotate) -> tuple[Dataset, StoredModel]:
    dataset, model = Dataset.open(lake, spec.dataset), StoredModel.open(lake, spec.model)
    model.require_family(dataset.family, dataset)
    return dataset, model


def prepare(spec: Annotate, dataset: Dataset, model: StoredModel) -> Annotation:
    """Checks the model against the dataset, before Ray starts."""
    splits = np.full(dataset.offsets[-1], OTHER, np.int8)
    if model.version and model.card["dataset"]["run"] == dataset.manifest["run"]:
        splits = read_parquet(f"{model.folder}/{SPLITS}")["split"].to_numpy().copy()
    warnings = []
    if where := conditions.parse(spec.where, dataset.column):
        table = dataset.categories([condition.column for condition in where])
        warnings = conditions.review(where, table, dataset)
        splits[~conditions.select(where, table)] = -1
    annotation = family(dataset.family).Annotation(dataset, model, spec, splits)
    annotation.warnings += warnings
    return annotation


def predict(annotation: Annotation, job: Job, attempt: Attempt, folder: str) -> ReadParts:
    placement = resources.place(resources.Request(job.device, job.workers, job.wait_for_nodes_seconds))
    from lakeloc.engine.inference import predict_parts  # Ray may be imported only once it has been set up

    paths = predict_parts(attempt.lake, folder, annotation.source, annotation.load, placement, job.workers)
    return partial(_read_parts, attempt.lake, paths)


def _read_parts(lake: Lake, paths: list[str], columns: Sequence[str] | None) -> Iterator[pa.Table]:
    return (read_parquet(lake.url(path), columns) for path in paths)


def _compute(
    attempt: Attempt, spec: Annotate, dataset: Dataset, model: StoredModel, publication: Publication
) -> dict[str, Any]:
    annotation = prepare(spec, dataset, model)
    attempt.row |= annotation.facts
    attempt.warn(annotation.warnings)
    attempt.begin_work()
    try:
        read_parts = predict(annotation, spec, attempt, f"{attempt.work}/parts")
        summary = annotation.summarise(read_parts)
        tables = dict(summary.tables)
        if model.version and model.card["dataset"]["name"] == dataset.version.name:
            stored = {
                name: f"{model.folder}/{name}.parquet" for name in TRAINING_TABLES if name in model.card["tables"]
            }
            tables |= {name: read_parquet(url) for name, url in stored.items()}
        for name, table in tables.items():
            publication.write(name, [table])
        facts = {
            "tables": list(tables),
            "row": annotation.facts | summary.facts,
            "warnings": annotation.warnings + summary.warnings,
        }
        publication.write(annotation.table, annotation.rows(read_parts), facts)  # last: it marks the run as finished
        return facts
    except FileNotFoundError:
        # Another attempt at the same run has finished first, and cleared the parts away.
        if (published := publication.facts(annotation.table)) is None:
            raise
        return published

"""From a spec to its pipeline, for real or as a dry run. Pipelines are imported late: some are slow to load."""

from collections.abc import Iterator

import numpy as np
import yaml

from lakeloc import console
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt
from lakeloc.pipelines.ingest import ingest, preview
from lakeloc.pipelines.ingesting import MissingDownload
from lakeloc.spec import Annotate, AnnotateNew, IngestCells, IngestImages, Spec, Sweep, Train


def run(lake: Lake, spec: Spec) -> list[Attempt]:
    match spec:
        case IngestCells() | IngestImages():
            return [ingest(lake, spec)]
        case Train():
            from lakeloc.pipelines.train import train

            return train(lake, spec)
        case Annotate():
            from lakeloc.pipelines.annotate import annotate

            return [annotate(lake, spec)]
        case AnnotateNew():
            from lakeloc.pipelines.annotate_new import annotate_new

            return annotate_new(lake, spec)
        case Sweep():
            from lakeloc.pipelines.sweep import sweep

            return sweep(lake, spec)


def sources(lake: Lake, spec: Spec | None) -> list[str]:
    """The user's files that a job names, and without which it fails."""
    if isinstance(spec, Sweep):
        return sources(lake, spec.train)
    if isinstance(spec, Train):
        return sources(lake, spec.ingest)
    paths = [getattr(spec, key, None) for key in ("samples", "labels", "label_map", "gene_map")]
    if isinstance(spec, IngestCells | IngestImages):
        paths = [] if spec.if_missing else paths + spec.sources
    return [lake.resolve(path) for path in paths if path]


def dry_run(lake: Lake, spec: Spec) -> Iterator[str]:
    """What the job would do. It writes nothing, and does not start Ray."""
    if isinstance(spec, IngestCells | IngestImages):
        lines, found = preview(lake, spec)
        yield from lines
        yield from (f"{count:>10,}  {label}" for label, count in found["labels"].items())
        for warning in found["warnings"]:
            console.warn(warning)
        return
    yield yaml.safe_dump(
        {"kind": spec.kind} | spec.model_dump(by_alias=True, exclude_defaults=True), sort_keys=False, allow_unicode=True
    )
    if isinstance(spec, AnnotateNew):
        from lakeloc.pipelines.annotate_new import pending

        yield from (
            f"{work.item.path} → {work.route.model if work.route else 'no route'}" for work in pending(lake, spec)
        )
    elif isinstance(spec, Annotate):
        from lakeloc.pipelines.annotate import open_inputs, prepare

        dataset, model = open_inputs(lake, spec)
        for warning in prepare(spec, dataset, model).warnings:
            console.warn(warning)
        yield f"{model} would annotate {dataset}"
    else:
        yield from _dry_training(lake, spec.train if isinstance(spec, Sweep) else spec)


def _dry_training(lake: Lake, spec: Train) -> Iterator[str]:
    if spec.ingest:
        try:
            yield from dry_run(lake, spec.ingest)
        except MissingDownload as missing:
            console.warn(f"the job cannot run yet. {missing}")
        return
    from lakeloc.pipelines.train import Recipe, dataset_of

    dataset = dataset_of(lake, spec)[1]
    plan = Recipe.of(spec, dataset).plan()
    for warning in plan.warnings:
        console.warn(warning)
    _, n_train, n_validation, n_test = np.bincount(plan.splits, minlength=4)
    yield f"{dataset}: {n_train:,} rows to train on, {n_validation:,} to validate on, {n_test:,} to test on"

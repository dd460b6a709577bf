"""What a job would do, in words. Nothing is written, and no engine starts."""

from collections.abc import Iterator

import numpy as np
import yaml

from lakeloc import console
from lakeloc.errors import StorageError
from lakeloc.families import family
from lakeloc.family import FamilyJob
from lakeloc.lake.commits.drafts import MissingDownload
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import Lake
from lakeloc.pipelines.annotate import plan_annotation, with_chosen_model
from lakeloc.pipelines.compare import check_comparison
from lakeloc.pipelines.delivering import check_places, target_of
from lakeloc.pipelines.downloads import downloads_of, with_downloads
from lakeloc.pipelines.exporting import check_target
from lakeloc.pipelines.inbox import pending_items
from lakeloc.pipelines.ingest import preview_drop
from lakeloc.pipelines.inputs import ingest_of, jobs_on_each_input
from lakeloc.pipelines.jobs import check_delta_tables
from lakeloc.pipelines.naming import name_for, stored_name
from lakeloc.pipelines.references import joined_name
from lakeloc.pipelines.refreshing import model_in_conditions
from lakeloc.pipelines.training_setup import TrainingSetup
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Annotate, AnnotateNew, Compare, Ingest, Job, OnDataset, Sweep, Train


def dry_run(lake: Lake, spec: Job) -> Iterator[str]:
    """Checks a job as far as that takes no work, and yields lines on what it would do."""
    if isinstance(spec, Ingest):
        yield from _ingest_lines(lake, spec)
        return
    keys = {"kind": spec.kind} | spec.model_dump(by_alias=True, exclude_defaults=True)
    yield yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)

    if isinstance(spec, Sweep):
        spec = spec.train
    check_delta_tables(lake, spec)
    match spec:
        case Compare():
            check_comparison(lake, spec)
            yield "The design can answer the question"
        case FamilyJob():
            yield from spec.with_keys(dataset=stored_name(lake, spec.dataset)).dry_run(lake)
        case AnnotateNew():
            yield from _night_lines(lake, spec)
        case OnDataset():
            yield from _lines_on_dataset(lake, spec)


def _night_lines(lake: Lake, spec: AnnotateNew) -> Iterator[str]:
    """Yields a line on each pending item of the inbox: its model, and the files that it would get."""
    check_places(lake, spec)
    for item in pending_items(lake, spec):
        name = name_for(lake, [item.url], claim=False, inbox=spec.inbox)
        targets = [target_of(lake, to, item, name) for to in item.targets]
        yield " → ".join([item.path, item.route.model if item.route else "no route", *targets])


def _ingest_lines(lake: Lake, spec: Ingest) -> Iterator[str]:
    """Yields the lines on what an ingest would store or drop."""
    if spec.drop:
        yield preview_drop(lake, spec)
        if not spec.append:
            return
    pending = [download for download in downloads_of(lake, spec) if not download.is_whole()]
    for download in pending:
        try:
            yield f"It would download {download.summary(download.missing_files())}"
        except StorageError as error:
            console.warn(f"the size of the download is not known. {error}")
    if pending:
        return
    lines, label_counts, warnings = family(spec.family).ingestion(lake, with_downloads(lake, spec)).preview()
    yield from lines
    for label, count in label_counts.items():
        yield f"{count:>10,}  {label}"
    console.warn(*warnings)


def _first_ingest_lines(lake: Lake, reading: Ingest) -> Iterator[str]:
    """Yields the lines on an ingest that another job starts with. Its download may still be missing."""
    try:
        yield from _ingest_lines(lake, reading)
        yield f"They would be stored as the dataset {reading.name}"
    except MissingDownload as missing:
        if find(lake, DATASET, reading.name):
            yield f"The stored dataset {reading.name} would be used"
        else:
            console.warn(f"the job cannot run yet. {missing}")


def _lines_on_dataset(lake: Lake, spec: OnDataset) -> Iterator[str]:
    """Yields the lines on what a training or an annotation would do."""
    if spec.to:
        check_target(lake, spec, spec.to)
    if isinstance(spec, Train) and spec.references:
        yield from _reference_lines(lake, spec)
        return
    reading = ingest_of(lake, spec)
    if reading:
        yield from _first_ingest_lines(lake, reading)
    elif isinstance(spec, Annotate):
        yield _annotation_line(lake, spec)
    elif isinstance(spec, Train):
        yield _training_line(lake, spec)


def _reference_lines(lake: Lake, spec: Train) -> Iterator[str]:
    """Yields the lines on each reference of a training."""
    for job in jobs_on_each_input(spec):
        reading = ingest_of(lake, job)
        if reading:
            yield from _first_ingest_lines(lake, reading)
        else:
            yield f"The dataset {Dataset.open(lake, job.dataset)}"
    yield f"The references would be joined as the dataset {joined_name(spec)}"


def _annotation_line(lake: Lake, spec: Annotate) -> str:
    dataset = Dataset.open(lake, spec.dataset)
    basis_model = model_in_conditions(spec, dataset)
    basis = Predictions.open(lake, spec.dataset, basis_model) if basis_model else None
    model = StoredModel.open(lake, with_chosen_model(lake, spec, basis).model)
    _, warnings = plan_annotation(spec, dataset, model, basis)
    console.warn(*warnings)
    return f"{model} would annotate {dataset}"


def _training_line(lake: Lake, spec: Train) -> str:
    dataset = Dataset.open(lake, spec.dataset)
    plan = TrainingSetup.of(spec, dataset).plan()
    console.warn(*plan.warnings)
    _, n_train, n_validation, n_test = np.bincount(plan.splits, minlength=4)
    return f"{dataset}: {n_train:,} rows to train on, {n_validation:,} to validate on, {n_test:,} to test on"

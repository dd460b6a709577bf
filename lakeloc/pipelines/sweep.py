"""Training again and again with varied settings and seeds. Only the scores' means and spreads are kept."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple, cast

import pyarrow as pa

from lakeloc import console
from lakeloc.engine.inference import predict_parts
from lakeloc.engine.tasks import Annotation
from lakeloc.errors import InputError
from lakeloc.evaluation.splits import TEST
from lakeloc.families import family
from lakeloc.family import AnnotationInputs
from lakeloc.lake.addresses import stamps
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.commits.tables import Publication
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.formats import Record
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.registry import result_tables
from lakeloc.lake.root import Lake
from lakeloc.pipelines.annotate import plan_annotation
from lakeloc.pipelines.inputs import ingest_first
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.pipelines.train import jobs_per_value
from lakeloc.pipelines.training_setup import TrainingSetup
from lakeloc.spec import Annotate, Sweep, Train, with_value

TABLE = "sweeps"
Score = tuple[dict[str, str], str, float]
"""An overall metric: where it was measured, its name and its value."""


class Trial(NamedTuple):
    """One training of a sweep."""

    varied: dict[str, str]
    setup: TrainingSetup


class TrialScores(Record):
    """One trial's scores, which are kept so that a sweep resumes."""

    scores: list[Score]


def sweep(lake: Lake, spec: Sweep) -> list[RunRow]:
    """Runs every trial of a sweep, and publishes their means."""
    rows, training = ingest_first(lake, spec.train.with_keys(**spec.placement()))
    dataset = Dataset.open(lake, training.dataset)
    names = {"dataset": dataset.name, "dataset_version": dataset.number, "model": spec.name}
    with Attempt(lake, spec.kind, spec.as_json(), None, **names) as attempt:
        trials = list(_trials(spec, dataset))  # every combination is checked before the first is trained
        test_datasets = []
        for reference in spec.test_on:
            ingested, on_stored = ingest_first(lake, training.with_keys(dataset=reference, ingest=None))
            rows += ingested
            test_datasets.append(Dataset.open(lake, on_stored.dataset))

        trainings = [(trial.varied, trial.setup.identity()) for trial in trials]
        test_runs = [test_dataset.manifest.run for test_dataset in test_datasets]
        label_map = stamps(require_files(map(lake.resolve, spec.tables())))
        attempt.identify(trainings, test_runs, label_map, force=spec.force)

        publication = Publication(lake, attempt.run, dataset.name, dataset.number, spec.name, None)
        footer = publication.footer(TABLE)
        if footer is None:
            attempt.begin_work()
            footer = publication.stage(TABLE, [_mean_scores(attempt, spec, trials, test_datasets)])
        return [*rows, publication.commit(TABLE, footer, attempt, n_rows=len(trials))]


def _trials(spec: Sweep, dataset: Dataset[Any]) -> Iterator[Trial]:
    """Yields a trial for each combination of the varied values, each value of `per`, and each seed."""
    base = spec.train.model_dump(by_alias=True, exclude={"ingest", "references"})
    base |= spec.placement() | {"dataset": str(dataset)}
    for values in product(*spec.vary.values()):
        content = base
        varied = {}
        for key, value in zip(spec.vary, values, strict=True):
            content = with_value(content, key, value)
            varied[key.removeprefix("settings.")] = str(value)
        training = cast(Train, parse_spec(content, f"The sweep {spec.name}"))

        jobs = jobs_per_value(training, dataset) if training.per else {"": training}
        for (subset, job), seed in product(jobs.items(), spec.seeds):
            of_subset = {training.per: subset} if training.per else {}
            yield Trial(varied | of_subset, TrainingSetup.of(job.with_keys(seed=seed), dataset))


def _mean_scores(attempt: Attempt, spec: Sweep, trials: list[Trial], test_datasets: list[Dataset[Any]]) -> pa.Table:
    """Runs the trials, and returns each metric's mean and spread over the seeds."""
    values = defaultdict(list)
    for number, trial in enumerate(trials, start=1):
        console.say(f"Trial {number} of {len(trials)}: {json.dumps(trial.varied)}, seed {trial.setup.spec.seed}")
        for place, metric, value in _run_trial(attempt, spec, trial.setup, test_datasets):
            values[tuple((trial.varied | place).items()), metric].append(value)
    if not values:
        remedy = "Give it a test_fraction above 0, or labelled test_on datasets."
        raise InputError(f"The sweep {spec.name} scored nothing. {remedy}")

    rows = []
    for (settings, metric), of_seeds in values.items():
        spread = statistics.stdev(of_seeds) if len(of_seeds) > 1 else None
        summary = {"mean": statistics.mean(of_seeds), "sd": spread, "n": len(of_seeds)}
        rows.append({"settings": list(settings), "metric": metric, **summary})
    return pa.Table.from_pylist(rows, result_tables()[TABLE].schema)


def _run_trial(attempt: Attempt, spec: Sweep, setup: TrainingSetup, test_datasets: list[Dataset[Any]]) -> list[Score]:
    """Trains and scores one model, unless an earlier attempt has."""
    lake = attempt.lake
    work = f"{attempt.work}/{digest(*setup.identity())}"
    finished = lake.read_record(f"{work}-scores.json", TrialScores)
    if finished:
        return finished.scores
    try:
        plan = setup.plan()
    except InputError as error:
        if not spec.train.per:
            raise
        attempt.warn([f"a trial is left out: {error}"])
        return []

    dataset = setup.dataset
    model = setup.fit(plan, attempt.run, work, f"{work}/model")
    job = Annotate(dataset=str(dataset), model=model.folder, label_map=spec.label_map, **setup.spec.placement())
    job = job.with_keys(allow_other_species=True)  # a sweep measures how well that works
    annotations = {other.name: plan_annotation(job, other, model)[0] for other in test_datasets}
    held_out = plan.rows(TEST)
    if len(held_out):
        inputs = AnnotationInputs(dataset, model, job, dataset.codes(held_out, TEST))
        annotations["held-out rows"] = family(model.card.family).annotation(inputs)

    scores: list[Score] = []
    for number, (name, annotation) in enumerate(annotations.items()):
        list(predict_parts(lake, f"{work}/parts-{number}", annotation, job))
        scores += _overall_scores(annotation, name)
    lake.write(f"{work}-scores.json", TrialScores(scores=scores).encoded())
    lake.tidy(work)
    return scores


def _overall_scores(annotation: Annotation, tested_on: str) -> Iterator[Score]:
    """Yields where each overall score was measured, its name and its value."""
    for row in annotation.summarise().tables["metrics"].to_pylist():
        if row["label"] is not None:
            continue
        place = {"tested_on": tested_on} | {key: row[key] for key in ("level", "branch") if row.get(key)}
        yield place, row["metric"], row["value"]
        if row["metric"] == "macro_f1":
            yield place, "n_scored", row["support"]

"""Results that are behind their dataset are brought up to date, so that none is read when it is stale."""

from functools import partial
from typing import Any

from lakeloc import console
from lakeloc.errors import InputError
from lakeloc.families import family
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import Lake
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.pipelines.refining import apply_steps, refine
from lakeloc.results.delta import write_delta
from lakeloc.results.predictions import REFINED_BY, Outdated, Predictions, current_results, first_model, on_results
from lakeloc.spec import Annotate, Job
from lakeloc.tabular.conditions import without_lost_values


def open_result(lake: Lake, dataset: str, model: str, cause: Job | None = None) -> Predictions[Any]:
    """Opens a result, after annotating again if its dataset has changed. `cause` says where that work runs."""
    try:
        return Predictions.open(lake, dataset, model)
    except Outdated as outdated:
        try:
            return Predictions.of_run(lake, _refresh(outdated.result, outdated.newest, cause))
        except InputError as error:
            raise InputError(f"{outdated} It could not be brought up to date: {error}") from None


def refresh_results(lake: Lake, name: str, cause: Job) -> list[RunRow]:
    """Brings every result of a changed dataset up to date, for the tools that read the tables themselves.

    A family that would have to label all its rows again waits until a command asks for the result.
    """
    newest = find(lake, DATASET, name)
    if not newest or not family(newest.manifest.family).reuses_calls:
        return []
    dataset = Dataset(name, newest.number, newest.manifest, lake)
    rows = []
    for result in current_results(dataset):
        if result.dataset.number < dataset.number:
            try:
                rows.append(_refresh(result, dataset, cause))
            except InputError as error:
                console.warn(f"the result of {result.model_reference} does not have this change yet: {error}")
    newest = find(lake, DATASET, name)
    if rows and newest and newest.number > dataset.number:  # another job's later result may just have been replaced
        rows += refresh_results(lake, name, cause)
    return rows


def _refresh(result: Predictions[Any], dataset: Dataset[Any], cause: Job | None) -> RunRow:
    """Annotates a dataset with the models and the options of its result on an earlier version."""
    lake = dataset.lake
    command = f"lakeloc annotate {dataset.name} --model {result.publication.model}"
    model = result.model()
    options = result.options()
    if not options:
        raise InputError(f"an earlier release has made it. Run `{command}`.")
    if not model.has_weights:
        raise InputError(f"its model is gone, or has been replaced. Run `{command}`.")

    finer_jobs = [_job_again(dataset, cause, step) for step in options.pop(REFINED_BY, [])]
    spec = _job_again(dataset, cause, options | {"model": str(model)})
    console.say(f"Bringing the result of {result.model_reference} up to date with {dataset}")
    basis = result_in_conditions(lake, spec, result.publication.model)
    row = annotate(lake, spec, basis=basis, as_current=not finer_jobs)
    if not finer_jobs:
        return row
    row = apply_steps(Predictions.of_run(lake, row), finer_jobs, n_earlier=len(finer_jobs))
    return _with_delta(lake, row, spec)


def _job_again(dataset: Dataset[Any], cause: Job | None, options: dict[str, Any]) -> Annotate:
    """Returns an earlier annotation as a job on this version of its dataset."""
    keys = options | {"dataset": str(dataset), "ingest": None, "to": None, "force": False}
    keys |= {"engine": "auto", "workers": None, "device": "auto"}
    where = options.get("where", [])
    if not on_results(where, dataset):
        keys["where"] = without_lost_values(where, dataset)
    if cause:
        keys |= {"engine": cause.engine, "workers": cause.workers, "device": cause.device}
    spec = parse_spec(keys, "its job")
    assert isinstance(spec, Annotate)
    return spec


def _with_delta(lake: Lake, row: RunRow, spec: Annotate) -> RunRow:
    if spec.delta:
        write_delta(Predictions.of_run(lake, row), lake.resolve(spec.delta))
    return row


def annotate_on_results(lake: Lake, spec: Annotate) -> RunRow:
    """Runs an annotation, after bringing up to date any result that it reads or merges into."""
    if not spec.into:
        return annotate(lake, spec, basis=result_in_conditions(lake, spec))
    study = open_result(lake, spec.dataset, spec.into, spec)
    return _with_delta(lake, refine(study, spec, partial(_job_again, study.dataset, spec)), spec)


def model_in_conditions(spec: Annotate, dataset: Dataset[Any], own_name: str = "") -> str | None:
    """Returns the model whose result a job's conditions are on, if they are on any: the dataset's first.

    A result that such conditions have chosen itself is passed over, and so is `own_name`, which is being replaced.
    """
    conditions = on_results(spec.where, dataset)
    if spec.into or not conditions:
        return spec.into
    results = [result for result in current_results(dataset) if result.publication.model != own_name]
    names = [
        each.publication.model for each in results if not on_results(each.options().get("where", []), each.dataset)
    ]
    if not names:
        remedy = f"Annotate all of {dataset.name} first, or name a column of its metadata."
        raise InputError(f"--where {conditions[0]!r} is on a result, and {dataset} has none. {remedy}")
    first = first_model(dataset)
    return first if first in names else names[0]


def result_in_conditions(lake: Lake, spec: Annotate, own_name: str = "") -> Predictions[Any] | None:
    """Opens the result that a job's conditions are on, if they are on any."""
    model = model_in_conditions(spec, Dataset.open(lake, spec.dataset), own_name) if spec.where else None
    if not model:
        return None
    console.say(f"--where reads the result of {model}")
    return open_result(lake, spec.dataset, model, spec)

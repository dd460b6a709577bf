"""Results that are behind their dataset are brought up to date, so that none is read when it is stale."""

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
from lakeloc.results.predictions import Outdated, Predictions, current_results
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
    """Annotates a dataset with the model and the options of its result on an earlier version."""
    command = f"lakeloc annotate {dataset.name} --model {result.publication.model}"
    model = result.model()
    if not result.options():
        raise InputError(f"an earlier release has made it. Run `{command}`.")
    if not model.has_weights:
        raise InputError(f"its model is gone, or has been replaced. Run `{command}`.")

    keys = result.options() | {"dataset": str(dataset), "model": str(model), "ingest": None, "to": None, "force": False}
    keys |= {"engine": "auto", "workers": None, "device": "auto"}
    keys["where"] = without_lost_values(result.options().get("where", []), dataset)
    if cause:
        keys |= {"engine": cause.engine, "workers": cause.workers, "device": cause.device}
    spec = parse_spec(keys, "its job")
    assert isinstance(spec, Annotate)
    console.say(f"Bringing the result of {result.model_reference} up to date with {dataset}")
    return annotate(dataset.lake, spec)

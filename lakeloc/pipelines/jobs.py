"""From a spec to the pipeline that runs it."""

from lakeloc import console
from lakeloc.errors import InputError
from lakeloc.family import FamilyJob, Outcome
from lakeloc.lake import compaction, storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import RunRow
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.annotate_new import annotate_new
from lakeloc.pipelines.compare import compare
from lakeloc.pipelines.exporting import check_target, export_result
from lakeloc.pipelines.ingest import ingest
from lakeloc.pipelines.inputs import ingest_first, ingest_of, jobs_on_each_input
from lakeloc.pipelines.kinds import parse_spec, table_paths_of
from lakeloc.pipelines.naming import stored_name
from lakeloc.pipelines.one_pass import tidying_early_calls
from lakeloc.pipelines.sweep import sweep
from lakeloc.pipelines.train import train
from lakeloc.results import delta
from lakeloc.results.predictions import Predictions, current_results
from lakeloc.spec import Annotate, AnnotateNew, Compare, Ingest, Job, OnDataset, Sweep, Train


def run(lake: Lake, spec: Job) -> Outcome:
    """Runs any job in this process, which may start Ray for it."""
    check_delta_tables(lake, spec)
    outcome = _run(lake, spec)
    if outcome.runs:
        compaction.compact_in_passing(lake)
    return outcome


def _run(lake: Lake, spec: Job) -> Outcome:
    match spec:
        case Ingest():
            return Outcome([ingest(lake, spec)])
        case Train() | Annotate():
            return Outcome(_from_files_to_result(lake, spec))
        case AnnotateNew():
            return Outcome(annotate_new(lake, spec))
        case Sweep():
            return Outcome(sweep(lake, spec))
        case Compare():
            return Outcome([compare(lake, spec)])
        case FamilyJob():
            return _run_family_job(lake, spec)
    raise TypeError(spec)


def check_delta_tables(lake: Lake, spec: Job) -> None:
    """Checks, before any work, that each Delta table that a job names can be written."""
    tables = []
    if isinstance(spec, OnDataset | AnnotateNew):
        tables.append(spec.delta)
    if isinstance(spec, AnnotateNew):
        tables += [route.delta for route in spec.routes]
    for table in filter(None, tables):
        delta.check_table(lake.resolve(table))


def _from_files_to_result(lake: Lake, spec: Train | Annotate) -> list[RunRow]:
    """Ingests a job's files, trains or annotates, and writes the result to its `to`."""
    if spec.to:
        check_target(lake, spec, spec.to)
    ingested, on_stored = ingest_first(lake, spec)
    if isinstance(on_stored, Train):
        rows = train(lake, on_stored)
    else:
        with tidying_early_calls(lake, ingested):
            rows = [annotate(lake, on_stored)]
    if spec.to:
        annotated = rows[-1]
        model = f"{annotated.model}@v{annotated.model_version}" if annotated.model_version else on_stored.model
        export_result(lake, spec, spec.to, annotated, model)
    return ingested + rows


def _run_family_job(lake: Lake, spec: FamilyJob) -> Outcome:
    """Runs a family's own job, and refreshes the results of a dataset that it has amended."""
    outcome = spec.with_keys(dataset=stored_name(lake, spec.dataset)).run(lake)
    if not outcome.amended:
        return outcome
    dataset = Dataset.open(lake, outcome.amended)
    outdated = [result for result in current_results(dataset) if result.dataset.number < dataset.number]
    refreshed = filter(None, (_refresh(result, dataset, spec) for result in outdated))
    return Outcome([*outcome.runs, *refreshed], outcome.lines, outcome.table)


def _refresh(result: Predictions, dataset: Dataset, cause: Job) -> RunRow | None:
    """Annotates an amended dataset as its result on an earlier version was, so that the result has the amendment."""
    lake = dataset.lake
    try:
        model = result.model()
        if not result.options():
            raise InputError("an earlier release has made it.")
        if not model.has_weights:
            raise InputError("its model is gone, or has been replaced.")
        keys = result.options() | {"dataset": str(dataset), "model": str(model), "ingest": None, "to": None}
        keys |= {"force": False, "engine": cause.engine, "workers": cause.workers, "device": cause.device}
        spec = parse_spec(keys, "its job")
        assert isinstance(spec, Annotate)
        return annotate(lake, spec)
    except InputError as error:
        command = f"lakeloc annotate {dataset.name} --model {result.publication.model}"
        console.warn(f"the result of {result.model_reference} does not have this change yet: {error} Run `{command}`.")
        return None


def required_paths(lake: Lake, spec: Job | None) -> list[str]:
    """Lists the user's files and folders that a job names, and without which it fails."""
    if spec is None or (isinstance(spec, Ingest) and spec.if_missing):
        return []
    urls = [lake.resolve(path) for path in table_paths_of(spec)]
    if isinstance(spec, Ingest):
        urls += map(lake.resolve, spec.sources)
    if isinstance(spec, Sweep):
        urls += required_paths(lake, spec.train)
    if isinstance(spec, OnDataset):
        for job in jobs_on_each_input(spec):
            urls += required_paths(lake, ingest_of(lake, job))
        if spec.to and storage.is_local(lake.resolve(spec.to)):
            urls.append(storage.parent(lake.resolve(spec.to)))
    return urls

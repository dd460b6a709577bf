"""From a spec to the pipeline that runs it."""

from lakeloc import console, storage
from lakeloc.family import FamilyJob, Outcome
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep import compaction
from lakeloc.pipelines.annotate_new import annotate_new
from lakeloc.pipelines.compare import compare
from lakeloc.pipelines.exporting import check_target, export_result
from lakeloc.pipelines.ingest import ingest
from lakeloc.pipelines.inputs import ingest_first, ingest_of, jobs_on_each_input
from lakeloc.pipelines.kinds import table_paths_of
from lakeloc.pipelines.naming import stored_name
from lakeloc.pipelines.refreshing import annotate_on_results, open_result, refresh_results
from lakeloc.pipelines.sweep import sweep
from lakeloc.pipelines.train import train
from lakeloc.results import delta
from lakeloc.spec import Annotate, AnnotateNew, Compare, Ingest, Job, OnDataset, Sweep, Train


def run(lake: Lake, spec: Job) -> Outcome:
    """Runs any job in this process, which may start Ray for it."""
    check_delta_tables(lake, spec)
    with console.one_job():
        outcome = _run(lake, spec)
    if outcome.runs:
        compaction.compact_in_passing(lake)
    return outcome


def _run(lake: Lake, spec: Job) -> Outcome:
    match spec:
        case Ingest():
            row = ingest(lake, spec)
            refresh_results(lake, spec.name, spec)
            return Outcome([row])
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
    rows = train(lake, on_stored) if isinstance(on_stored, Train) else [annotate_on_results(lake, on_stored)]
    for row in ingested:
        refresh_results(lake, str(row.dataset), spec)
    if spec.to:
        export_result(lake, spec, spec.to, rows[-1])
    return ingested + rows


def _run_family_job(lake: Lake, spec: FamilyJob) -> Outcome:
    """Runs a family's own job on a result that is up to date, and refreshes the results of a dataset that it amends."""
    dataset = stored_name(lake, spec.dataset)
    if model := getattr(spec, "model", None):
        open_result(lake, dataset, model, spec)
    outcome = spec.with_keys(dataset=dataset).run(lake)
    if not outcome.amended:
        return outcome
    return Outcome([*outcome.runs, *refresh_results(lake, outcome.amended, spec)], outcome.lines, outcome.table)


def required_paths(lake: Lake, spec: Job | None) -> list[str]:
    """Lists the user's files and folders that a job names, and without which it fails."""
    if spec is None or (isinstance(spec, Ingest) and (spec.if_missing or spec.downloads)):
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

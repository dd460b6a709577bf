"""A result as a file: by `lakeloc export`, or as a job's `to` when that job ends."""

from pathlib import Path
from typing import Any

from lakeloc import console, storage
from lakeloc.errors import InputError, short_list
from lakeloc.families import families, family
from lakeloc.lake.addresses import stamps
from lakeloc.lake.commits.drafts import MissingDownload
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.formats import Record
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.root import Lake
from lakeloc.pipelines.downloads import downloads_of
from lakeloc.pipelines.inputs import ingest_of, jobs_on_each_input
from lakeloc.pipelines.kinds import table_paths_of
from lakeloc.pipelines.reporting import write_report_of
from lakeloc.results import delta
from lakeloc.results.export import COMMON_WRITERS, REPORT_SUFFIXES, ExportOptions, Writer, export_model
from lakeloc.results.outputs import check_output, writing_output
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Ingest, OnDataset


class ExportReceipt(Record):
    """What a file was written from, and how it looked then."""

    run: str
    copy_of: str | None
    files: list[tuple[str, int, str]]


def _writers(family_name: str) -> dict[str, Writer]:
    """Returns the formats in which a family's predictions can be written, by suffix."""
    own = family(family_name).writers()
    return {**own, **COMMON_WRITERS, **own}


def export_predictions(predictions: Predictions[Any], target: str, options: ExportOptions) -> None:
    """Writes predictions to `target`, in the format that its suffix names."""
    lake = predictions.dataset.lake
    suffix = Path(target).suffix.lower()
    writer = _writers(predictions.dataset.manifest.family).get(suffix)
    holds_the_data = writer is not None and writer.holds_the_data
    if options.one_scale and (options.onto or not holds_the_data):
        raise InputError("--one-scale changes the values in an h5ad file, and never in a copy of your own.")

    if suffix == delta.SUFFIX and not options.onto:
        if options.where:
            raise InputError(f"{target}: a Delta table holds whole results. Leave out --where, or write Parquet.")
        delta.write_delta(predictions, target)
    elif writer and (holds_the_data or not options.onto):
        with writing_output(lake, target, [options.onto] if options.onto else []) as draft:
            writer.write(predictions.narrowed(options.where), draft, options)
    else:
        _refuse_format(predictions, target, options)


def _refuse_format(predictions: Predictions[Any], target: str, options: ExportOptions) -> None:
    """Says whose format a suffix is, or else which suffixes there are."""
    suffix = Path(target).suffix.lower()
    owners: dict[str, str] = {}
    for data_family in families():
        writers = _writers(data_family.name).items()
        owners |= {known: data_family.name for known, writer in writers if writer.holds_the_data or not options.onto}
    if suffix in owners:
        predictions.require_family(owners[suffix], suffix)
    suffixes = list(owners) if options.onto else [*owners, delta.SUFFIX]
    raise InputError(f"{target}: give --to a name that ends in one of: {short_list(suffixes)}.")


def export_stored_model(lake: Lake, reference: str, folder: str) -> None:
    """Copies a model to a new folder, with its scores in its README."""
    from lakeloc.results.overview import training_scores

    model = StoredModel.open(lake, reference)
    suffixes = {delta.SUFFIX, *(suffix for data_family in families() for suffix in _writers(data_family.name))}
    if Path(folder).suffix.lower() in suffixes:
        command = f"lakeloc export DATASET --model {model.card.name} --to FILE"
        raise InputError(f"To write predictions to {folder}, name the dataset: {command}.")
    check_output(lake, folder)
    export_model(model, folder, training_scores(lake, model))


def result_suffixes(family_name: str) -> list[str]:
    """Lists the suffixes that a job's `to` may have."""
    return [*_writers(family_name), delta.SUFFIX, *REPORT_SUFFIXES]


def check_target(lake: Lake, spec: OnDataset, to: str) -> None:
    """Checks a job's `to` before any work, so that a slip in the name does not cost the wait."""
    target = lake.resolve(to)
    storage.check_reachable(target)
    sources: list[str] = []
    inputs = list(map(lake.resolve, table_paths_of(spec)))
    for job in jobs_on_each_input(spec):
        reading = ingest_of(lake, job)
        if reading:
            family_name = reading.family
            sources += map(lake.resolve, reading.sources)
            inputs += _files_to_read(lake, reading, target)
        else:
            manifest = Dataset.open(lake, job.dataset).manifest
            family_name = manifest.family
            sources += manifest.sources

    suffixes = result_suffixes(family_name)
    if Path(target).suffix.lower() not in suffixes or storage.is_web(target):
        remedy = f"give --to a file whose name ends in one of: {short_list(suffixes)}."
        raise InputError(f"{target}: for {family_name}, {remedy}")
    check_output(lake, target, inputs)
    if target.lower().endswith(delta.SUFFIX):
        delta.check_table(target)
    for folder in sources:
        if target.startswith(f"{folder}/"):
            remedy = "Give --to a place outside that folder."
            raise InputError(f"{target} would become one of the inputs in {folder}. {remedy}")


def _files_to_read(lake: Lake, reading: Ingest, target: str) -> list[str]:
    """Lists what an ingest will read, with the files that its sheet names, if the target could be one of them."""
    if not storage.exists(target) or downloads_of(lake, reading):
        return []
    try:
        return [file.url for file in family(reading.family).ingestion(lake, reading).inputs]
    except MissingDownload:  # the stored dataset is used
        return []


def export_result(lake: Lake, spec: OnDataset, to: str, annotated: RunRow) -> None:
    """Writes a finished job's result to its `to`, unless that very file is there already."""
    target = lake.resolve(to)
    receipt_path = f"seen/exports/{digest(target)}.json"
    jobs = jobs_on_each_input(spec)
    copy_of = file_to_copy(lake, ingest_of(lake, jobs[0]) if len(jobs) == 1 else None, to)

    def receipt_now() -> ExportReceipt:
        return ExportReceipt(run=annotated.run, copy_of=copy_of, files=stamps(storage.files(target)))

    if lake.read_record(receipt_path, ExportReceipt) == receipt_now():
        console.say(f"{target} is written already")
        return
    write_result(Predictions.of_run(lake, annotated), target, copy_of)
    lake.write(receipt_path, receipt_now().encoded())


def write_result(predictions: Predictions[Any], target: str, copy_of: str | None) -> None:
    """Writes the report or the export that the target's suffix names."""
    if target.lower().endswith(REPORT_SUFFIXES):
        write_report_of(predictions.dataset.lake, predictions.model(), predictions, target)
    else:
        export_predictions(predictions, target, ExportOptions(copy_of))


def file_to_copy(lake: Lake, reading: Ingest | None, to: str) -> str | None:
    """Returns the user's own file, if the result can be that very file with the labels added, and so lose nothing."""
    if not reading or reading.tables() or reading.where or len(reading.sources) != 1:
        return None

    suffix = Path(to).suffix.lower()
    writer = _writers(reading.family).get(suffix)
    source = lake.resolve(reading.sources[0])
    if writer and writer.holds_the_data and source.lower().endswith(suffix) and storage.exists(source):
        return source
    return None

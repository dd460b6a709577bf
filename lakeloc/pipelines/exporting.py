"""A job's `to`: its result as a file, written when the job ends."""

from pathlib import Path

from lakeloc import console
from lakeloc.contracts import InputError, short_list
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import stamps
from lakeloc.lake.formats import Record
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import RunRow, digest
from lakeloc.pipelines.inputs import ingest_of, on_each_input
from lakeloc.results import delta
from lakeloc.results.export import REPORT_SUFFIXES, ExportOptions, export_predictions, require_new_file
from lakeloc.results.predictions import Predictions
from lakeloc.spec import OnDataset


class ExportReceipt(Record):
    """What a file was written from, and how it looked then."""

    run: str
    copy_of: str | None
    files: list[tuple[str, int, str]]


def check_target(lake: Lake, spec: OnDataset, to: str) -> None:
    """Before any work, so that a slip in the name does not cost the wait."""
    target, own_files = lake.resolve(to), list[str]()
    storage.check_reachable(target)
    for each in on_each_input(spec):
        if reading := ingest_of(lake, each):
            kind, files = reading.family, list(map(lake.resolve, reading.sources + reading.tables()))
        else:
            manifest = Dataset.open(lake, each.dataset).manifest
            kind, files = manifest.family, manifest.sources
        own_files += files
    suffixes = [*family(kind).export_suffixes, ".csv", ".parquet", delta.SUFFIX, *REPORT_SUFFIXES]
    if Path(target).suffix.lower() not in suffixes or storage.is_web(target):
        raise InputError(f"{target}: for {kind}, give --to a file whose name ends in one of: {short_list(suffixes)}.")
    require_new_file(target, own_files)
    if target.lower().endswith(delta.SUFFIX):
        delta.check_table(target)
    if folder := next((url for url in own_files if target.startswith(f"{url}/")), None):
        raise InputError(f"{target} would become one of the inputs in {folder}. Give --to a place outside that folder.")


def export_result(lake: Lake, spec: OnDataset, to: str, annotated: RunRow, model: str) -> None:
    target, receipt = lake.resolve(to), f"seen/exports/{digest(lake.resolve(to))}.json"
    copy_of = _copied(lake, spec, to)

    def as_it_is() -> ExportReceipt:
        return ExportReceipt(run=annotated.run, copy_of=copy_of, files=stamps(storage.files(target)))

    if lake.read_record(receipt, ExportReceipt) == as_it_is():
        console.say(f"{target} is written already")
        return
    if target.lower().endswith(REPORT_SUFFIXES):
        from lakeloc.report.page import write_report  # matplotlib takes a second to load

        write_report(lake, model, annotated.dataset_reference, target)
    else:
        export_predictions(Predictions.open(lake, annotated.dataset_reference, model), target, ExportOptions(copy_of))
    lake.write(receipt, as_it_is().encoded())


def _copied(lake: Lake, spec: OnDataset, to: str) -> str | None:
    """The user's own file, if the result can be that very file with the labels added, and so lose nothing."""
    first, *others = on_each_input(spec)
    reading, suffix = None if others else ingest_of(lake, first), Path(to).suffix.lower()
    if not reading or reading.tables() or reading.where or suffix not in family(reading.family).onto_suffixes:
        return None
    source, *more = map(lake.resolve, reading.sources)
    return source if not more and source.lower().endswith(suffix) and storage.exists(source) else None

"""Corrections become a new version of a dataset, which shares its counts with the old one."""

from collections.abc import Callable
from typing import Any

from lakeloc import console, storage
from lakeloc.cells.ingest.corrections import Corrections
from lakeloc.errors import InputError
from lakeloc.lake.commits.changes import ChangedMeanwhile, DatasetChange
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.models.stored import sha256
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.versions import Version
from lakeloc.lake.root import Lake
from lakeloc.spec import Job

ReadCorrections = Callable[[Dataset[Any], str], Corrections]
"""Joins the table at a URL to a dataset."""


def _open_cells(lake: Lake, reference: str) -> Dataset[Any]:
    dataset = Dataset.open(lake, reference)
    family = dataset.manifest.family
    if family != "cells":
        raise InputError(f"{dataset} holds {family}, whose labels are changed in their manifest. Ingest it again.")
    return dataset


def preview(lake: Lake, reference: str, table: str, read: ReadCorrections) -> str:
    """Says what a table would change."""
    dataset = _open_cells(lake, reference)
    url = require_files([lake.resolve(table)])[0].url
    return str(read(dataset, url))


def relabel(lake: Lake, job: Job, reference: str, table: str, read: ReadCorrections) -> RunRow:
    """Applies a table to a dataset's newest version, unless that is done already."""
    name = reference.partition("@")[0]
    with Attempt(lake, job.kind, job.as_json(), dataset=name, source=table) as attempt:
        change = DatasetChange.begin(lake, name)
        dataset = _open_cells(lake, reference)
        url = require_files([lake.resolve(table)])[0].url
        with change.reading_base():
            corrections = read(dataset, url)
        step = digest(job.kind, sha256(storage.read(url)), job.result_options())
        attempt.identify(dataset.manifest.run, step, force=job.force)

        version: Version[Any] | None
        version = dataset if dataset.manifest.steps[-1:] == [step] and not job.force else change.find_by_run(attempt)

        if version:
            console.say(f"These corrections are in {version} already")
        else:
            if "@" in reference:
                _require_newest(dataset, change)
            console.say(str(corrections))
            version = _commit(attempt, change, corrections, step)
        return attempt.succeed(dataset_version=version.number, n_rows=corrections.n_rows)


def _require_newest(dataset: Dataset[Any], change: DatasetChange) -> None:
    """Refuses an older version, since a new one that was made from it would undo all that came after."""
    if change.base and change.base.number != dataset.number:
        cause = f"{dataset} is not the newest version, and correcting it would undo the changes up to {change.base}."
        raise InputError(f"{cause} Run `lakeloc relabel {dataset.name}`, with no version.")


def _commit(attempt: Attempt, change: DatasetChange, corrections: Corrections, step: str) -> Version[Any]:
    attempt.begin_work()
    folder = change.versions.data_folder(attempt.id)
    try:
        with change.reading_base():
            manifest = corrections.new_version(folder)
        version = change.commit(manifest, attempt, step)
    except ChangedMeanwhile:
        attempt.lake.tidy(attempt.work, folder)
        raise
    attempt.lake.tidy(attempt.work)
    return version

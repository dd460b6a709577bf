"""Users' files become a version of a dataset: one version for one set of inputs."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from lakeloc import console, storage
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.errors import BrokenLink, InputError, short_list
from lakeloc.families import family
from lakeloc.lake.addresses import MOST_BYTES_HASHED, portable_stamps, relative, sha256_of
from lakeloc.lake.commits.changes import ChangedMeanwhile, DatasetChange
from lakeloc.lake.commits.drafts import Draft, Ingestion
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.fingerprints import fingerprints
from lakeloc.lake.migrations.whole_addresses import ingest_identities
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.versions import DATASET, Version, Versions, require
from lakeloc.lake.root import Lake
from lakeloc.pipelines.downloads import with_downloads
from lakeloc.spec import Ingest
from lakeloc.tabular import conditions

Arrival = Literal["changed", "unchanged"]
"""Whether an item of the inbox differs from what the nightly job last stored for its path."""


class RemovedByUser(Exception):
    """These very inputs made a version that a user has removed."""


def ingest(
    lake: Lake,
    spec: Ingest,
    parent: Attempt | None = None,
    *,
    from_inbox: Arrival | None = None,
    in_memory: object = None,
) -> RunRow:
    """Stores, appends or drops rows, unless that is done already.

    Data `in_memory` is read in place of the sources.
    """
    spec = with_downloads(lake, spec)
    source = short_list(spec.sources or spec.tables()[:1])
    with Attempt(lake, spec.kind, spec.as_json(), parent, dataset=spec.name, source=source) as attempt:
        ingestion = family(spec.family).ingestion(lake, spec, in_memory)
        change = DatasetChange.begin(lake, spec.name)
        change.versions.require_family(spec.family)
        base = _version_to_change(lake, spec, change.base)
        identities = _identities(lake, spec, ingestion)
        steps = [fingerprints(spec.kind, *identity)[0] for identity in identities]

        base_run = [base.manifest.run] if base else []
        known = {version.manifest.fingerprint for version in change.versions.newest_first()}
        # What an earlier release has read is read afresh, unless it was appended or a night has finished with it.
        is_made_once = base or from_inbox == "unchanged"
        same_steps = _all_fingerprints(spec, identities) if is_made_once else steps
        is_in_newest = change.base and _includes_change(change.base, spec, same_steps)

        # A file that was put back is the dataset's newest state again, though an older version has its cells.
        is_put_back = from_inbox != "unchanged" and not is_in_newest and not base and not known.isdisjoint(steps)
        attempt.identify(*identities[0], *base_run, force=spec.force or spec.fresh or is_put_back)
        version = change.base if is_in_newest else change.find_by_run(attempt)

        if version:
            done = "These cells are dropped" if spec.drop else "These files are stored"
            console.say(f"{done} already, {'in' if base else 'as'} {version}")
        elif from_inbox and change.versions.was_removed(_all_fingerprints(spec, identities)) and not is_put_back:
            raise RemovedByUser(f"{spec.name} was removed from the lake")
        else:
            draft = Draft(lake, change.versions.data_folder(attempt.id), attempt.work, base)
            version = _make_version(attempt, spec, ingestion, change, draft, steps[0])
        manifest = version.manifest
        attempt.warn(manifest.warnings)
        return attempt.succeed(dataset_version=version.number, n_rows=manifest.n_rows, species=manifest.species)


def reading_options(lake: Lake, spec: Ingest) -> dict[str, Any]:
    """Returns the options by which an ingest reads its files, in the form that a manifest keeps."""
    options = spec.result_options()
    return relative(lake, {key: options[key] for key in options.keys() - {"name", "sources", "append"}})


def is_origin_of_dataset(lake: Lake, spec: Ingest) -> bool:
    """Whether the ingest's dataset, which has the same sources, was first read from them with the same options."""
    newest = Versions(lake, DATASET, spec.name).newest()
    if not newest:
        return False
    if newest.manifest.origin_options is not None:
        return newest.manifest.origin_options == reading_options(lake, spec)
    identities = _identities(lake, spec, family(spec.family).ingestion(lake, spec))
    return newest.manifest.origin_step in _all_fingerprints(spec, identities)


def preview_drop(lake: Lake, spec: Ingest) -> str:
    """Says how many rows a job would drop."""
    _check_drop(spec)
    dataset = Dataset.open(lake, spec.name)
    return f"{_drop_mask(dataset, spec).sum():,} of the {dataset.manifest.n_rows:,} rows of {dataset} would be dropped"


def _identities(lake: Lake, spec: Ingest, ingestion: Ingestion) -> list[list[Any]]:
    """Returns what names an ingest, without the version that it changes: today, and then in earlier releases."""
    options = spec.result_options() | ingestion.revisions
    earlier = ingest_identities(lake, options, ingestion.inputs)
    return [[relative(lake, options), portable_stamps(lake, ingestion.inputs)], *earlier]


def _all_fingerprints(spec: Ingest, identities: list[list[Any]]) -> list[str]:
    """Returns every hash that any release has given to an ingest."""
    return [fingerprint for identity in identities for fingerprint in fingerprints(spec.kind, *identity)]


def _check_drop(spec: Ingest) -> None:
    """Refuses files beside --drop, unless they are appended; and --fresh beside either."""
    if spec.fresh and (spec.drop or spec.append):
        raise InputError("--fresh starts a dataset anew, so it goes with neither --append nor --drop. Leave one out.")
    if spec.drop and (spec.sources or spec.tables()) and not spec.append:
        remedy = "Add --append, or filter them with --where."
        raise InputError(f"--drop changes a stored dataset, and takes no files. {remedy}")


def _version_to_change(lake: Lake, spec: Ingest, newest: Dataset[Any] | None) -> Dataset[Any] | None:
    """Returns the version that an append or a drop builds on. The first append makes the dataset."""
    _check_drop(spec)
    if spec.drop and not newest:
        require(lake, DATASET, spec.name)
    return newest if spec.drop or spec.append else None


def _includes_change(base: Dataset[Any], spec: Ingest, steps: list[str]) -> bool:
    """Whether some files are in the dataset already, or a drop was the last thing that was done to it."""
    if spec.force or spec.fresh:
        return False
    if not spec.drop and not spec.append:
        return base.manifest.origin_step in steps and _links_are_intact(base)
    made = base.manifest.steps
    return not set(steps).isdisjoint(made[-1:] if spec.drop else made)


def _links_are_intact(dataset: Dataset[Any]) -> bool:
    """Whether a dataset's linked files are as they were."""
    try:
        dataset.manifest.require_linked_files(dataset.lake)
    except BrokenLink:
        return False
    return True


def _drop_mask(dataset: Dataset[Any], spec: Ingest) -> np.ndarray:
    """Marks the rows that meet the conditions of `--drop`."""
    try:
        mask, warnings = conditions.rows_meeting(spec.drop, dataset)
    except InputError as error:
        raise InputError(str(error).replace("--where", "--drop")) from None
    if mask.all():
        raise InputError(
            f"Every row of {dataset} meets --drop. To remove the dataset, run `lakeloc rm {dataset.name}`."
        )
    console.warn(*warnings)
    return mask


def _make_version(
    attempt: Attempt, spec: Ingest, ingestion: Ingestion, change: DatasetChange, draft: Draft, step: str
) -> Version[Any]:
    """Writes the new parts and commits a new version, unless the dataset has changed meanwhile."""
    attempt.begin_work()
    lake = attempt.lake
    base = draft.base
    try:
        with change.reading_base():
            manifest = read = _build_manifest(spec, ingestion, draft)
            if change.base and not base and not spec.fresh:
                manifest = ingestion.replace(change.base, read, draft.folder)
                attempt.warn(_warnings_of_replacing(change.base, manifest))
        uses_base = base is not None or manifest is not read
        origin = {"origin_step": step, "origin_options": reading_options(lake, spec)}
        manifest = manifest.model_copy(update={key: getattr(base.manifest, key) for key in origin} if base else origin)
        if not change.find_by_run(attempt):  # an attempt beside this one tidies up when it has won
            attempt.require_work()
        version = change.commit(manifest, attempt, step, uses_base=uses_base)
    except (InputError, ChangedMeanwhile):
        lake.tidy(draft.work, draft.folder)
        raise
    is_folder_used = draft.folder in version.manifest.folders
    lake.tidy(draft.work, *([] if is_folder_used else [draft.folder]))
    return version


def _build_manifest(spec: Ingest, ingestion: Ingestion, draft: Draft) -> DatasetManifest:
    """Drops rows from the draft's base, reads the sources, and appends them, as far as the job asks for each."""
    base = draft.base
    if base and spec.drop:
        remaining = ingestion.drop_rows(base, _drop_mask(base, spec), draft.folder)
        remaining = remaining.model_copy(update={"steps": []})  # what was dropped may be appended again
        if not spec.append:
            return remaining
        base = replace(base, manifest=remaining)

    new = ingestion.build(replace(draft, base=base), partial(map_on_cpus, spec))
    if new.labels:
        new = new.model_copy(update={"checksums": _source_checksums(ingestion.inputs, new)})
    return ingestion.append(base, new, draft.folder) if base else new


def _source_checksums(inputs: list[storage.File], manifest: DatasetManifest) -> dict[str, str]:
    """Hashes the sources for a model's card, unless they are so large that reading them again costs too much."""
    sources = set(manifest.sources)
    files = [file for file in inputs if file.modified and file.url in sources]  # data in memory has no time
    if sum(file.size for file in files) > MOST_BYTES_HASHED:
        return {}
    return {file.url: f"SHA-256 {sha256_of(file.url)}" for file in files}


def _warnings_of_replacing(newest: Dataset[Any], manifest: DatasetManifest) -> list[str]:
    """Warns if the newest version is about to be replaced by one with fewer rows."""
    old = newest.manifest
    if manifest.n_rows >= old.n_rows:
        return []
    cause = f"{manifest.n_rows:,} {old.family} are about to replace the {old.n_rows:,} of {newest} as {newest.name}."
    return [f"{cause} To add to a dataset, use --append; `lakeloc rm` takes a version back."]

"""Users' files become a version of a dataset: one version for one set of inputs."""

import hashlib
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from lakeloc import __version__, console
from lakeloc.contracts import InputError, short_list
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import Draft, Ingestion, stamps
from lakeloc.lake.records import DatasetManifest
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow, fingerprints
from lakeloc.lake.versions import DATASET, Version, Versions
from lakeloc.spec import Ingest
from lakeloc.tabular import conditions

MOST_BYTES_HASHED = 256 << 20


class RemovedByUser(Exception):
    """These very inputs made a version that a user has removed."""


def ingest(
    lake: Lake, spec: Ingest, parent: Attempt | None = None, *, even_if_removed: bool = True, held: object = None
) -> RunRow:
    """`held` is data in the caller's memory, which is read in place of the sources."""
    source = short_list(spec.sources or spec.tables()[:1])
    with Attempt(lake, spec.kind, spec.as_json(), parent, dataset=spec.name, source=source) as attempt:
        versions, ingestion = Versions(lake, DATASET, spec.name), family(spec.family).ingestion(lake, spec, held)
        versions.require_family(spec.family)
        step, base = _fingerprints(spec, ingestion)[0], _base(lake, spec)
        attempt.identify(
            spec.result_options(),
            stamps(ingestion.inputs),
            *filter(None, [base and base.manifest.run]),
            force=spec.force,
        )
        if version := base if base and _has_step(base, spec, step) else versions.made_by(attempt):
            done = "These cells are dropped" if spec.drop else "These files are stored"
            console.say(f"{done} already, {'in' if base else 'as'} {version}")
        elif not even_if_removed and versions.was_removed(_fingerprints(spec, ingestion)):
            raise RemovedByUser(f"{spec.name} was removed from the lake")
        else:
            version = _build(attempt, spec, ingestion, versions, base, step)
        manifest = version.manifest
        attempt.warn(manifest.warnings)
        return attempt.succeed(dataset_version=version.number, n_rows=manifest.n_rows, species=manifest.species)


def is_newest_version(lake: Lake, spec: Ingest) -> bool:
    """Whether this very ingest made the newest version of its dataset."""
    newest, ingestion = Versions(lake, DATASET, spec.name).newest(), family(spec.family).ingestion(lake, spec)
    return bool(newest and newest.manifest.fingerprint in _fingerprints(spec, ingestion))


def _fingerprints(spec: Ingest, ingestion: Ingestion) -> list[str]:
    return fingerprints(spec.kind, spec.result_options(), stamps(ingestion.inputs))


def _checksums(inputs: list[storage.File], manifest: DatasetManifest) -> dict[str, str]:
    """For a model's card. Reading large files a second time would cost more than it tells."""
    named = set(manifest.sources)
    files = [file for file in inputs if file.modified and file.url in named]  # data in memory has no time
    small = files if sum(file.size for file in files) <= MOST_BYTES_HASHED else []
    return {file.url: f"SHA-256 {_sha256(file.url)}" for file in small}


def _sha256(url: str) -> str:
    with storage.filesystem(url).open(url) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _base(lake: Lake, spec: Ingest) -> Dataset[Any] | None:
    """The version that an append or a drop changes. The first append makes the dataset."""
    if spec.drop and (spec.sources or spec.tables()) and not spec.append:
        raise InputError(
            "--drop changes a stored dataset, and takes no files. Add --append, or filter them with --where."
        )
    if spec.drop or (spec.append and Versions(lake, DATASET, spec.name).newest()):
        return Dataset.open(lake, spec.name)
    return None


def _has_step(base: Dataset[Any], spec: Ingest, step: str) -> bool:
    return not spec.force and step in (base.manifest.steps[-1:] if spec.drop else base.manifest.steps)


def _dropped(base: Dataset[Any], spec: Ingest) -> np.ndarray:
    try:
        going, warnings = conditions.rows_meeting(spec.drop, base)
    except InputError as error:
        raise InputError(str(error).replace("--where", "--drop")) from None
    if going.all():
        raise InputError(f"Every row of {base} meets --drop. To remove the dataset, run `lakeloc rm {base.name}`.")
    console.warn(*warnings)
    return going


def preview_drop(lake: Lake, spec: Ingest) -> str:
    base = _base(lake, spec)
    assert base
    return f"{_dropped(base, spec).sum():,} of the {base.manifest.n_rows:,} rows of {base} would be dropped"


def _build(
    attempt: Attempt, spec: Ingest, ingestion: Ingestion, versions: Versions[Any], base: Dataset[Any] | None, step: str
) -> Version[Any]:
    attempt.begin_work()
    lake, draft = attempt.lake, Draft(attempt.lake, versions.data_folder(attempt.id), attempt.work)
    try:
        manifest = base and base.manifest
        if base and spec.drop:  # what was dropped may be appended again
            manifest = (
                family(spec.family).without(base, _dropped(base, spec), draft.folder).model_copy(update={"steps": []})
            )
        if spec.append or not spec.drop:
            read = ingestion.build(draft, partial(map_on_cpus, spec))
            read = read.model_copy(update={"checksums": _checksums(ingestion.inputs, read) if read.labels else {}})
            if manifest and (twice := manifest.files_read() & read.files_read()):
                raise InputError(
                    f"{base} has {short_list(sorted(twice), 3)} already. To replace a sample, add --drop sample=NAME."
                )
            manifest = manifest.appended(read) if manifest else read
    except InputError:
        lake.tidy(draft.work, draft.folder)
        raise
    assert manifest
    if not base and (newest := versions.newest()):
        attempt.warn(_losses(newest, manifest))
    version = commit_on(attempt, versions, base, manifest, step)
    lake.tidy(draft.work, *{draft.folder} - set(version.manifest.folders))
    return version


def _losses(newest: Version[DatasetManifest], manifest: DatasetManifest) -> list[str]:
    old, warnings = newest.manifest, []
    if manifest.n_rows < old.n_rows:
        cause = (
            f"{manifest.n_rows:,} {old.family} are about to replace the {old.n_rows:,} of {newest} as {newest.name}."
        )
        warnings.append(f"{cause} To add to a dataset, use --append; `lakeloc rm` takes a version back.")
    if corrections := getattr(old, "corrections", None):
        warnings.append(
            f"the corrections of {newest} ({short_list(corrections)}) are not in the new version. "
            "Run `lakeloc relabel` again."
        )
    return warnings


def commit_on(
    attempt: Attempt, versions: Versions[Any], base: Version[Any] | None, manifest: DatasetManifest, step: str
) -> Version[Any]:
    """A change to `base` is refused if another job has made a newer version, which it would undo."""
    now = {
        "steps": [*manifest.steps, step],
        "created_at": datetime.now(UTC).isoformat(),
        "lakeloc_version": __version__,
    }
    return versions.commit(
        manifest.model_copy(update=now), attempt.run, attempt.fingerprint, after=base.number if base else None
    )

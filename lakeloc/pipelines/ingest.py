"""Users' files become a version of a dataset: one version for one set of inputs."""

from functools import partial
from typing import Any

from lakeloc import console
from lakeloc.contracts import InputError, short_list
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.families import family
from lakeloc.lake.drafts import Draft, Ingestion, stamps
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow, fingerprints
from lakeloc.lake.versions import DATASET, Version, Versions
from lakeloc.spec import Ingest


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
        attempt.identify(spec.result_options(), stamps(ingestion.inputs), force=spec.force)
        if version := versions.made_by(attempt):
            console.say(f"These files are stored already, as {version}")
        elif not even_if_removed and versions.was_removed(_fingerprints(spec, ingestion)):
            raise RemovedByUser(f"{spec.name} was removed from the lake")
        else:
            version = _build(attempt, spec, ingestion, versions)
        manifest = version.manifest
        attempt.warn(manifest.warnings)
        return attempt.succeed(dataset_version=version.number, n_rows=manifest.n_rows, species=manifest.species)


def is_newest_version(lake: Lake, spec: Ingest) -> bool:
    """Whether this very ingest made the newest version of its dataset."""
    newest, ingestion = Versions(lake, DATASET, spec.name).newest(), family(spec.family).ingestion(lake, spec)
    return bool(newest and newest.manifest.fingerprint in _fingerprints(spec, ingestion))


def _fingerprints(spec: Ingest, ingestion: Ingestion) -> list[str]:
    return fingerprints(spec.kind, spec.result_options(), stamps(ingestion.inputs))


def _build(attempt: Attempt, spec: Ingest, ingestion: Ingestion, versions: Versions[Any]) -> Version[Any]:
    attempt.begin_work()
    lake, draft = attempt.lake, Draft(attempt.lake, versions.data_folder(attempt.id), attempt.work)
    try:
        manifest = ingestion.build(draft, partial(map_on_cpus, spec))
    except InputError:
        lake.tidy(draft.work, draft.folder)
        raise
    version = versions.commit(manifest, attempt.run, attempt.fingerprint)
    lake.tidy(draft.work, *{draft.folder} - set(version.manifest.folders))
    return version

"""Corrections become a new version of a dataset, which shares its counts with the old one."""

from typing import Any

from lakeloc import console
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import Amendment, require_files
from lakeloc.lake.models import sha256
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow, digest
from lakeloc.lake.versions import DATASET, Versions
from lakeloc.pipelines.ingest import commit_on
from lakeloc.pipelines.naming import stored_name
from lakeloc.spec import Relabel


def _planned(lake: Lake, spec: Relabel) -> tuple[Dataset[Any], str, Amendment]:
    dataset, url = (
        Dataset.open(lake, stored_name(lake, spec.dataset)),
        require_files([lake.resolve(spec.labels)])[0].url,
    )
    return dataset, url, family(dataset.manifest.family).corrections(dataset, spec, url)


def preview_relabel(lake: Lake, spec: Relabel) -> str:
    return str(_planned(lake, spec)[2])


def relabel(lake: Lake, spec: Relabel) -> RunRow:
    name = stored_name(lake, spec.dataset).partition("@")[0]
    with Attempt(lake, spec.kind, spec.as_json(), dataset=name, source=spec.labels) as attempt:
        dataset, url, corrections = _planned(lake, spec)
        step, versions = (
            digest(spec.kind, sha256(storage.read(url)), spec.result_options()),
            Versions(lake, DATASET, name),
        )
        attempt.identify(dataset.manifest.run, step, force=spec.force)
        if (
            version := dataset
            if dataset.manifest.steps[-1:] == [step] and not spec.force
            else versions.made_by(attempt)
        ):
            console.say(f"These corrections are in {version} already")
        else:
            console.say(str(corrections))
            attempt.begin_work()
            newest = versions.newest()
            version = commit_on(
                attempt, versions, newest, corrections.new_version(versions.data_folder(attempt.id)), step
            )
            lake.tidy(attempt.work)
        return attempt.succeed(dataset_version=version.number, n_rows=corrections.n_rows)

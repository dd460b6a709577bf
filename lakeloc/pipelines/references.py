"""Several references become one dataset, which shares their parts and tells them apart in the column `study`."""

from collections.abc import Sequence
from typing import Any

from lakeloc.errors import InputError, short_list
from lakeloc.lake.commits.changes import DatasetChange
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.names import is_path, slug
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.versions import DATASET, require
from lakeloc.lake.root import Lake
from lakeloc.spec import Train

STUDY = "study"


def joined_name(spec: Train) -> str:
    """Returns the name of the dataset that a job's references are joined into."""
    return spec.dataset.partition("@")[0] or slug(f"{spec.model}-references")


def jobs_on_each_reference(spec: Train) -> list[Train]:
    """Returns a job on each reference alone. The job's own `ingest` holds for all that are files."""
    alone = spec.with_keys(references=[])
    shared = spec.ingest or {}
    jobs = []
    for reference in spec.references:
        if isinstance(reference, str):
            jobs.append(alone.with_keys(dataset=reference, ingest=shared if is_path(reference) else None))
        else:
            jobs.append(alone.with_keys(dataset=reference.name or "", ingest=shared | reference.ingest))
    return jobs


def join(lake: Lake, spec: Train, stored: list[str]) -> RunRow:
    """Joins the stored versions of a job's references, which are given in the job's order."""
    opened: list[Dataset[Any]] = [Dataset.open(lake, reference) for reference in stored]
    datasets = list({str(dataset): dataset for dataset in opened}.values())
    studies = {
        dataset.name: reference.study
        for dataset, reference in zip(opened, spec.references, strict=True)
        if not isinstance(reference, str) and reference.study
    }
    name = joined_name(spec)
    family = datasets[0].manifest.family

    with Attempt(lake, f"ingest-{family}", spec.as_json(), dataset=name, source=short_list(datasets)) as attempt:
        _check_references(datasets, name)
        change = DatasetChange.begin(lake, name)
        change.versions.require_family(family)
        inputs: list[Any] = [name, [(str(dataset), dataset.manifest.run) for dataset in datasets]]
        if studies:
            inputs.append(studies)
        attempt.identify(*inputs)
        version = change.find_by_run(attempt)
        if not version:
            version = change.commit(_joined_manifest(datasets, studies), attempt, attempt.fingerprint, uses_base=False)
        for dataset in datasets:  # `rm` refuses to take one away from now on, but may have done so before
            require(lake, DATASET, str(dataset), f" The joined {version} lacks its cells: remove that too.")
        manifest = version.manifest
        return attempt.succeed(dataset_version=version.number, n_rows=manifest.n_rows, species=manifest.species)


def _check_references(datasets: Sequence[Dataset[Any]], name: str) -> None:
    """Refuses references that cannot be joined under this name."""
    family = datasets[0].manifest.family
    for dataset in datasets:
        if dataset.manifest.family != family:
            raise InputError(f"{datasets[0]} holds {family}, and {dataset} {dataset.manifest.family}. Use one kind.")
        if dataset.name == name:
            raise InputError(f"{name} cannot be one of its own references. Give the job another dataset name.")
        if not dataset.manifest.labels:
            raise InputError(f"The reference {dataset} has no labels. Ingest it with them, or leave it out.")


def _joined_manifest(datasets: Sequence[Dataset[Any]], studies: dict[str, str]) -> DatasetManifest:
    manifests = []
    made_of = []
    for dataset in datasets:
        study = studies.get(dataset.name, dataset.name)
        manifests.append(dataset.manifest.with_constant(STUDY, lambda _, study=study: study))
        made_of += [str(dataset), *dataset.manifest.made_of]
    joined = manifests[0].concatenate(manifests)
    return joined.model_copy(update={"folders": [], "warnings": [], "steps": [], "made_of": made_of})

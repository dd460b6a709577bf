"""Several references become one dataset, which shares their parts and tells them apart in the column `study`."""

from typing import Any

from lakeloc.contracts import InputError, short_list
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.names import is_path, slug
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow
from lakeloc.lake.versions import DATASET, Versions
from lakeloc.spec import Train

STUDY = "study"


def joined_name(spec: Train) -> str:
    return spec.dataset.partition("@")[0] or slug(f"{spec.model}-references")


def each_reference(spec: Train) -> list[Train]:
    """A job on each one alone. The job's own `ingest` holds for all that are files."""
    alone, shared = spec.with_keys(references=[]), spec.ingest or {}
    jobs = []
    for reference in spec.references:
        if isinstance(reference, str):
            jobs.append(alone.with_keys(dataset=reference, ingest=shared if is_path(reference) else None))
        else:
            jobs.append(alone.with_keys(dataset=reference.name or "", ingest=shared | reference.ingest))
    return jobs


def join(lake: Lake, spec: Train, references: list[str]) -> RunRow:
    datasets: list[Dataset[Any]] = list(
        {str(each): each for each in (Dataset.open(lake, r) for r in references)}.values()
    )
    name, family = joined_name(spec), datasets[0].manifest.family
    with Attempt(lake, f"ingest-{family}", spec.as_json(), dataset=name, source=short_list(datasets)) as attempt:
        for dataset in datasets:
            if dataset.manifest.family != family:
                raise InputError(
                    f"{datasets[0]} holds {family}, and {dataset} {dataset.manifest.family}. Use one kind."
                )
            if dataset.name == name:
                raise InputError(f"{name} cannot be one of its own references. Give the job another dataset name.")
            if not dataset.manifest.labels:
                raise InputError(f"The reference {dataset} has no labels. Ingest it with them, or leave it out.")
        species = {dataset.manifest.species: dataset for dataset in datasets if dataset.manifest.species}
        if len(species) > 1:
            listed = short_list(f"{dataset} is {each}" for each, dataset in species.items())
            attempt.warn([f"the references are of several species ({listed}), so genes are matched by name."])
        versions = Versions(lake, DATASET, name)
        versions.require_family(family)
        attempt.identify(name, [(str(dataset), dataset.manifest.run) for dataset in datasets])
        if not (version := versions.made_by(attempt)):
            each = [dataset.manifest.with_constant(STUDY, lambda _, own=dataset.name: own) for dataset in datasets]
            made_of = [name for dataset in datasets for name in (str(dataset), *dataset.manifest.made_of)]
            manifest = (
                each[0]
                .in_a_row(each)
                .model_copy(update={"folders": [], "warnings": [], "steps": [], "made_of": made_of})
            )
            version = versions.commit(manifest, attempt.run, attempt.fingerprint)
        found = version.manifest
        return attempt.succeed(dataset_version=version.number, n_rows=found.n_rows, species=found.species)

"""The dataset that a job works on: a stored one, or files that are ingested first."""

from collections.abc import Sequence
from typing import TypeVar

from lakeloc import console, storage
from lakeloc.errors import InputError, short_list
from lakeloc.families import families, family
from lakeloc.lake.commits.drafts import MissingDownload, require_files
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import is_path
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import Lake
from lakeloc.pipelines.ingest import ingest, is_origin_of_dataset
from lakeloc.pipelines.naming import datasets_from, name_for
from lakeloc.pipelines.references import jobs_on_each_reference, join
from lakeloc.spec import Ingest, OnDataset, Train

Spec = TypeVar("Spec", bound=OnDataset)


def jobs_on_each_input(spec: OnDataset) -> Sequence[OnDataset]:
    """Returns the job itself, or one on each of its references."""
    if isinstance(spec, Train) and spec.references:
        return jobs_on_each_reference(spec)
    return [spec]


def ingest_of(lake: Lake, spec: OnDataset, *, claim: bool = False) -> Ingest | None:
    """Returns the ingest that a job asks for, if any. It writes to the lake only to `claim` the dataset's name."""
    paths = [spec.dataset] if is_path(spec.dataset) else []
    if spec.ingest is None and not paths:
        return None
    keys = {"engine": spec.engine, "force": spec.force, **(spec.ingest or {})}
    keys["sources"] = [*paths, *keys.get("sources", [])]
    stated_family = keys.pop("kind", "").removeprefix("ingest-")
    data_family = family(stated_family or _family_of(lake, spec, keys["sources"]))

    foreign_keys = sorted(keys.keys() - data_family.ingest_spec.model_fields.keys())
    if foreign_keys:
        sources = short_list(keys["sources"])
        raise InputError(f"{sources} is read as {data_family.name}, which take no {foreign_keys[0]}. Leave it out.")
    if isinstance(spec, Train) and "require_labels" in data_family.ingest_spec.model_fields:
        keys.setdefault("require_labels", True)
    reading = data_family.ingest_spec.model_validate(keys | {"name": "unnamed"})
    if spec.dataset and not paths:
        return reading.with_keys(name=spec.dataset.partition("@")[0])
    return reading.with_keys(name=_name_after_sources(lake, reading, claim))


def _name_after_sources(lake: Lake, reading: Ingest, claim: bool) -> str:
    """Returns the name of the dataset that an ingest makes, if the user has given none."""
    sources = [lake.resolve(path) for path in reading.sources or reading.tables()[:1]]
    if not sources:
        raise InputError("dataset is missing. Give a dataset's name, or the path of your files.")
    for url in sources:
        if f"{lake.root}/".startswith(f"{url}/"):
            raise InputError(f"{url} holds the lake itself. Name the files in it, or give --lake another place.")
    if claim and not reading.downloads:
        require_files(sources, reading.if_missing)  # a mistyped path must not take the name

    def is_same(name: str) -> bool:
        return is_origin_of_dataset(lake, reading.with_keys(name=name))

    # Files that a user has stored under a name, and then corrected, mean that study.
    if not find(lake, DATASET, name_for(lake, sources, claim=False, is_same=is_same)):
        for name in datasets_from(lake, sources[0]):
            manifest = Dataset.open(lake, name).manifest
            if manifest.has_edits and manifest.first_sources == sources and is_same(name):
                return name
    return name_for(lake, sources, claim=claim, is_same=is_same)


def _family_of(lake: Lake, spec: OnDataset, sources: list[str]) -> str:
    """Tells which family some files are of. Where they do not tell, the job's model does."""
    model = StoredModel.open(lake, spec.existing_model) if spec.existing_model else None
    files = []
    for url in map(lake.resolve, sources):
        storage.check_reachable(url)
        files += [file for file in storage.files(url) if not storage.is_hidden(file.url, url)]
    fitting = [data_family.name for data_family in families() if files and data_family.recognises(files)]

    if not model:
        return fitting[0] if fitting else families()[0].name
    if fitting and model.card.family not in fitting:
        model.require_family(fitting[0], short_list(sources))
    return model.card.family


def ingest_first(lake: Lake, spec: Spec) -> tuple[list[RunRow], Spec]:
    """Runs the ingests that a job asks for. Returns their rows, and the job with the stored version as its dataset."""
    if isinstance(spec, Train) and spec.references:
        rows = []
        stored_references = []
        for job in jobs_on_each_reference(spec):
            ingested, on_stored = ingest_first(lake, job)
            rows += ingested
            stored_references.append(on_stored.dataset)
        joined = join(lake, spec, stored_references)
        return [*rows, joined], spec.with_keys(dataset=joined.dataset_reference, references=[], ingest=None)

    reading = ingest_of(lake, spec, claim=True)
    if not reading:
        return [], spec
    try:
        row = ingest(lake, reading)
    except MissingDownload:
        if not find(lake, DATASET, reading.name):
            raise
        console.say(f"The download is not in the lake, so the stored dataset {reading.name} is used")
        return [], spec.with_keys(dataset=reading.name)
    return [row], spec.with_keys(dataset=row.dataset_reference)

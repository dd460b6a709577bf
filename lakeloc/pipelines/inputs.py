"""The dataset that a job works on: a stored one, or files that are ingested first."""

from collections.abc import Sequence
from typing import TypeVar

from lakeloc import console
from lakeloc.contracts import InputError, short_list
from lakeloc.families import families, family
from lakeloc.lake import storage
from lakeloc.lake.drafts import MissingDownload, require_files
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import is_path
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import RunRow
from lakeloc.lake.versions import DATASET, find
from lakeloc.pipelines.ingest import ingest, is_newest_version
from lakeloc.pipelines.naming import name_for
from lakeloc.pipelines.references import each_reference, join
from lakeloc.spec import Ingest, OnDataset, Train

Spec = TypeVar("Spec", bound=OnDataset)


def on_each_input(spec: OnDataset) -> Sequence[OnDataset]:
    """The job itself, or one on each of its references."""
    return each_reference(spec) if isinstance(spec, Train) and spec.references else [spec]


def ingest_of(lake: Lake, spec: OnDataset, *, claim: bool = False) -> Ingest | None:
    """The ingest that the job asks for, if any. It writes to the lake only to `claim` a name."""
    paths = [spec.dataset] if is_path(spec.dataset) else []
    if spec.ingest is None and not paths:
        return None
    keys = {"engine": spec.engine, "force": spec.force, **(spec.ingest or {})}
    keys["sources"] = [*paths, *keys.get("sources", [])]
    kind = keys.pop("kind", "").removeprefix("ingest-") or _family_of(lake, spec, keys["sources"])
    if odd := sorted(keys.keys() - family(kind).ingest_spec.model_fields.keys()):
        raise InputError(f"{short_list(keys['sources'])} is read as {kind}, which take no {odd[0]}. Leave it out.")
    reading = family(kind).ingest_spec.model_validate(keys | {"name": "unnamed"})
    if spec.dataset and not paths:
        return reading.with_keys(name=spec.dataset.partition("@")[0])
    if not (sources := list(map(lake.resolve, reading.sources or reading.tables()[:1]))):
        raise InputError("dataset is missing. Give a dataset's name, or the path of your files.")
    if folder := next((url for url in sources if f"{lake.root}/".startswith(f"{url}/")), None):
        raise InputError(f"{folder} holds the lake itself. Name the files in it, or give --lake another place.")
    if claim:
        require_files(sources, reading.if_missing)  # a mistyped path must not take the name

    def is_same(name: str) -> bool:
        return is_newest_version(lake, reading.with_keys(name=name))

    return reading.with_keys(name=name_for(lake, sources, claim=claim, is_same=is_same))


def _family_of(lake: Lake, spec: OnDataset, sources: list[str]) -> str:
    """Where the files do not tell, the job's model does."""
    files, model = [], spec.existing_model and StoredModel.open(lake, spec.existing_model)
    for url in map(lake.resolve, sources):
        storage.check_reachable(url)
        files += [file for file in storage.files(url) if not storage.is_hidden(file.url, url)]
    fitting = [each.name for each in families() if files and each.recognises(files)]
    if model and fitting and model.card.family not in fitting:
        model.require_family(fitting[0], short_list(sources))
    return model.card.family if model else next(iter(fitting), families()[0].name)


def ingest_first(lake: Lake, spec: Spec) -> tuple[list[RunRow], Spec]:
    """The ingests' rows, and the job with the stored version as its dataset."""
    if isinstance(spec, Train) and spec.references:
        each = [ingest_first(lake, own) for own in each_reference(spec)]
        joined = join(lake, spec, [own.dataset for _, own in each])
        rows = [*(row for own, _ in each for row in own), joined]
        return rows, spec.with_keys(dataset=joined.dataset_reference, references=[], ingest=None)
    if reading := ingest_of(lake, spec, claim=True):
        try:
            row = ingest(lake, reading)
            return [row], spec.with_keys(dataset=row.dataset_reference)
        except MissingDownload:
            if not find(lake, DATASET, reading.name):
                raise
            console.say(f"The download is not in the lake, so the stored dataset {reading.name} is used")
            return [], spec.with_keys(dataset=reading.name)
    return [], spec

"""Every kind of job, with the keys that the families add: from a job's content to its spec."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from lakeloc.errors import InputError
from lakeloc.families import families, family
from lakeloc.lake.records.datasets import Dataset
from lakeloc.spec import (
    SHARED_KINDS,
    FamilyKeys,
    FamilyOptions,
    Ingest,
    Job,
    PathMark,
    WithFamilyOptions,
    parse_as,
)
from lakeloc.spec.paths import mark_of, table_paths


def _kind_of(spec: type[Job]) -> str:
    return spec.model_fields["kind"].default


def ingest_kinds() -> dict[str, type[Ingest]]:
    return {_kind_of(data_family.ingest_spec): data_family.ingest_spec for data_family in families()}


def job_kinds() -> dict[str, type[Job]]:
    """Returns the class of each kind of job: the ingests, those that all families have, and the families' own."""
    specs: list[type[Job]] = [*ingest_kinds().values(), *SHARED_KINDS]
    for data_family in families():
        specs += data_family.jobs
    return {_kind_of(spec): spec for spec in specs}


def family_keys() -> FamilyKeys:
    options = defaultdict(list)
    for data_family in families():
        for kind, of_kind in data_family.options.items():
            options[kind].append(of_kind)
    return FamilyKeys(ingest_kinds(), options)


def parse_spec(given: Mapping[str, Any], origin: str) -> Job:
    """Checks a job's content, and returns its spec. `origin` names the file or the command in messages."""
    kinds = job_kinds()
    if str(given.get("kind")) not in kinds:
        raise InputError(f"{origin}: kind is {given.get('kind', 'missing')}. Use one of: {', '.join(kinds)}.")
    return parse_as(kinds[given["kind"]], given, origin, family_keys())


def path_marks() -> dict[str, PathMark]:
    """Returns the mark of each key that can hold a path, by the key's name in any job."""
    all_options = [options for of_kind in family_keys().options.values() for options in of_kind]
    marks = {}
    for keys in [*job_kinds().values(), *all_options]:
        for name, field in keys.model_fields.items():
            mark = mark_of(field)
            if mark:
                marks[name] = mark
                marks[field.alias or name] = mark
    return marks


def _options_of_each_family(spec: WithFamilyOptions) -> Iterator[tuple[str, FamilyOptions]]:
    for data_family in families():
        if spec.OPTIONS_OF in data_family.options:
            yield data_family.name, spec.options(data_family.options[spec.OPTIONS_OF])


def table_paths_of(spec: Job) -> list[str]:
    """Returns the paths of all the user's tables that a job names, in its own keys and in the families' options."""
    paths = spec.tables()
    if isinstance(spec, WithFamilyOptions):
        for _, options in _options_of_each_family(spec):
            paths += table_paths(options)
    return paths


def refuse_foreign_options(spec: WithFamilyOptions, dataset: Dataset[Any]) -> None:
    """Refuses an option that belongs to another family than the dataset's."""
    holds = dataset.manifest.family
    own_options = family(holds).options.get(spec.OPTIONS_OF, FamilyOptions)
    for name, options in _options_of_each_family(spec):
        foreign = options.model_fields_set - own_options.model_fields.keys()
        if foreign:
            flag = "--" + min(foreign).replace("_", "-")
            raise InputError(f"{flag} is for {name}, and {dataset} holds {holds}. Leave it out.")

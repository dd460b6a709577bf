"""The guard that every file which lakeloc writes for a user goes through: no input is ever replaced."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.addresses import with_root
from lakeloc.lake.commits import catalogue
from lakeloc.lake.records.versions import DATASET, Versions
from lakeloc.lake.root import Lake

LAKES_OWN_FOLDERS = ("datasets", "models", "tables", "history", "work", "seen", "downloads")


def _real(url: str) -> str:
    return os.path.realpath(url) if storage.is_local(url) else url


def _is_at_or_under(target: str, place: str) -> bool:
    """Whether the target is that file or lies in that folder, also through a link or in another letter case."""
    if f"{_real(target)}/".startswith(f"{_real(place)}/"):
        return True
    return os.path.exists(target) and os.path.exists(place) and os.path.samefile(target, place)


def _files_read_near(lake: Lake, target: str) -> Iterator[tuple[str, str]]:
    """Yields the files and folders of each dataset that may have been read from the target, with the version's name."""
    for name, entry in catalogue.entries_of(lake, DATASET).items():
        places = with_root(entry.places, ".", lake.root)
        if not any(
            _is_at_or_under(target, place) or _is_at_or_under(storage.parent(target), place) for place in places
        ):
            continue
        seen: set[str] = set()
        for version in Versions(lake, DATASET, name).newest_first():
            urls = version.manifest.users_files() - seen
            seen |= urls
            yield from ((url, str(version)) for url in urls)


def check_output(lake: Lake, target: str, job_inputs: Iterable[str] = ()) -> None:
    """Refuses a target that is one of a job's inputs, a file that a dataset was read from, or a part of the lake."""
    remedy = "Give --to another name."
    if any(_is_at_or_under(target, lake.url(folder)) for folder in LAKES_OWN_FOLDERS):
        raise InputError(f"{target} lies among the lake's own files. {remedy}")
    if not storage.exists(target):
        return
    refusal = f"{target} is your own file, which lakeloc never changes"
    if any(_is_at_or_under(target, url) for url in job_inputs):
        raise InputError(f"{refusal}. {remedy}")
    for url, dataset in _files_read_near(lake, target):
        if _is_at_or_under(target, url):
            raise InputError(f"{refusal}: the dataset {dataset} was read from it. {remedy}")


@contextmanager
def writing_output(lake: Lake, target: str, job_inputs: Iterable[str] = ()) -> Iterator[Path]:
    """Yields a local file to fill, which then appears at the target, unless the guard refuses that."""
    storage.check_reachable(target)
    job_inputs = list(job_inputs)
    check_output(lake, target, job_inputs)
    with storage.creating(target) as draft:
        yield draft
        check_output(lake, target, job_inputs)  # another job may have ingested it while this one wrote

"""Paths where a dataset goes, and the name of the dataset that is made from one."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Sequence

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.lake.addresses import relative
from lakeloc.lake.commits import catalogue
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.migrations import whole_addresses
from lakeloc.lake.names import is_location, is_name, is_path, slug, with_hash_suffix
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.versions import DATASET, Versions
from lakeloc.lake.root import STATE, Lake
from lakeloc.spec import INBOX
from lakeloc.spec.keys import as_list

FILE_SUFFIXES = re.compile(
    r"(\.(gz|tar|tgz|zip|zarr|h5ad|h5mu|h5|loom|rds|rda|rdata|mtx|csv|tsv|txt|xlsx))+$", re.IGNORECASE
)
GENERIC_NAME = re.compile(r"outs|count|manifest|samples|matrix|(sample_)?(filtered|raw)_\w+_matri\w+", re.IGNORECASE)
"""The name that a pipeline gives to the same file or folder of every sample."""
AFTER_THE_SAMPLE = re.compile(r"(?<=[^/])([._-](sample_)?(filtered|raw)_\w+_bc_matri\w+|[/._]Solo\.out(/.*)?)$")
GENOME_FOLDER = re.compile(r"(?<=_matrices)/[^/]+")


def name_for(
    lake: Lake, sources: Sequence[str], *, claim: bool, inbox: str = INBOX, is_same: Callable[[str], bool] | None = None
) -> str:
    """Returns the name of the dataset that is made from these sources: their sample's. `claim` keeps it for them.

    If other sources have the name, it gains more of the path, and at last a hash. A dataset that a user
    named is shared only if it has these sources and `is_same` accepts it.
    """
    path = sources[0].removeprefix(f"{lake.resolve(inbox)}/")
    if former_name := _name_after_the_path(lake, sources, path):
        return former_name

    *folders, sample = _up_to_the_sample(path)
    names = [_name_from(sample, sources)]
    if path != sources[0]:
        names += [_name_from("/".join([*folders[-n:], sample]), sources) for n in range(1, len(folders) + 1)]
    else:
        names.append(_name_from(_from_the_sample_on(path), sources))
    names.append(with_hash_suffix(names[0], digest(relative(lake, sources))))

    for name in names:
        if _is_claimed_for(lake, name, sources):
            return name
    owners = json.dumps(relative(lake, sources[0] if len(sources) == 1 else sources)).encode()
    for name in names:
        if lake.read(_claim_path(name)) or not _may_take(lake, name, sources, is_same):
            continue
        if not claim or lake.create(_claim_path(name), owners) or _is_claimed_for(lake, name, sources):
            return name
    return names[-1]


def claim_name(lake: Lake, name: str, owner: str) -> bool:
    """Keeps a name for data that has no address, unless a dataset or other data has it."""
    owners = json.dumps(owner).encode()
    if Versions(lake, DATASET, name).newest():
        return False
    return lake.create(_claim_path(name), owners) or lake.read(_claim_path(name)) == owners


def _name_from(text: str, sources: Sequence[str]) -> str:
    return slug(f"{slug(text)}-and-{len(sources) - 1}-more") if len(sources) > 1 else slug(text)


def _up_to_the_sample(path: str) -> list[str]:
    """Splits a path, without what a format or a pipeline has put after the sample's name."""
    stem = GENOME_FOLDER.sub("", FILE_SUFFIXES.sub("", path))
    parts = stem.split("/")
    parts = AFTER_THE_SAMPLE.sub("", "/".join(parts[: _last_distinctive(parts) + 1])).split("/")
    return [FILE_SUFFIXES.sub("", part) for part in parts]


def _from_the_sample_on(path: str) -> str:
    parts = path.split("/")
    return FILE_SUFFIXES.sub("", "/".join(parts[_last_distinctive(parts) :]))


def _last_distinctive(parts: list[str]) -> int:
    """Returns the position of a path's last part that can tell one sample from another."""
    is_generic = [GENERIC_NAME.fullmatch(FILE_SUFFIXES.sub("", part)) for part in parts]
    return max((position for position, generic in enumerate(is_generic) if not generic), default=0)


def _name_after_the_path(lake: Lake, sources: Sequence[str], path: str) -> str | None:
    """Returns the name that a release up to 0.3 has given to these sources, if any. Its dataset may hold corrections.

    `path` is the first source's within the inbox, or else its whole address.
    """
    stem = _from_the_sample_on(path) if path == sources[0] else FILE_SUFFIXES.sub("", path)
    addresses = path if len(sources) == 1 else list(sources)
    in_ascii = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()

    for name in dict.fromkeys(_name_from(text, sources) for text in (in_ascii, stem)):
        if _is_claimed_for(lake, name, sources):
            return name
        for hashed in dict.fromkeys([digest(relative(lake, addresses)), digest(addresses)]):
            versions = Versions(lake, DATASET, with_hash_suffix(name, hashed))
            newest = versions.newest()
            if is_read_from(lake, newest.manifest, sources[0]) if newest else versions.numbers():
                return versions.name
    return None


def is_read_from(lake: Lake, manifest: DatasetManifest, url: str) -> bool:
    """Whether a file, a folder or a sheet is among those that a dataset was read from."""
    return whole_addresses.is_among(lake, url, {*manifest.sources, *manifest.users_files()})


def _claim_path(name: str) -> str:
    return f"{STATE}/names/{name}.json"


def _is_claimed_for(lake: Lake, name: str, sources: Sequence[str]) -> bool:
    owners = as_list(json.loads(lake.read(_claim_path(name)) or "[]"))
    pairs = zip(sources, owners, strict=False)
    return len(owners) == len(sources) and all(whole_addresses.is_among(lake, url, [owner]) for url, owner in pairs)


def _may_take(lake: Lake, name: str, sources: Sequence[str], is_same: Callable[[str], bool] | None) -> bool:
    """Whether no dataset has the name, or the one that has it was made from these sources."""
    versions = list(Versions(lake, DATASET, name).newest_first())
    if not versions:
        return True
    for version in versions:
        stored = set(version.manifest.sources)
        if not all(whole_addresses.is_among(lake, url, stored) for url in sources):
            return False
    return is_same is None or is_same(name)


def typed_path(lake: Lake, path: str) -> str:
    """Makes whole a path that a user typed. It starts at the working folder, or if nothing is there, at the lake."""
    from_here = storage.resolve(path, os.getcwd())
    is_only_in_lake = (
        storage.is_local(from_here) and not os.path.exists(from_here) and storage.exists(lake.resolve(path))
    )
    return path if is_only_in_lake else from_here


def typed_model(lake: Lake, text: str) -> str:
    """Returns a model's name as it is, or an exported model's path made whole."""
    return typed_path(lake, text) if is_location(text) else text


def typed_dataset(lake: Lake, text: str) -> str:
    """Returns a dataset's name as it is, or a path made whole. A dataset wins over a folder of the same name."""
    if is_path(text):
        return typed_path(lake, text)
    is_stored = is_name(text) and Versions(lake, DATASET, text).newest()
    return os.path.abspath(text) if not is_stored and os.path.exists(text) else text


def datasets_from(lake: Lake, url: str) -> list[str]:
    """Lists the datasets whose first source is at an address."""
    entries = catalogue.entries_of(lake, DATASET)
    return [name for name, entry in entries.items() if whole_addresses.is_among(lake, url, [entry.origin])]


def stored_name(lake: Lake, typed: str) -> str:
    """Returns the dataset that a user means: by its name, or by the path that it was read from."""
    dataset = typed_dataset(lake, typed)
    if not is_path(dataset):
        return dataset
    url = lake.resolve(dataset)
    name_by_a_job = name_for(lake, [url], claim=False, is_same=lambda _: False)
    if Versions(lake, DATASET, name_by_a_job).newest():
        return name_by_a_job

    names = datasets_from(lake, url)
    if len(names) != 1:
        cause = f"Several datasets were read from {url}: {short_list(names)}" if names else f"No dataset is from {url}"
        raise InputError(f"{cause}. Give a dataset's name; `lakeloc ls` lists them.")
    return names[0]

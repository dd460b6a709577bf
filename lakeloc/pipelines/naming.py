"""Paths where a dataset goes, and the name of the dataset that is made from one."""

import json
import os
import re
from collections.abc import Callable, Sequence

from lakeloc.contracts import InputError, short_list
from lakeloc.lake import storage
from lakeloc.lake.names import is_name, is_path, set_apart, slug
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import digest
from lakeloc.lake.versions import DATASET, Versions, newest_of_each
from lakeloc.spec import INBOX

FILE_SUFFIXES = re.compile(
    r"(\.(gz|tar|tgz|zip|zarr|h5ad|h5mu|h5|loom|rds|rda|rdata|mtx|csv|tsv|txt|xlsx))+$", re.IGNORECASE
)
SAYS_NOTHING = re.compile(r"outs|count|manifest|samples|matrix|(sample_)?(filtered|raw)_\w+_matri\w+", re.IGNORECASE)


def name_for(
    lake: Lake, sources: Sequence[str], *, claim: bool, inbox: str = INBOX, is_same: Callable[[str], bool] | None = None
) -> str:
    """If other sources have the name, a hash sets it apart. `claim` keeps it for these.

    A dataset that a user named is shared only if it has these sources and `is_same` accepts it.
    """
    path, source = sources[0].removeprefix(f"{lake.resolve(inbox)}/"), sources[0] if len(sources) == 1 else sources
    in_inbox = path != sources[0]
    name = slug(FILE_SUFFIXES.sub("", path if in_inbox else _telling_end(path)))
    name = slug(f"{name}-and-{len(sources) - 1}-more") if len(sources) > 1 else name
    marker, owner = f"seen/names/{name}.json", json.dumps(source).encode()
    if not lake.read(marker):
        versions = list(Versions(lake, DATASET, name).newest_first())
        has_these = all(set(sources) <= set(version.manifest.sources) for version in versions)
        if has_these and (not versions or is_same is None or is_same(name)):
            if not claim:
                return name
            lake.create(marker, owner)
    if lake.read(marker) == owner:
        return name
    return set_apart(name, digest(path if in_inbox and len(sources) == 1 else source))


def typed_path(lake: Lake, path: str) -> str:
    """A path that a user types starts at the working folder. If nothing is there, it may start at the lake."""
    here = storage.resolve(path, os.getcwd())
    return path if storage.is_local(here) and not os.path.exists(here) and storage.exists(lake.resolve(path)) else here


def typed_dataset(lake: Lake, text: str) -> str:
    """A dataset's name as it is, or a path. Where a folder and a dataset share a name, the dataset wins."""
    if is_path(text):
        return typed_path(lake, text)
    is_stored = is_name(text) and Versions(lake, DATASET, text).newest()
    return os.path.abspath(text) if not is_stored and os.path.exists(text) else text


def stored_name(lake: Lake, typed: str) -> str:
    """For a path, the dataset that a job made of it, or else the only one that was ingested from it."""
    if not is_path(dataset := typed_dataset(lake, typed)):
        return dataset
    url = lake.resolve(dataset)
    if Versions(lake, DATASET, name := name_for(lake, [url], claim=False, is_same=lambda _: False)).newest():
        return name
    names = [version.name for version in newest_of_each(lake, DATASET) if version.manifest.sources == [url]]
    if len(names) != 1:
        cause = f"Several datasets were read from {url}: {short_list(names)}" if names else f"No dataset is from {url}"
        raise InputError(f"{cause}. Give a dataset's name; `lakeloc ls` lists them.")
    return names[0]


def _telling_end(url: str) -> str:
    """The last part of a path, and as many before it as are needed to tell one sample from another."""
    parts = url.split("/")
    telling = [number for number, part in enumerate(parts) if not SAYS_NOTHING.fullmatch(FILE_SUFFIXES.sub("", part))]
    return "/".join(parts[telling[-1] :])

"""The name of a dataset that is made from a path."""

import json
import re

from lakeloc.lake.names import LONGEST, slug
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import digest
from lakeloc.lake.versions import DATASET, Versions

FILE_SUFFIXES = re.compile(r"(\.(gz|tar|tgz|zip|zarr|h5ad|h5|loom|mtx|csv|tsv|txt|xlsx))+$", re.IGNORECASE)


def claim_name(lake: Lake, source: str, path: str) -> str:
    """The path as a name. If another source or a user's own dataset has that name, a hash sets it apart."""
    name = slug(FILE_SUFFIXES.sub("", path))
    claim, owner = f"seen/names/{name}.json", json.dumps(source).encode()
    if all(source in version.manifest.sources for version in Versions(lake, DATASET, name).newest_first()):
        lake.create(claim, owner)
    return name if lake.read(claim) == owner else f"{name[: LONGEST - 7]}-{digest(path)[:6]}"

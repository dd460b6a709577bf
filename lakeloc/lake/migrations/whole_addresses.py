"""Lakes from before format 3, which stored whole addresses, and hashed them into names, receipts and fingerprints.

A hash cannot be converted. So each function here is given today's inputs, and works out what such a release would have
stored for them, under the lake's root or a former one.
"""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from lakeloc import storage
from lakeloc.lake.addresses import relative, stamps, with_root
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.records.versions import DATASET, Versions
from lakeloc.lake.root import STATE, Lake


def _former_roots(lake: Lake, stored_urls: Iterable[str], url: str) -> list[str]:
    """Returns where the lake may have been when it stored those addresses, one of which then meant this file in it."""
    if not url.startswith(f"{lake.root}/"):
        return []
    path = url.removeprefix(lake.root)
    roots = {stored.removesuffix(path) for stored in stored_urls if stored.endswith(path)} - {lake.root, "."}
    return sorted(root for root in roots if not os.path.exists(root) or os.path.isdir(f"{root}/datasets"))


def is_among(lake: Lake, url: str, stored_urls: Collection[str]) -> bool:
    """Whether any of the addresses that the lake has stored, in any format, means this one."""
    return url in stored_urls or relative(lake, url) in stored_urls or bool(_former_roots(lake, stored_urls, url))


def _stored_addresses(lake: Lake, dataset: str) -> list[str]:
    """Returns the addresses of a dataset's files. The claim to its name has them even once it is removed."""
    claimed = json.loads(lake.read(f"{STATE}/names/{dataset}.json") or "[]")
    addresses = [claimed] if isinstance(claimed, str) else claimed
    newest = Versions(lake, DATASET, dataset).newest()
    return addresses + (newest.manifest.sources if newest else [])


def ingest_identities(lake: Lake, options: dict[str, Any], inputs: Sequence[storage.File]) -> list[list[Any]]:
    """Returns what such a release would have named an ingest by, under each root."""
    stored = _stored_addresses(lake, options["name"])
    first_sources = map(lake.resolve, options.get("sources", [])[:1])
    roots = [root for url in first_sources for root in _former_roots(lake, stored, url)]
    return [with_root([options, stamps(inputs)], lake.root, root) for root in (lake.root, *roots)]


def has_inbox_receipt(lake: Lake, dataset: str, url: str, files: Sequence[storage.File], work: Sequence[Any]) -> bool:
    """Whether the nightly job of such a release has done this work on an item of the inbox, and made the dataset."""
    stored = _stored_addresses(lake, dataset)
    if not stored:
        return False
    for root in (lake.root, *_former_roots(lake, stored, url)):
        parts = with_root([stamps(files), *work], lake.root, root)
        if lake.exists(f"{STATE}/{digest('done', *parts)}.json"):
            return True
    return False

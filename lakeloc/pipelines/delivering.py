"""A route's `to`: the files that each item of the inbox gets, which hold nothing of any other item."""

import re
from pathlib import Path
from typing import Any

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.families import families, family
from lakeloc.lake.addresses import relative
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.root import STATE, Lake
from lakeloc.pipelines.exporting import file_to_copy, result_suffixes, write_result
from lakeloc.pipelines.inbox import InboxItem
from lakeloc.pipelines.naming import is_read_from
from lakeloc.results.export import REPORT_SUFFIXES
from lakeloc.results.predictions import Predictions
from lakeloc.spec import AnnotateNew, Ingest
from lakeloc.spec.kinds import PLACEHOLDER

NO_PART_OF_A_NAME = re.compile(r"[\\\x00-\x1f]|(?<![^/])\.+(?![^/])")
"""Backslashes, control characters, and a folder such as `..`, all of which a key on S3 may hold."""


def check_places(lake: Lake, spec: AnnotateNew) -> None:
    """Checks where the night writes, before any work. A bucket that is down holds up only its own deliveries."""
    if not spec.page.lower().endswith(REPORT_SUFFIXES):
        raise InputError(f"{spec.page}: give page a name that ends in .html.")
    suffixes = dict.fromkeys(suffix for data_family in families() for suffix in result_suffixes(data_family.name))
    for to in [spec.page, *(to for route in spec.routes for to in route.to)]:
        target = lake.resolve(to)
        if Path(to).suffix.lower() not in suffixes or not (storage.is_local(target) or storage.is_s3(target)):
            raise InputError(f"{to}: give a file in a folder or on S3 that ends in one of: {short_list(suffixes, 12)}.")
        _refuse_the_inbox(target, lake.resolve(spec.inbox))


def _refuse_the_inbox(target: str, inbox: str) -> None:
    if target.startswith(f"{inbox}/"):
        raise InputError(f"{target} lies in the inbox, which is only read. Choose a place outside {inbox}.")


def target_of(lake: Lake, to: str, item: InboxItem, dataset: str) -> str:
    """Fills in a route's `to`. It is made whole first, so that an item's `~` or `s3:` stays text."""
    texts = {"name": dataset, "folder": NO_PART_OF_A_NAME.sub("_", storage.parent(item.path))}
    return lake.resolve(PLACEHOLDER.sub(lambda found: texts[found[1]], lake.resolve(to)))


def require_own_files(lake: Lake, item: InboxItem, reading: Ingest) -> None:
    """Refuses a sheet or a manifest that lists files outside its own folder: they may be another sender's."""
    folder = storage.parent(item.url)
    of_the_route = set(map(lake.resolve, reading.tables()))
    for file in family(item.family).ingestion(lake, reading).inputs:
        if file.url not in of_the_route and not file.url.startswith(f"{folder}/"):
            cause = f"it lists {file.url}, and a delivery may hold only what lies in {folder}."
            raise InputError(f"{cause} Move that file into this folder, or the list to a folder above both.")


def deliver(predictions: Predictions[Any], item: InboxItem, reading: Ingest, target: str, inbox: str) -> None:
    """Writes an item's result to a place that no other item has."""
    dataset = predictions.dataset
    lake = dataset.lake
    _refuse_the_inbox(target, inbox)
    if not is_read_from(lake, dataset.manifest, item.url):
        raise InputError(f"{dataset} has been replaced by other files. Take that back with `lakeloc rm {dataset}`.")

    claim = f"{STATE}/inbox/targets/{digest(relative(lake, target).casefold())}"  # some disks ignore the case
    owner = dataset.name.encode()
    if not lake.create(claim, owner) and lake.read(claim) != owner:
        raise InputError("another item has been delivered there. In `to`, let {name} be the whole name of the file.")
    write_result(predictions, target, file_to_copy(lake, reading, target))

"""What lies in the inbox: atlases and image manifests, each with the files that belong to it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from lakeloc.cells import layouts
from lakeloc.cells.readers.opening import MATRIX_MARKET
from lakeloc.contracts import InputError
from lakeloc.images.manifest import SUFFIXES as IMAGE_SUFFIXES
from lakeloc.images.manifest import read_manifest
from lakeloc.lake import storage

HEAD_BYTES = 4096


@dataclass(frozen=True)
class Arrival:
    path: str
    """Within the inbox."""
    family: str
    files: list[storage.File]

    @property
    def changed(self) -> float:
        return max(file.modified for file in self.files)


def arrivals(inbox: str) -> list[Arrival]:
    files = {file.url: file for file in storage.files(inbox)}
    visible = [url for url in files if not storage.is_hidden(url, inbox)]
    found = {url: ("images", _with_images(url, files)) for url in visible if _is_manifest(files[url])}
    matrices = [url for url in layouts.matrix_locations(list(files), inbox) if url not in found]
    runs = tuple(run for url in matrices if (run := layouts.cell_ranger_run(url)) and run.endswith("/outs/"))
    for url in [*matrices, *filter(layouts.is_archive, visible)]:
        if url.startswith(runs):
            url = next(run for run in runs if url.startswith(run)).rstrip("/")
        elif storage.basename(url) in (f"matrix{suffix}" for suffix in MATRIX_MARKET) and storage.parent(url) != inbox:
            url = storage.parent(url)
        own = [files[url]] if url in files else [file for file in files.values() if file.url.startswith(f"{url}/")]
        found[url] = "cells", own + [files[beside] for beside in layouts.companions(url) if beside in files]
    return [Arrival(url.removeprefix(f"{inbox}/"), *found[url]) for url in sorted(found)]


def _is_manifest(file: storage.File) -> bool:
    if file.url.lower().endswith(".xlsx"):
        with suppress(InputError):
            return any(entry.id.lower().endswith(IMAGE_SUFFIXES) for entry in read_manifest(file.url))
    if not file.size or not file.url.lower().endswith((".csv", ".tsv", ".txt")):
        return False
    head = storage.read(file.url, 0, HEAD_BYTES).lower()
    return bool(re.search(rb"\bpath\b", head)) and any(suffix.encode() in head for suffix in IMAGE_SUFFIXES)


def _with_images(manifest: str, files: dict[str, storage.File]) -> list[storage.File]:
    with suppress(InputError):  # its ingest will record what is wrong with it
        return [files[manifest], *(files[entry.url] for entry in read_manifest(manifest) if entry.url in files)]
    return [files[manifest]]

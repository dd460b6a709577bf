"""Images become one dataset. The engine's tasks fetch and tile them, a part each."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import mean

import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import InputError, Map, short_list
from lakeloc.images.reading import fetching
from lakeloc.images.reading.catalogue import catalogue
from lakeloc.images.reading.manifest import Entry
from lakeloc.images.reading.options import IngestImages
from lakeloc.images.store.parts import write_part
from lakeloc.images.store.records import IMAGE_ID, SEPARATOR, ImageManifest, ImagePart
from lakeloc.lake import storage
from lakeloc.lake.datasets import LABEL
from lakeloc.lake.drafts import Draft, Receipt, require_files
from lakeloc.lake.root import Lake

IMAGES_PER_PART = 16
DOWNLOADS_PER_TASK = 4
LINKS_ASKED_FOR_SIZE, USUAL_CORE_BYTES = 8, 750_000
SKIP = "--skip-bad leaves such images out."


class TilesReceipt(Receipt):
    key: str
    parts: list[ImagePart]
    skipped: dict[str, str]


class ImageIngestion:
    def __init__(self, lake: Lake, spec: IngestImages) -> None:
        self.spec, self.sources = spec, list(map(lake.resolve, spec.sources))
        tables = require_files(self.sources, spec.if_missing) + require_files(map(lake.resolve, spec.tables()))
        self.found = catalogue(lake, spec)
        self.links = [entry.url for entry in self.found.entries if storage.is_web(entry.url)]
        urls = [entry.url for entry in self.found.entries if not storage.is_web(entry.url)]
        listed = {url if storage.is_local(url) else storage.parent(url) for url in urls}  # on S3, one request a folder
        files = {file.url: file for url in listed for file in storage.files(url)}
        if not spec.skip_bad and (missing := [url for url in urls if url not in files]):
            names = short_list(missing, 3)
            raise InputError(f"{len(missing):,} image(s) are missing: {names}. Correct their paths; {SKIP}")
        self.images = [files[url] for url in urls if url in files]
        self.inputs = tables + self.images

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        entries, links, size = self.found.entries, self.links, sum(file.size for file in self.images)
        if links:
            with ThreadPoolExecutor(self.spec.connections) as threads:
                stated = threads.map(fetching.stated_size, links[:: -(-len(links) // LINKS_ASKED_FOR_SIZE)])
            size += round(len(links) * mean(list(filter(None, stated)) or [USUAL_CORE_BYTES]))
        n_proteins = len({entry.columns.get("protein") for entry in entries} - {None})
        line = f"{n_proteins:,} proteins, {len(entries):,} images, {'about ' if links else ''}{size / 1e6:,.1f} MB"
        return [line], _label_counts(entries), self.found.warnings

    def build(self, draft: Draft, map_ranges: Map) -> ImageManifest:
        spec, entries, size = self.spec, self.found.entries, IMAGES_PER_PART
        groups = {f"{start // size:06}": entries[start : start + size] for start in range(0, len(entries), size)}
        receipts = {key: receipt for key in groups if (receipt := draft.finished(key, TilesReceipt))}
        threads = min(DOWNLOADS_PER_TASK, spec.connections) if self.links else 1
        most_tasks = spec.connections // threads if self.links else spec.workers
        pending = [(key, group) for key, group in groups.items() if key not in receipts]
        # Decoding hides warnings, which threads cannot undo safely; the outer context puts the filters back.
        with console.progress("Tiling images (parts)") as update, warnings.catch_warnings():
            for done in map_ranges(partial(_tile, draft, spec.skip_bad, threads), pending, most_tasks=most_tasks):
                receipt = TilesReceipt.parse(done["receipt"][0].as_py(), "A receipt")
                receipts[receipt.key] = receipt
                update(len(receipts), len(groups))
        skipped = {path: cause for key in groups for path, cause in receipts[key].skipped.items()}
        if not (parts := [part for key in groups for part in receipts[key].parts]):
            raise InputError(f"No image could be read. {next(iter(skipped.values()))}")
        return ImageManifest(
            family="images",
            folders=sorted({storage.parent(part.index) for part in parts}),
            sources=self.sources,
            n_rows=sum(part.n_rows for part in parts),
            labels=_label_counts([entry for entry in entries if entry.id not in skipped]),
            columns=[IMAGE_ID, *self.found.columns],
            skipped=skipped,
            warnings=[*self.found.warnings, *(f"skipped {cause}" for cause in skipped.values())],
            parts=parts,
        )


def _label_counts(entries: list[Entry]) -> dict[str, int]:
    return dict(Counter(location for entry in entries for location in entry.locations).most_common())


def _tile(draft: Draft, skip_bad: bool, n_threads: int, key_and_entries: tuple[str, list[Entry]]) -> pa.Table:
    """Makes one part, and records it."""
    key, entries = key_and_entries
    with ThreadPoolExecutor(n_threads) as threads:
        outcomes = [(entry, threads.submit(fetching.fetch, entry.url)) for entry in entries]
    failures = {entry.id: error for entry, outcome in outcomes if (error := outcome.exception())}
    for error in failures.values():
        if not isinstance(error, InputError):
            raise error
        if not skip_bad:
            raise InputError(f"{error} {SKIP}")
    images = [
        (entry.columns | {IMAGE_ID: entry.id, LABEL: SEPARATOR.join(entry.locations) or None}, outcome.result())
        for entry, outcome in outcomes
        if entry.id not in failures
    ]
    parts = [write_part(draft.lake, f"{draft.folder}/part-{key}", images)] if images else []
    skipped = {path: str(error) for path, error in failures.items()}
    receipt = TilesReceipt(key=key, parts=parts, needs=[part.index for part in parts], skipped=skipped)
    return pa.table({"receipt": [draft.record(key, receipt).encoded()]})

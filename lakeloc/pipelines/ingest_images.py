"""Images become one dataset. Ray tasks fetch and tile them, a part each."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import mean
from typing import Any

from lakeloc import console
from lakeloc.contracts import InputError, LakelocError, some
from lakeloc.engine import resources
from lakeloc.images import sources, store
from lakeloc.images.catalogue import Catalogue, catalogue, location_map_url
from lakeloc.images.manifest import Entry
from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt
from lakeloc.pipelines.ingesting import Draft, make_version, require_files
from lakeloc.spec import IngestImages

IMAGES_A_PART = 16
DOWNLOADS_A_TASK = 4
LINKS_ASKED_FOR_SIZE, USUAL_CORE_BYTES = 8, 750_000
SKIP = "--skip-bad leaves such images out."


def ingest_images(lake: Lake, spec: IngestImages, parent: Attempt | None = None, *, revive: bool = True) -> Attempt:
    with Attempt(
        lake, spec.kind, spec.as_json(), parent=parent, dataset=spec.name, source=some(spec.sources)
    ) as attempt:
        tables = _tables(lake, spec)
        found = catalogue(lake, spec)
        make_version(attempt, spec, tables + _image_files(found, spec), partial(_build, spec, found), revive=revive)
    return attempt


def preview(lake: Lake, spec: IngestImages) -> tuple[list[str], dict[str, Any]]:
    _tables(lake, spec)
    found = catalogue(lake, spec)
    size = sum(file.size for file in _image_files(found, spec))
    if links := [entry.url for entry in found.entries if storage.is_web(entry.url)]:
        with ThreadPoolExecutor(spec.connections) as threads:
            stated = list(
                filter(None, threads.map(sources.stated_size, links[:: -(-len(links) // LINKS_ASKED_FOR_SIZE)]))
            )
        size += round(len(links) * mean(stated or [USUAL_CORE_BYTES]))
    n_proteins = len({entry.columns.get("protein") for entry in found.entries} - {None})
    line = f"{n_proteins:,} proteins, {len(found.entries):,} images, {'about ' if links else ''}{size / 1e6:,.1f} MB"
    return [line], {"labels": _label_counts(found.entries), "warnings": found.warnings}


def _tables(lake: Lake, spec: IngestImages) -> list[storage.File]:
    others = [spec.labels and lake.resolve(spec.labels), spec.location_map != "hpa18" and location_map_url(lake, spec)]
    return require_files(map(lake.resolve, spec.sources), spec.if_missing) + require_files(url for url in others if url)


def _image_files(found: Catalogue, spec: IngestImages) -> list[storage.File]:
    urls = [entry.url for entry in found.entries if not storage.is_web(entry.url)]
    listed = {url if storage.is_local(url) else storage.parent(url) for url in urls}  # on S3, one request a folder
    files = {file.url: file for url in listed for file in storage.files(url)}
    if not spec.skip_bad and (missing := [url for url in urls if url not in files]):
        raise InputError(f"{len(missing):,} image(s) are missing: {some(missing, 3)}. Correct their paths; {SKIP}")
    return [files[url] for url in urls if url in files]


def _label_counts(entries: list[Entry]) -> dict[str, int]:
    return dict(Counter(location for entry in entries for location in entry.locations).most_common())


@dataclass(frozen=True)
class _Tiler:
    """Makes one part, and records it."""

    draft: Draft
    skip_bad: bool
    threads: int

    def __call__(self, part: tuple[str, list[Entry]]) -> dict[str, Any]:
        key, entries = part
        with ThreadPoolExecutor(self.threads) as threads:
            outcomes = [threads.submit(sources.fetch, entry.url) for entry in entries]
        failures = {
            entry.id: error for entry, outcome in zip(entries, outcomes, strict=True) if (error := outcome.exception())
        }
        unreachable = [error for error in failures.values() if isinstance(error, sources.Unreachable)]
        if unreachable and (not self.skip_bad or len(unreachable) == IMAGES_A_PART):
            raise LakelocError(f"{unreachable[0]} The same command resumes the download.")
        for error in failures.values():
            if not isinstance(error, InputError):
                raise error
            if not self.skip_bad:
                raise InputError(f"{error} {SKIP}")
        images = [
            (entry, outcome.result())
            for entry, outcome in zip(entries, outcomes, strict=True)
            if entry.id not in failures
        ]
        stored = store.write_part(self.draft.lake, f"{self.draft.folder}/part-{key}", images)
        return self.draft.record(key, [stored], key=key, skipped={path: str(error) for path, error in failures.items()})


@dataclass(frozen=True)
class _Parts:
    parts: list[tuple[str, list[Entry]]]

    def ranges(self) -> range:
        return range(len(self.parts))

    def read(self, number: int) -> tuple[str, list[Entry]]:
        return self.parts[number]


def _build(spec: IngestImages, found: Catalogue, draft: Draft) -> dict[str, Any]:
    entries = found.entries
    parts = {
        f"{start // IMAGES_A_PART:06}": entries[start : start + IMAGES_A_PART]
        for start in range(0, len(entries), IMAGES_A_PART)
    }
    receipts = {key: draft.finished(key) for key in parts}
    resources.place(resources.Request("cpu", 1, spec.wait_for_nodes_seconds))
    from lakeloc.engine.streaming import consume_all  # Ray may be imported only once it has been set up

    threads, most_tasks = 1, spec.workers
    if any(storage.is_web(entry.url) for entry in entries):
        threads = min(DOWNLOADS_A_TASK, spec.connections)
        most_tasks = spec.connections // threads
    pending = _Parts([(key, own) for key, own in parts.items() if not receipts[key]])
    with console.progress("Tiling images (parts)") as update:
        results = consume_all(pending, _Tiler(draft, spec.skip_bad, threads), gpus=0, most_tasks=most_tasks)
        for done, receipt in enumerate(results, start=len(parts) - len(pending.parts) + 1):
            receipts[receipt["key"]] = receipt
            update(done, len(parts))
    skipped = {path: cause for receipt in receipts.values() for path, cause in receipt["skipped"].items()}
    if len(skipped) == len(entries):
        raise InputError(f"No image could be read. {next(iter(skipped.values()))}")
    return {
        "family": "images",
        "sources": [draft.lake.resolve(source) for source in spec.sources],
        "n_rows": len(entries) - len(skipped),
        "labels": _label_counts([entry for entry in entries if entry.id not in skipped]),
        "columns": [store.IMAGE_ID, *found.columns],
        "skipped": skipped,
        "warnings": [*found.warnings, *(f"skipped {cause}" for cause in skipped.values())],
        "parts": [part for receipt in receipts.values() for part in receipt["parts"]],
    }

"""Images become one dataset. The engine's tasks fetch and tile them, sixteen images or one slide each."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from statistics import mean

from lakeloc import console, storage
from lakeloc.contracts import Map
from lakeloc.errors import InputError, short_list
from lakeloc.images.formats.manifest import SUFFIXES, Entry
from lakeloc.images.ingest.catalogue import build_catalogue
from lakeloc.images.ingest.guides import Guide, read_guides
from lakeloc.images.ingest.options import IngestImages
from lakeloc.images.ingest.tiling import SKIP_BAD_HINT, TilesReceipt, TilingTask, run_task
from lakeloc.images.store.parts import RECORDS_IN_A_FILE, merge_parts
from lakeloc.images.store.records import CORE, IMAGE_ID, REGION_CLASS, REGION_NAME, ImageManifest, ImagePart
from lakeloc.lake.commits.drafts import Draft, Ingestion, require_files
from lakeloc.lake.root import Lake
from lakeloc.storage import web
from lakeloc.tabular.sampling import evenly_spaced

FILES_IN_A_PART = 64
DOWNLOADS_PER_TASK = 4
LINKS_ASKED_FOR_SIZE = 8
USUAL_CORE_BYTES = 750_000


class ImageIngestion(Ingestion):
    """An ingest of images. Creating one lists the images and checks that they exist; `build` stores them."""

    def __init__(self, lake: Lake, spec: IngestImages) -> None:
        self.spec = spec
        self.sources = list(map(lake.resolve, spec.sources))
        source_files = require_files(self.sources, spec.if_missing)
        table_files = require_files(map(lake.resolve, spec.tables()))

        self.catalogue = build_catalogue(lake, spec)
        regions, cores = (path and lake.resolve(path) for path in (spec.regions, spec.cores))
        self.guides = read_guides(regions, cores, self.catalogue.entries)
        urls = list(dict.fromkeys(entry.url for entry in self.catalogue.entries))
        self.links = [url for url in urls if storage.is_web(url)]
        self.image_files = _find_files([url for url in urls if not storage.is_web(url)], spec.skip_bad)
        self.inputs = source_files + table_files + self.image_files

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        """Returns what a dry run shows: a line on the ingest's size, the images of each location, and the warnings."""
        entries = self.catalogue.entries
        n_bytes = sum(file.size for file in self.image_files)
        if self.links:
            n_bytes += self._estimate_download_bytes()

        n_proteins = len({entry.columns.get("protein") for entry in entries} - {None})
        about = "about " if self.links else ""
        line = f"{n_proteins:,} proteins, {len(entries):,} images, {about}{n_bytes / 1e6:,.1f} MB"
        return [line], _label_counts(entries), self.catalogue.warnings

    def _estimate_download_bytes(self) -> int:
        """Estimates the size of all the images on the web, from what their servers state for a few."""
        with ThreadPoolExecutor(self.spec.connections) as threads:
            answers = threads.map(web.content_length, evenly_spaced(self.links, LINKS_ASKED_FOR_SIZE))
        sizes = [size for size in answers if size]
        return round(len(self.links) * mean(sizes or [USUAL_CORE_BYTES]))

    def build(self, draft: Draft, map_ranges: Map) -> ImageManifest:
        """Stores the images in the draft, and returns the dataset's manifest."""
        receipts = self._run_tasks(draft, map_ranges)
        skipped = {image_id: cause for receipt in receipts for image_id, cause in receipt.skipped.items()}
        one_file_parts = [part for receipt in receipts for part in receipt.parts]
        if not one_file_parts:
            first_cause = next(iter(skipped.values()))
            raise InputError(f"No image could be read. {first_cause}")

        parts = _merge_in_groups(draft, one_file_parts)
        stored_entries = [entry for entry in self.catalogue.entries if entry.id not in skipped]
        skip_warnings = [f"skipped {cause}" for cause in skipped.values()]
        return ImageManifest(
            family="images",
            folders=sorted({storage.parent(path) for part in parts for path in part.paths()}),
            sources=self.sources,
            inputs=[
                file.url for file in self.inputs if not file.url.lower().endswith(SUFFIXES)
            ],  # no output is an image
            n_rows=sum(part.n_rows for part in parts),
            n_with_mpp=sum(receipt.n_with_mpp for receipt in receipts),
            labels=_label_counts(stored_entries),
            columns=self._columns(),
            skipped=skipped,
            warnings=self.catalogue.warnings + skip_warnings,
            parts=parts,
        )

    def _columns(self) -> list[str]:
        """Returns the dataset's columns: the images' own, and those that the pieces of slides add."""
        columns = [IMAGE_ID, *self.catalogue.columns]
        if self.guides or any(entry.is_slide for entry in self.catalogue.entries):
            columns.append(CORE)
        for guide in self.guides.values():
            columns += next(iter(guide.cores.values()), {})
        if self.spec.regions:
            columns += [REGION_CLASS, REGION_NAME]
        return list(dict.fromkeys(columns))

    def _plan_tasks(self) -> dict[str, TilingTask]:
        """Returns the tasks by their keys. A slide is a task of its own, and other images share one."""
        entries = [replace(entry, mpp=entry.mpp or self.spec.mpp) for entry in self.catalogue.entries]
        present = {file.url for file in self.image_files} | set(self.links)

        tasks = []
        for is_cut, run in groupby(
            entries, lambda entry: entry.url in present and (entry.is_slide or bool(self.guides))
        ):
            neighbours = list(run)
            if is_cut:
                tasks += [TilingTask([entry], self.guides.get(entry.id, Guide([], {}))) for entry in neighbours]
            else:
                starts = range(0, len(neighbours), RECORDS_IN_A_FILE)
                tasks += [TilingTask(neighbours[start : start + RECORDS_IN_A_FILE]) for start in starts]
        return {f"{number:06}": task for number, task in enumerate(tasks)}

    def _concurrency(self) -> tuple[int, int | None]:
        """Returns the threads of each task, and the most tasks at once. Downloads keep to the job's connections."""
        if not self.links:
            return 1, self.spec.workers
        n_threads = min(DOWNLOADS_PER_TASK, self.spec.connections)
        return n_threads, self.spec.connections // n_threads

    def _run_tasks(self, draft: Draft, map_ranges: Map) -> list[TilesReceipt]:
        """Runs the tasks that no earlier attempt finished, and returns the receipts of all tasks, in order."""
        tasks = self._plan_tasks()
        receipts = {}
        for key in tasks:
            receipt = draft.finished(key, TilesReceipt)
            if receipt:
                receipts[key] = receipt
        pending = [(key, task) for key, task in tasks.items() if key not in receipts]

        n_threads, most_tasks = self._concurrency()
        tile = partial(run_task, draft, self.spec.skip_bad, n_threads)
        # Decoding hides warnings, which threads cannot undo safely; the outer context puts the filters back.
        with console.progress("Tiling images (parts)") as update, warnings.catch_warnings():
            for result in map_ranges(tile, pending, most_tasks=most_tasks):
                receipt = TilesReceipt.parse(result["receipt"][0].as_py(), "A receipt")
                receipts[receipt.key] = receipt
                update(len(receipts), len(tasks))
        return [receipts[key] for key in tasks]


def _find_files(urls: list[str], skip_bad: bool) -> list[storage.File]:
    """Returns the files at the URLs. A missing one is an error, or with `skip_bad` is left out."""
    to_list = {url if storage.is_local(url) else storage.parent(url) for url in urls}  # on S3, one request a folder
    files = {file.url: file for url in to_list for file in storage.files(url)}

    missing = [url for url in urls if url not in files]
    if missing and not skip_bad:
        names = short_list(missing, 3)
        raise InputError(f"{len(missing):,} image(s) are missing: {names}. Correct their paths; {SKIP_BAD_HINT}")
    return [files[url] for url in urls if url in files]


def _merge_in_groups(draft: Draft, one_file_parts: list[ImagePart]) -> list[ImagePart]:
    """Merges the tasks' parts into the dataset's, each of up to `FILES_IN_A_PART` files with one index."""
    parts = []
    for start in range(0, len(one_file_parts), FILES_IN_A_PART):
        index_path = f"{draft.folder}/index-{start:06}.parquet"
        parts.append(merge_parts(draft.lake, index_path, one_file_parts[start : start + FILES_IN_A_PART]))
    return parts


def _label_counts(entries: list[Entry]) -> dict[str, int]:
    """Returns the number of images of each location, the commonest first."""
    counts = Counter(location for entry in entries for location in entry.locations)
    return dict(counts.most_common())

"""Expression files become one dataset. Each file, or each chunk of a large one, is a task for the executor."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from warnings import catch_warnings, filterwarnings

import numpy as np

from lakeloc import console, storage
from lakeloc.cells.formats import atlases
from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.cells.formats.opening import HDF5_SUFFIXES
from lakeloc.cells.formats.soma import SomaCells
from lakeloc.cells.ingest import samples, study
from lakeloc.cells.ingest.census.sources import SomaSource
from lakeloc.cells.ingest.label_names import warn_of_similar_labels
from lakeloc.cells.ingest.labels import ambiguous_id
from lakeloc.cells.ingest.messages import merge_messages
from lakeloc.cells.ingest.one_file import FileReader, GeneMap, spans_of
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.sources import FileSources, Sources
from lakeloc.cells.ingest.storing import FileReceipt, merge_receipts, store_spans
from lakeloc.cells.ingest.tally import column_fields, merge_values
from lakeloc.cells.ingest.tasks import Reading, Task, forget_tables, split_into_chunks
from lakeloc.cells.ingest.unpacked import share_unpacked
from lakeloc.cells.store.records import CellManifest, LinkedFile
from lakeloc.contracts import Map
from lakeloc.engine.choosing import is_on_a_cluster
from lakeloc.engine.executor import cpu_count
from lakeloc.errors import InputError, short_list
from lakeloc.lake.commits.drafts import Draft, Ingestion
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.root import Lake
from lakeloc.tabular import conditions
from lakeloc.tabular.sheets import read_map
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP
from lakeloc.threads import map_in_threads

BYTES_WORTH_SPLITTING = 256 << 20
# A release that corrects how these sources are read raises their number, so that a rerun reads them afresh.
ATLAS_REVISION = 2
CENSUS_REVISION = 2


class CellIngestion(Ingestion):
    """An ingest of cells: it reads the sources, and previews them or stores them as the parts of a dataset."""

    def __init__(self, lake: Lake, spec: IngestCells, sources: Sources, gene_map: GeneMap | None = None) -> None:
        self.lake = lake
        self.spec = spec
        self.sources = sources
        self.reading = Reading(spec, read_map(lake.resolve(spec.gene_map)) if spec.gene_map else gene_map or {})

    @property
    def inputs(self) -> list[storage.File]:  # type: ignore[override]
        return self.sources.inputs

    @property
    def revisions(self) -> dict[str, int]:
        if isinstance(self.sources, SomaSource):
            return {"census_revision": CENSUS_REVISION}
        has_atlas = any(atlases.is_label_table(file.url) for file in self.inputs)
        return {"atlas_revision": ATLAS_REVISION} if has_atlas else {}

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        """Returns lines on what would be stored, the count of each label, and the warnings. Nothing is written."""
        if isinstance(self.sources, SomaSource):  # reading its cells could take hours
            return self.sources.preview()
        receipts = []
        with self._matrices(None) as items:
            for item in items:
                with self._open_reader(item) as file:
                    receipts.append(store_spans(file, "", None))
        _refuse_shared_rows(items, receipts)
        manifest = _build_manifest(self.spec, self.sources.names, receipts)
        lines = [str(file) for file in manifest.files]
        lines += merge_messages({file.source: file.notes for file in manifest.files})
        lines.append(f"{manifest.n_rows:,} cells in all")
        return lines, manifest.labels, manifest.warnings

    def build(self, draft: Draft, map_ranges: Map) -> CellManifest:
        """Writes the parts of all files into the draft's folder, and returns their manifest."""
        receipts = []
        # Readers hide warnings, which threads cannot undo safely; the outer context puts the filters back.
        with self._matrices(draft.base) as items, catch_warnings():
            filterwarnings("ignore", "zarr v3 autosharding")
            # Taken first, so that a change during the ingest shows as one.
            listings = [LinkedFile.now(self.lake, item.name) if self.spec.link else None for item in items]
            for receipt, listing in zip(self._store_files(items, draft, map_ranges), listings, strict=True):
                facts = receipt.facts.model_copy(update={"linked": listing})
                console.say(str(facts))
                receipts.append(receipt.model_copy(update={"facts": facts}))
        _refuse_shared_rows(items, receipts)
        manifest = _build_manifest(self.spec, self.sources.names, receipts)
        console.note(*merge_messages({file.source: file.notes for file in manifest.files}))
        return manifest.model_copy(update={"inputs": sorted({_outer_path(file.url) for file in self.inputs})})

    def append(self, base: Dataset[CellManifest], new: DatasetManifest, folder: str) -> CellManifest:
        assert isinstance(new, CellManifest)
        return study.append(base, new, folder)

    def replace(self, newest: Dataset[CellManifest], new: DatasetManifest, folder: str) -> CellManifest:
        assert isinstance(new, CellManifest)
        return study.read_again(newest, new, folder)

    def drop_rows(self, dataset: Dataset[CellManifest], mask: np.ndarray, folder: str) -> CellManifest:
        return study.drop(dataset, mask, folder)

    @contextmanager
    def _matrices(self, base: Dataset[CellManifest] | None) -> Iterator[list[MatrixFile]]:
        """Lists the matrices with their samples' names and their tables of labels: the job's, or else their atlas's."""
        with self.sources.matrices() as items:
            yield list(map(self._with_labels_of_job, samples.with_sample_names(items, base)))
        forget_tables()

    def _with_labels_of_job(self, item: MatrixFile) -> MatrixFile:
        if not self.spec.labels:
            return item
        return replace(
            item,
            labels=self.lake.resolve(self.spec.labels),
            tissue_labels=None,
            labels_by_position=self.spec.labels_by == "position" or item.labels_by_position,
            labels_are_shared=item.one_of_many,
        )

    @contextmanager
    def _open_reader(self, item: MatrixFile) -> Iterator[FileReader]:
        with self.sources.open(item) as expression:
            yield self.reading.reader(item, expression)

    def _store_files(self, items: list[MatrixFile], draft: Draft, map_ranges: Map) -> Iterator[FileReceipt]:
        """Stores every file, and yields the files' receipts in order."""
        keys = [f"{number:05}" for number in range(len(items))]
        if not items[0].url:  # data in memory, which only the driver has
            yield self._store_in_driver(keys[0], items[0], draft)
            return
        if isinstance(self.sources, FileSources) and len(items) > 1 and is_on_a_cluster(self.spec):
            items = share_unpacked(items, self.sources.unpacked, draft)

        tasks_of_files = list(map(self._plan_tasks, keys, items))
        all_tasks = [task for tasks in tasks_of_files for task in tasks]
        if len(all_tasks) == 1 or (len(items) == 1 and items[0].url != items[0].name):  # no engine needs to start
            yield self._store_in_driver(keys[0], items[0], draft)
            return
        receipts = self._run_tasks(all_tasks, draft, map_ranges)
        for tasks in tasks_of_files:
            yield merge_receipts([receipts.pop(task.step) for task in tasks])

    def _plan_tasks(self, file_key: str, item: MatrixFile) -> list[Task]:
        """Returns a task for each chunk of a large file that can be read by ranges of cells, and else just one."""
        if isinstance(item, SomaCells) and item.values_per_cell and not item.labels:  # none is opened just to plan
            n_spans = len(spans_of(item.n_cells, item.values_per_cell, self.spec.part_cells))
            return [Task(file_key, item, spans) for spans in split_into_chunks(n_spans)]
        files = storage.files(item.url)
        is_large = sum(file.size for file in files) >= BYTES_WORTH_SPLITTING
        is_read_by_ranges = len(files) > 1 or item.url.lower().endswith(HDF5_SUFFIXES)
        if is_large and is_read_by_ranges:
            with self.sources.open(item) as expression:
                if any(slot.is_by_cell for slot in expression.slots):  # opening any other would sort it, in vain
                    reader = self.reading.reader(item, expression)
                    if reader.chosen.slot.is_by_cell:
                        return _tasks_of_chunks(file_key, reader)
        return [Task(file_key, item)]

    def _run_tasks(self, tasks: list[Task], draft: Draft, map_ranges: Map) -> dict[str, FileReceipt]:
        """Runs the tasks that no earlier attempt finished, and returns the receipts of all by their steps."""
        receipts = {}
        for task in tasks:
            if receipt := draft.finished(task.step, FileReceipt):
                receipts[task.step] = receipt
        pending = [task for task in tasks if task.step not in receipts]

        run = partial(self.reading.run, draft)
        with console.progress("Reading (chunks of files)", quiet=not pending) as update:
            are_whole_files = not any(task.spans for task in pending)
            mapping = partial(map_ranges, most_tasks=self.spec.workers, mostly_python=are_whole_files)
            results = mapping(run, pending) if pending else iter([])
            for result, task in zip(results, pending, strict=True):
                receipts[task.step] = FileReceipt.parse(result["receipt"][0].as_py(), "A receipt")
                update(len(receipts), len(tasks))
        return receipts

    def _store_in_driver(self, file_key: str, item: MatrixFile, draft: Draft) -> FileReceipt:
        """Stores one file with the threads of this process, unless an earlier attempt has."""
        step = Task(file_key, item).step
        if receipt := draft.finished(step, FileReceipt):
            return receipt

        chunk_receipts = []
        with self._open_reader(item) as file:
            chunks = split_into_chunks(len(file.spans))
            store_chunk = partial(store_spans, file, file_key, draft)
            with console.progress(f"Reading {storage.basename(item.name)} (chunks)", quiet=len(chunks) == 1) as update:
                for chunk_receipt in map_in_threads(store_chunk, chunks, self.spec.workers or cpu_count()):
                    chunk_receipts.append(chunk_receipt)
                    update(len(chunk_receipts), len(chunks))
        return draft.record(step, merge_receipts(chunk_receipts))


def _tasks_of_chunks(file_key: str, file: FileReader) -> list[Task]:
    """Returns a large file's tasks, each with its own cells' labels and with what is known of the file."""
    spans = file.spans
    labels = file.metadata.labels
    tasks = []
    for chunk in split_into_chunks(len(spans)):
        cells = spans[chunk[0]][0], spans[chunk[-1]][1]
        tasks.append(Task(file_key, file.item, chunk, labels.between(*cells) if labels else None, file.findings))
    return tasks


def _refuse_shared_rows(items: list[MatrixFile], receipts: list[FileReceipt]) -> None:
    """Refuses a row of a table of labels that cells of two files have been joined to."""
    rows_of_table: dict[str, set[int]] = defaultdict(set)
    for item, receipt in zip(items, receipts, strict=True):
        if item.labels:
            if twice := rows_of_table[item.labels] & receipt.shared_ids.keys():
                raise ambiguous_id(item.labels, receipt.shared_ids[min(twice)], item.name)
            rows_of_table[item.labels].update(receipt.shared_ids)


def _outer_path(url: str) -> str:
    """Returns a file's URL, or that of the Zarr store in which it is one of thousands."""
    store, suffix, _ = url.partition(".zarr/")
    return store + suffix.rstrip("/")


def _build_manifest(spec: IngestCells, sources: list[str], receipts: list[FileReceipt]) -> CellManifest:
    """Returns the manifest of all files, and refuses an ingest that matched no label or kept no cell."""
    files = [receipt.facts for receipt in receipts]
    parts = [part for receipt in receipts for part in receipt.parts]
    warnings = merge_messages({receipt.facts.source: receipt.warnings for receipt in receipts})
    source_list = short_list(sources)

    if spec.labels and not any(receipt.joined for receipt in receipts):
        remedy = "Correct the ids, or --set labels_by=position."
        raise InputError(f"No cell id is in the label table. {warnings[-1]} {remedy}")

    warnings += _warn_of_conditions(receipts, source_list)
    n_rows = sum(file.n_cells for file in files)
    if not n_rows:
        cause = f"No cell of {source_list} meets {short_list(spec.where)}."
        raise InputError(" ".join([cause, *warnings[-1:], "Correct --where."]))

    species = sorted({file.species for file in files if file.species})
    if len(species) > 1:
        warnings.append(f"The files are of several species: {short_list(species)}.")

    label_counts = Counter[str]()
    for file in files:
        label_counts += Counter(file.labels)
    warnings += warn_of_similar_labels(label_counts)
    garbled = [label for label in label_counts if "\ufffd" in label]
    if garbled:
        warnings.append(f"These labels hold bytes that are not UTF-8, which show as \ufffd: {short_list(garbled)}.")

    values_by_column = merge_values(receipt.values for receipt in receipts)
    return CellManifest(
        family="cells",
        folders=sorted({storage.parent(path) for part in parts for path in (part.index, part.genes)}),
        sources=sources,
        n_rows=n_rows,
        species=species[0] if len(species) == 1 else None,
        labels=dict(label_counts.most_common()),
        ontology_ids={label: term for receipt in receipts for label, term in receipt.ontology_ids.items()},
        **column_fields(values_by_column),
        table_columns=list(dict.fromkeys(name for receipt in receipts for name in receipt.table_columns)),
        files=files,
        warnings=warnings,
        parts=parts,
    )


def _warn_of_conditions(receipts: list[FileReceipt], source_list: str) -> list[str]:
    """Returns a warning for each `--where` condition that does not fit the values which its column has in the files."""
    warnings = []
    values_by_condition = merge_values(receipt.values_before_where for receipt in receipts)
    for text, present in values_by_condition.items():
        if len(present) < MOST_VALUES_IN_A_MAP:  # otherwise not all were kept
            condition = conditions.parse([text], lambda name, _flag: name)[0]
            warnings += condition.warn_if_absent(present, source_list)
    return warnings

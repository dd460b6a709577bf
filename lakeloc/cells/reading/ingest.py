"""Expression files become one dataset. It runs in the driver: a file is read from start to end, in flat memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import pandas as pd

from lakeloc import console
from lakeloc.cells.reading.expression import MatrixFile
from lakeloc.cells.reading.labels import LabelTable, alike_labels
from lakeloc.cells.reading.one_file import Block, FileReader, GeneMap
from lakeloc.cells.reading.options import IngestCells
from lakeloc.cells.reading.sources import Sources
from lakeloc.cells.reading.tally import Tally
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest, CellPart, FileFacts
from lakeloc.contracts import InputError, Map, short_list
from lakeloc.lake import storage
from lakeloc.lake.drafts import Draft, Receipt
from lakeloc.lake.parquet import read_parquet
from lakeloc.lake.root import Lake
from lakeloc.tabular import conditions
from lakeloc.tabular.sheets import read_map
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP

GeneFiles = dict[bytes, dict[str, int]]
"""For each set of measured genes, the path and the checksum of its list."""


class PartReceipt(Receipt):
    parts: list[CellPart]


class FileReceipt(PartReceipt):
    facts: FileFacts
    warnings: list[str]
    ontology_ids: dict[str, str]
    values: dict[str, set[str]]
    values_before_where: dict[str, set[str]]
    """By condition."""
    joined: bool


class CellIngestion:
    def __init__(self, lake: Lake, spec: IngestCells, sources: Sources, gene_map: GeneMap | None = None) -> None:
        self.lake, self.spec, self.sources = lake, spec, sources
        self.gene_map = read_map(lake.resolve(spec.gene_map)) if spec.gene_map else gene_map or {}
        self._label_table = lru_cache(1)(LabelTable)  # files in a row share one

    @property
    def inputs(self) -> list[storage.File]:
        return self.sources.inputs

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        found = self._manifest(None)
        return [*map(str, found.files), f"{found.n_rows:,} cells in all"], found.labels, found.warnings

    def build(self, draft: Draft, map_ranges: Map) -> CellManifest:
        return self._manifest(draft)

    def readers(self) -> Iterator[FileReader]:
        """Each file in turn, for a caller that stores nothing."""
        with self.sources.matrices() as items:
            for item in items:
                with self._reader(item) as file:
                    yield file

    @contextmanager
    def _reader(self, item: MatrixFile) -> Iterator[FileReader]:
        if labels := self.spec.labels:
            by_position = self.spec.labels_by == "position" or item.labels_by_position
            item = replace(item, labels=self.lake.resolve(labels), labels_by_position=by_position)
            item = replace(item, labels_are_shared=item.one_of_many)
        with self.sources.open(item) as expression:
            is_published = item.known_layout and not self.spec.labels
            table = (
                self._label_table(item.labels, self.spec.label_column, is_published=is_published)
                if item.labels
                else None
            )
            yield FileReader(item, expression, self.spec, table, self.gene_map)

    def _manifest(self, draft: Draft | None) -> CellManifest:
        receipts = []
        with self.sources.matrices() as items:
            for number, item in enumerate(items):
                if not (receipt := draft and draft.finished(f"file-{number:05}", FileReceipt)):
                    with self._reader(item) as file:
                        receipt = _ingest_file(file, f"{number:05}", draft)
                if draft:
                    console.say(str(receipt.facts))
                receipts.append(receipt)
        return _combine(self.spec, self.sources.names, receipts)


def _store_block(draft: Draft, path: str, file: FileReader, block: Block, gene_files: GeneFiles) -> CellPart:
    """The parts that have the same genes share one list of them."""
    names, genes = file.genes_of(block)
    if (panel := b"" if block.measured is None else block.measured.tobytes()) not in gene_files:
        gene_files[panel] = store.write_genes(draft.lake, f"{path.replace('/part-', '/genes-')}.parquet", names, genes)
    var, kind = pd.DataFrame({"symbol": genes.symbols}, names), file.choice.values.kind
    checksums = store.write_part(draft.lake, f"{path}.zarr", block.cells, var, block.obs, block.obsm, kind)
    checksums |= store.write_table(draft.lake, f"{path}.parquet", block.stored_index) | gene_files[panel]
    return CellPart(
        n_rows=len(block.rows), path=f"{path}.zarr", index=f"{path}.parquet", genes=next(iter(gene_files[panel])),
        n_genes=len(genes), log_base=block.cells.log_base, source=file.item.name, checksums=checksums,
        profiles=file.spec.profiles,
    )  # fmt: skip


def _ingest_file(file: FileReader, key: str, draft: Draft | None) -> FileReceipt:
    spans, tally, before_where, parts, gene_files = file.spans(), Tally(), Tally(), list[CellPart](), GeneFiles()
    with console.progress(f"Reading {storage.basename(file.item.name)} (cells)", quiet=len(spans) == 1) as update:
        for number, (start, stop) in enumerate(spans):
            step = f"{key}-{number:05}"
            if draft and (done := draft.finished(step, PartReceipt)):
                parts += done.parts
                for part in done.parts:
                    tally.add(read_parquet(draft.lake.url(part.index)))
            else:
                blocks, unfiltered = file.read(start, stop)
                before_where.add_values(unfiltered.select(list({each.column for each in file.where})))
                for index in [block.stored_index for block in blocks] or [unfiltered[:0]]:
                    tally.add(index)
                if draft and blocks:
                    paths = (f"{draft.folder}/part-{step}{f'-{n}' if n else ''}" for n in range(len(blocks)))
                    own = [
                        _store_block(draft, path, file, each, gene_files)
                        for path, each in zip(paths, blocks, strict=True)
                    ]
                    parts += draft.record(step, PartReceipt(parts=own, needs=[part.index for part in own])).parts
            update(stop, spans[-1][1])
    seen = _merged([before_where.values, tally.values])
    receipt = FileReceipt(
        parts=parts,
        needs=[part.index for part in parts],
        facts=file.facts(tally),
        warnings=[f"{file.item.name}: {warning}" for warning in file.warnings],
        ontology_ids=tally.ontology_ids,
        values=tally.values,
        values_before_where={str(condition): seen.get(condition.column, set()) for condition in file.where},
        joined=file.table_rows is not None and bool((file.table_rows >= 0).any()),
    )
    return draft.record(f"file-{key}", receipt) if draft else receipt


def _merged(several: Iterable[dict[str, set[str]]]) -> dict[str, set[str]]:
    merged: dict[str, set[str]] = {}
    for name, values in (item for each in several for item in each.items()):
        merged.setdefault(name, set()).update(values)
    return merged


def _combine(spec: IngestCells, sources: list[str], receipts: list[FileReceipt]) -> CellManifest:
    files, parts = [each.facts for each in receipts], [part for each in receipts for part in each.parts]
    warnings, listed = [warning for each in receipts for warning in each.warnings], short_list(sources)
    if spec.labels and not any(each.joined for each in receipts):
        remedy = "Correct the ids, or --set labels_by=position."
        raise InputError(f"No cell id is in the label table. {warnings[-1]} {remedy}")
    for text, present in _merged(each.values_before_where for each in receipts).items():
        if len(present) < MOST_VALUES_IN_A_MAP:
            warnings += conditions.parse([text], lambda name, _: name)[0].warn_if_absent(present, listed)
    if not (n_rows := sum(file.n_cells for file in files)):
        cause = f"No cell of {listed} meets {short_list(spec.where)}."
        raise InputError(" ".join([cause, *warnings[-1:], "Correct --where."]))
    if len(species := sorted({file.species for file in files if file.species})) > 1:
        warnings.append(f"The files are of several species: {short_list(species)}.")
    values, labels = (
        _merged(each.values for each in receipts),
        sum((Counter(file.labels) for file in files), Counter[str]()),
    )
    warnings += alike_labels(labels)
    if garbled := [label for label in labels if "\ufffd" in label]:
        warnings.append(f"These labels hold bytes that are not UTF-8, which show as \ufffd: {short_list(garbled)}.")
    return CellManifest(
        family="cells",
        folders=sorted({storage.parent(path) for part in parts for path in (part.index, part.genes)}),
        sources=sources,
        n_rows=n_rows,
        species=species[0] if len(species) == 1 else None,
        labels=dict(labels.most_common()),
        ontology_ids={label: id_ for each in receipts for label, id_ in each.ontology_ids.items()},
        columns=list(values),
        map_columns=[name for name in values if len(values[name]) <= MOST_VALUES_IN_A_MAP],
        files=files,
        warnings=warnings,
        parts=parts,
    )

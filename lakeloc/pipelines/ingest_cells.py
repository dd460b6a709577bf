"""Expression files become one dataset. It runs in the driver: a file is read from start to end, in flat memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from lakeloc import console
from lakeloc.cells import layouts, store
from lakeloc.cells.ingest import FileIngest
from lakeloc.cells.labels import LabelTable
from lakeloc.cells.layouts import Item
from lakeloc.cells.readers.opening import open_expression
from lakeloc.contracts import InputError, some
from lakeloc.lake import storage
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.lake.runs import Attempt
from lakeloc.pipelines.ingesting import Draft, make_version, require_files
from lakeloc.spec import IngestCells
from lakeloc.tabular import conditions
from lakeloc.tabular.sheets import read_map, read_sheet
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP

Sources = list[tuple[str, dict[str, str | None]]]
"""Paths, each with its row of the sample sheet."""


def ingest_cells(lake: Lake, spec: IngestCells, parent: Attempt | None = None, *, revive: bool = True) -> Attempt:
    source = some(spec.sources or [spec.samples])
    with Attempt(lake, spec.kind, spec.as_json(), parent=parent, dataset=spec.name, source=source) as attempt:
        sources = _sources(lake, spec)
        make_version(attempt, spec, _inputs(lake, spec, sources), partial(_build, lake, spec, sources), revive=revive)
    return attempt


def preview(lake: Lake, spec: IngestCells) -> dict[str, Any]:
    """The manifest that an ingest would store, less its parts."""
    sources = _sources(lake, spec)
    _inputs(lake, spec, sources)
    return _build(lake, spec, sources, None)


def _sources(lake: Lake, spec: IngestCells) -> Sources:
    listed: dict[str, dict[str, str | None]] = {}
    if spec.samples:
        sheet = read_sheet(lake.resolve(spec.samples), expect="path")
        paths, samples = sheet.filled("path"), sheet.filled("sample")
        others = sheet.rows.drop(columns=[paths.name, samples.name]).filter(regex=r"^(?!unnamed_\d+$)")
        for line, path in paths.items():
            url = storage.resolve(path.replace("\\", "/"), storage.parent(sheet.url))
            if url in listed:
                raise InputError(f"{sheet.url}, line {line}: {path} is listed twice. Keep one row.")
            listed[url] = {"sample": samples[line], **others.loc[line].to_dict()}
    sources = {**{lake.resolve(path): {} for path in spec.sources}, **listed}
    if not sources:
        raise InputError("There is nothing to ingest. Name files or folders, or give --samples.")
    return list(sources.items())


def _tables(lake: Lake, spec: IngestCells) -> list[str]:
    return [lake.resolve(path) for path in (spec.samples, spec.labels, spec.gene_map) if path]


def _inputs(lake: Lake, spec: IngestCells, sources: Sources) -> list[storage.File]:
    beside = [url for source, _ in sources for url in layouts.companions(source)]
    return require_files((url for url, _ in sources), spec.if_missing) + require_files(_tables(lake, spec) + beside)


@contextmanager
def _items(lake: Lake, spec: IngestCells, sources: Sources, notes: list[str]) -> Iterator[list[Item]]:
    with ExitStack() as archives:
        items: dict[str, Item] = {}
        for url, columns in sources:
            found = archives.enter_context(layouts.discover(url, _tables(lake, spec), notes))
            if not found:
                remedy = spec.if_missing or "Give h5ad, Zarr, 10x, loom or text files."
                raise InputError(f"{url} holds no expression matrix. {remedy}")
            for item in found:
                item = replace(item, columns=item.columns | columns)
                if spec.labels:
                    by_position = spec.labels_by == "position" or item.labels_by_position
                    item = replace(item, labels=lake.resolve(spec.labels), labels_by_position=by_position)
                items[item.name] = item
        if spec.labels_by == "position" and len(items) > 1:
            raise InputError(f"Labels can be joined by position to one file, and there are {len(items)}. Join by id.")
        yield [replace(item, one_of_many=len(items) > 1) for item in items.values()]


def _build(lake: Lake, spec: IngestCells, sources: Sources, draft: Draft | None) -> dict[str, Any]:
    gene_map = read_map(lake.resolve(spec.gene_map)) if spec.gene_map else {}
    label_table = lru_cache(1)(lambda url: LabelTable(url, spec.label_column))  # files in a row share one
    notes: list[str] = []
    receipts = []
    with _items(lake, spec, sources, notes) as items:
        for note in notes:
            console.say(f"Note: {note}")
        for number, item in enumerate(items):
            key = f"{number:05}"
            if not (receipt := draft and draft.finished(key)):
                with open_expression(item.url, item.name, spec.genes_in) as expression:
                    file = FileIngest(
                        item, expression, spec, label_table(item.labels) if item.labels else None, gene_map
                    )
                    receipt = _ingest_file(file, key, draft)
            if draft:
                console.say(describe_file(receipt["facts"]))
            receipts.append(receipt)
    return _manifest(spec, [url for url, _ in sources], receipts)


def _ingest_file(file: FileIngest, key: str, draft: Draft | None) -> dict[str, Any]:
    spans, parts = file.spans(), []
    genes_path = f"{draft.folder}/genes-{key}.parquet" if draft else ""
    if draft:
        store.write_genes(draft.lake, genes_path, file.features.names, file.genes)
    with console.progress(f"Reading {storage.basename(file.item.name)} (cells)", quiet=len(spans) == 1) as update:
        for number, (start, stop) in enumerate(spans):
            part_key = f"{key}-{number:05}"
            if draft is None:
                file.tally.add(file.read(start, stop)[-1])
            elif done := draft.finished(part_key):
                parts += [part | {"genes": genes_path} for part in done["parts"]]
                for part in done["parts"]:
                    file.tally.add(read_parquet(draft.lake.url(part["index"])))
            else:
                part, index = file.write(draft.lake, f"{draft.folder}/part-{part_key}", genes_path, start, stop)
                parts += draft.record(part_key, [part])["parts"]
                file.tally.add(index)
            update(stop, spans[-1][1])
    found = {
        "facts": file.facts(),
        "values": {name: sorted(values) for name, values in file.tally.values.items()},
        "filtered": {
            str(condition): sorted(
                file.filtered_values[condition.column] | file.tally.values.get(condition.column, set())
            )
            for condition in file.where
        },
        "joined": file.table_rows is not None and bool((file.table_rows >= 0).any()),
    }
    return draft.record(key, parts, **found) if draft else {"parts": [], **found}


def describe_file(facts: dict[str, Any]) -> str:
    labels = f"{len(facts['labels']):,} types in {facts['label_column']}" if facts["labels"] else "no labels"
    empty = [f"{facts['n_empty']:,} empty barcodes"] if facts["n_empty"] else []
    return "; ".join([
        f"{facts['source']}: {facts['format']}, {facts['n_cells']:,} cells × {facts['n_genes']:,} genes",
        f"{facts['values']} values in {facts['slot']}",
        f"{facts['id_type']}, {facts['species'] or 'species not recognised'}",
        labels, *empty, *facts["notes"],
    ])  # fmt: skip


def _gathered(receipts: list[dict[str, Any]], key: str) -> dict[str, set[str]]:
    gathered: dict[str, set[str]] = {}
    for receipt in receipts:
        for name, values in receipt[key].items():
            gathered.setdefault(name, set()).update(values)
    return gathered


def _manifest(spec: IngestCells, sources: list[str], receipts: list[dict[str, Any]]) -> dict[str, Any]:
    files = [receipt["facts"] for receipt in receipts]
    warnings = [warning for file in files for warning in file.pop("warnings")]
    if spec.labels and not any(receipt["joined"] for receipt in receipts):
        raise InputError(
            f"No cell id is in the label table. {warnings[-1]} Correct the ids, or --set labels_by=position."
        )
    for text, present in _gathered(receipts, "filtered").items():
        if len(present) < MOST_VALUES_IN_A_MAP:
            warnings += conditions.parse([text], lambda name, _: name)[0].never_met(present, some(sources))
    if not (n_rows := sum(file["n_cells"] for file in files)):
        raise InputError(
            " ".join([f"No cell of {some(sources)} meets {some(spec.where)}.", *warnings[-1:], "Correct --where."])
        )
    species = sorted({file["species"] for file in files} - {None})
    if len(species) > 1:
        warnings.append(f"The files are of several species: {some(species)}.")
    values = _gathered(receipts, "values")
    return {
        "family": "cells",
        "sources": sources,
        "n_rows": n_rows,
        "species": species[0] if len(species) == 1 else None,
        "labels": dict(sum((Counter(file["labels"]) for file in files), Counter()).most_common()),
        "ontology_ids": {label: id_ for file in files for label, id_ in file.pop("ontology_ids").items()},
        "columns": list(values),
        "map_columns": [name for name in values if len(values[name]) <= MOST_VALUES_IN_A_MAP],
        "files": files,
        "warnings": warnings,
        "parts": [part for receipt in receipts for part in receipt["parts"]],
    }

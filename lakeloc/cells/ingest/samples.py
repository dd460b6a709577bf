"""Each file's sample: its unique name at ingest, and its column when more files are appended."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lakeloc import console, storage
from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.cells.store.parts import genes_per_cell, read_cells
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.cells.store.sample_names import RUN_COLUMNS, SAMPLE, sample_columns, unique_sample_names
from lakeloc.errors import short_list
from lakeloc.lake.commits.drafts import refuse_stored_files
from lakeloc.lake.records.datasets import Dataset, match_column, read_index
from lakeloc.lake.root import Lake


def with_sample_names(items: list[MatrixFile], base: Dataset[CellManifest] | None) -> list[MatrixFile]:
    """Gives each matrix the name that its sheet or its atlas states, or else one that no other sample has."""
    stated = {item.name: name for item in items if (name := item.columns.get(SAMPLE))}
    short_names = {item.name: item.sample_name for item in items if item.name not in stated}
    taken = set(stated.values()) | (_samples_of(base) if base else set())
    names = unique_sample_names(short_names, taken)
    renamed = [f"{source} is the sample {name}" for source, name in names.items() if name != short_names[source]]
    if renamed:
        console.note(f"{short_list(renamed, 3)}, since a shorter name could mean another.")
    return [replace(item, sample=(stated | names)[item.name]) for item in items]


def _samples_of(dataset: Dataset[CellManifest]) -> set[str]:
    """Returns the names that a dataset's samples have, in its manifest and in its column of samples."""
    manifest = dataset.manifest
    names = {file.sample for file in manifest.files}
    if manifest.run_column:
        names.update(dataset.categories([manifest.run_column]).column(0).unique().drop_null().to_pylist())
    return names


def real_path(source: str) -> str:
    """Returns the one address of a file that has several, through links or mounts of one folder."""
    return os.path.realpath(source) if storage.is_local(source) else source


def _parts_by_source(manifest: CellManifest) -> dict[str, list[CellPart]]:
    parts: dict[str, list[CellPart]] = {}
    for part in manifest.parts:
        parts.setdefault(part.source, []).append(part)
    return parts


def _outline(lake: Lake, parts: list[CellPart]) -> tuple[Any, ...]:
    """Returns what a file has in common with any copy of it, and rarely with another file."""
    return _shapes(parts), genes_per_cell(lake, parts[0]).astype(np.int32).tobytes()


def _shapes(parts: list[CellPart]) -> tuple[tuple[int, int], ...]:
    return tuple((part.n_rows, part.n_genes) for part in parts)


def _have_equal_values(lake: Lake, first: CellPart, second: CellPart) -> bool:
    rows = np.arange(first.n_rows)
    return not (read_cells(lake, first, rows).matrix != read_cells(lake, second, rows).matrix).nnz


def _copies(base: Dataset[CellManifest], new: CellManifest) -> dict[str, str]:
    """Returns the stored file whose values each new one has, for those that are a copy of one."""
    lake = base.lake
    new_parts = _parts_by_source(new)
    new_shapes = set(map(_shapes, new_parts.values()))
    stored_alike = defaultdict(list)
    for parts in _parts_by_source(base.manifest).values():
        if _shapes(parts) in new_shapes:
            stored_alike[_outline(lake, parts)].append(parts)

    copies = {}
    for source, parts in new_parts.items() if stored_alike else ():
        for stored in stored_alike.get(_outline(lake, parts), []):
            if all(map(partial(_have_equal_values, lake), parts, stored)):
                copies[source] = stored[0].source
                break
    return copies


def refuse_repeated_files(base: Dataset[CellManifest], new: CellManifest) -> None:
    """Refuses a file that the dataset has already: by this path or another, or as a copy."""
    source_of_path = {real_path(source): source for source in base.manifest.files_read()}
    copies = _copies(base, new)
    repeated = []
    for source in sorted(new.files_read()):
        if stored_as := source_of_path.get(real_path(source)) or copies.get(source):
            repeated.append(source if stored_as == source else f"the cells of {source}, from {stored_as},")
    refuse_stored_files(base, repeated)


def append(base: Dataset[CellManifest], new: CellManifest) -> CellManifest:
    """Returns a dataset's manifest with more files, in which every cell has a sample in every column of samples."""
    old = base.manifest
    columns = sample_columns([*old.columns, *new.columns], RUN_COLUMNS)
    if old.run_column and not match_column(SAMPLE, old.columns):
        old = _with_own_samples(base.lake, old, old.run_column, columns[0])

    filled = []
    for manifest in (old, new):
        for column in columns:
            manifest = manifest.with_constant(column, manifest.sample_of)
        filled.append(manifest)
    return CellManifest.concatenate(filled).model_copy(update={"appended": [*old.appended, *sorted(new.files_read())]})


def _with_own_samples(lake: Lake, manifest: CellManifest, own_column: str, column: str) -> CellManifest:
    """Lets a file that tells several samples apart in a column of its own, such as orig.ident, keep those samples."""

    def values_of(part: CellPart) -> list[str]:
        return read_index(lake, part, [own_column])[own_column].unique().drop_null().to_pylist()

    if len({value for part in manifest.parts for value in values_of(part)}) < 2:
        return manifest
    parts = [part.model_copy(update={"copied_columns": {column: own_column}}) for part in manifest.parts]
    return manifest.model_copy(update={"parts": parts})

"""The steps from one version of a study to the next, each of which hands on its edits."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.cells.ingest import samples
from lakeloc.cells.ingest.dropping import drop_cells
from lakeloc.cells.ingest.edits import DROPPED, Edits, apply_changes, cell_keys
from lakeloc.cells.ingest.old_edits import edits_in_versions
from lakeloc.cells.store.records import CORRECTION, CellManifest
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import Dataset
from lakeloc.storage.parquet import read_required

Study = Dataset[CellManifest]


def edits_of(study: Study) -> Edits:
    """Reads the edits that a version holds."""
    path = study.manifest.edits
    if path is None:
        return edits_in_versions(study)
    return Edits(read_required(study.lake.url(path))) if path else Edits.none()


def correct(study: Study, changes: pa.Table, row_of_cell: np.ndarray, folder: str) -> CellManifest:
    """Returns a study's manifest with corrections or metadata. `row_of_cell` has each cell's row of those, or -1."""
    is_changed = row_of_cell >= 0
    keys = cell_keys(study).filter(is_changed)
    of_cells = changes.take(row_of_cell[is_changed])
    edits = edits_of(study).updated(pa.table(keys.columns + of_cells.columns, keys.column_names + changes.column_names))
    corrected = apply_changes(study, changes, pa.chunked_array([pa.array(row_of_cell, mask=~is_changed)]), folder)
    return edits.saved_with(corrected, f"{folder}/edits.parquet")


def drop(study: Study, mask: np.ndarray, folder: str) -> CellManifest:
    """Returns a study's manifest without the cells that a mask marks."""
    keys = cell_keys(study).filter(mask)
    edits = edits_of(study).updated(keys.append_column(DROPPED, pa.repeat(True, keys.num_rows)))
    return edits.saved_with(replace(study, manifest=drop_cells(study, mask, folder)), f"{folder}/edits.parquet")


def append(study: Study, new: CellManifest, folder: str) -> CellManifest:
    """Returns a study's manifest with more files. Appending brings dropped cells back, with their corrections."""
    samples.refuse_repeated_files(study, new)
    edits = edits_of(study)
    added = replace(study, manifest=new)
    if edits.changes.num_columns:
        added = _with_changes(added, edits, edits.rows_of(cell_keys(added), allows_new_names=False), folder)
    joined = samples.append(study, added.manifest).model_copy(update={"warnings": new.warnings})
    return edits.saved_with(replace(study, manifest=joined), f"{folder}/edits.parquet")


def read_again(study: Study, new: CellManifest, folder: str) -> CellManifest:
    """Returns the manifest of files that replace a study's, with its edits and with the files that were appended."""
    edits = edits_of(study)
    renewed = replace(study, manifest=new)
    appended = (set(study.manifest.appended) & study.manifest.files_read()) - new.files_read()
    if appended and not new.files_read().isdisjoint(study.manifest.files_read() - set(study.manifest.appended)):
        parts = study.manifest.parts
        is_replaced = np.repeat([part.source not in appended for part in parts], [part.n_rows for part in parts])
        renewed = replace(study, manifest=samples.append(renewed, drop_cells(study, is_replaced, folder)))

    if renewed.manifest is new and not edits.table.num_rows:
        return new
    if edits.table.num_rows:
        rows = edits.rows_of(cell_keys(renewed), allows_new_names=True)
        renewed = _with_changes(renewed, edits, rows, folder)
        is_dropped = edits.table[DROPPED].take(rows).fill_null(False).to_numpy()
        is_dropped = is_dropped & (np.arange(len(is_dropped)) < new.n_rows)
        if is_dropped.all():
            raise InputError(f"All these cells were dropped from {study.name}. To start it anew, add --fresh.")
        if is_dropped.any():
            console.say(f"{is_dropped.sum():,} cells that were dropped from {study.name} stay out")
            renewed = replace(study, manifest=drop_cells(renewed, is_dropped, folder))

    fields = {"warnings": new.warnings, "corrections": study.manifest.corrections}
    return edits.saved_with(renewed, f"{folder}/edits.parquet").model_copy(update=fields)


def _with_changes(cells: Study, edits: Edits, rows: pa.ChunkedArray, folder: str) -> Study:
    """Applies the corrections and the metadata among a study's edits to cells that were just read."""
    if rows.null_count == len(rows) or not edits.changes.num_columns:
        return cells
    n_corrected = pc.count(edits.table[CORRECTION].take(rows)).as_py()
    if n_corrected:
        console.say(f"{n_corrected:,} cells keep their corrections")
    return apply_changes(cells, edits.changes, rows, folder)

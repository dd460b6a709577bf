"""A dataset without some of its cells. Only a part that loses some and keeps others is written anew."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from lakeloc.cells.ingest.tally import Tally, with_tallies
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.labels import label_origins
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.lake.records.identities import FIRST_ROW, first_rows
from lakeloc.lake.root import Lake


def drop_cells(dataset: Dataset[CellManifest], drop_mask: np.ndarray, folder: str) -> CellManifest:
    """Returns the dataset's manifest without the cells that the mask marks. Rewritten parts go into the folder."""
    lake = dataset.lake
    manifest = dataset.manifest
    value_kinds = {file.source: file.values for file in manifest.files}
    codes = -drop_mask.astype(np.int8)  # `rows_by_part` passes over -1

    parts = []
    folders = list(manifest.folders)
    tallies: dict[str, Tally] = {}
    for number, kept in enumerate(rows_by_part(manifest.parts, codes)):
        part = kept.part
        index = store.read_whole_index(lake, part).take(kept.rows)
        if len(kept.rows) < part.n_rows:
            index = store.with_columns(index, _history_columns(lake, part, kept.rows))
            part = _write_subset(lake, part, kept.rows, index, f"{folder}/kept-{number:06}", value_kinds[part.source])
            folders = list(dict.fromkeys([*folders, folder]))
        parts.append(part)
        tallies.setdefault(part.source, Tally()).add(index)

    return with_tallies(manifest.model_copy(update={"parts": parts, "folders": folders}), tallies)


def _history_columns(lake: Lake, part: CellPart, rows: np.ndarray) -> dict[str, pa.Array]:
    """Returns what some rows must take along into a new part: who they are, and where their labels came from."""
    origins = {name: column.take(rows) for name, column in label_origins(lake, part).items()}
    return origins | {FIRST_ROW: pa.array(first_rows(lake, part)[rows])}


def _write_subset(
    lake: Lake, part: CellPart, rows: np.ndarray, index: pa.Table, stem: str, value_kind: str
) -> CellPart:
    """Writes some rows of a part, with their index, as a new part that shares the old one's list of genes."""
    path = f"{stem}.zarr"
    index_path = f"{stem}.parquet"
    adata = store.read_anndata_part(lake, part, with_values=not part.link)[rows].copy()
    cells: store.Cells | store.LinkedCells = store.Cells(adata.X, part.log_base)
    if part.link:
        linked = store.read_linked(lake, part, part.link)
        cells = replace(linked, rows=linked.rows[rows], genes_per_cell=linked.genes_per_cell[rows])

    checksums = store.write_part(lake, path, cells, adata.var, adata.obs, dict(adata.obsm), value_kind)
    checksums |= store.write_table(lake, index_path, index)
    if part.checksums:
        checksums[part.genes] = part.checksums[part.genes]
    changes = {
        "n_rows": len(rows),
        "path": path,
        "first_path": part.first_path or part.path,
        "index": index_path,
        "checksums": checksums,
        "has_corrections": True,
    }
    return part.model_copy(update=changes)

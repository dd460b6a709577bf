"""A study's edits: its corrections, added metadata and dropped cells, kept by sample and barcode.

Each version of a dataset hands the whole table on to the next, whether or not it has those cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.ingest.tally import Tally, with_tallies
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.labels import UNKNOWN, label_origins
from lakeloc.cells.store.metrics import METRIC_COLUMNS, read_metrics
from lakeloc.cells.store.records import (
    CELL_ID,
    CORRECTED_LABEL,
    CORRECTION,
    FILE_SAMPLE,
    ONTOLOGY_ID,
    REVIEWED_MODEL,
    CellManifest,
    CellPart,
)
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.lake.records.datasets import LABEL, Dataset, match_column, read_index, rows_by_part
from lakeloc.storage.parquet import parquet_bytes

REPEAT = "lakeloc:repeat"
"""How many cells before this one have its id, in its file and sample."""
SIZE = "lakeloc:size"
"""A cell's counts and genes, by which it is known if its sample has another name."""
DROPPED = "lakeloc:dropped"
KEY = (FILE_SAMPLE, CELL_ID, REPEAT)
OWN_PREFIX = "lakeloc:"


def _joined(table: pa.Table, columns: Sequence[str]) -> pa.ChunkedArray:
    texts = (table[name].cast(pa.string()) for name in columns)
    return pc.binary_join_element_wise(*texts, "\x1f", null_handling="replace")


def _file_samples(dataset: Dataset[CellManifest], part: CellPart) -> pa.ChunkedArray:
    """Returns the sample that each cell of a part was ingested in, whatever a correction has made of it."""
    column = dataset.manifest.run_column or SAMPLE
    index = read_index(dataset.lake, part, [FILE_SAMPLE, column])
    return pc.coalesce(index[FILE_SAMPLE], index[column], dataset.manifest.sample_of(part))


def cell_keys(dataset: Dataset[CellManifest]) -> pa.Table:
    """Returns the KEY and the SIZE of each of a dataset's cells."""
    has_counts = {file.source: file.values == "counts" for file in dataset.manifest.files}
    tables = []
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(slice(None))):
        part = chosen.part
        metrics = read_metrics(dataset.lake, chosen, has_counts[part.source])
        columns = {
            "file": np.full(part.n_rows, list(has_counts).index(part.source)),
            FILE_SAMPLE: _file_samples(dataset, part),
            CELL_ID: read_index(dataset.lake, part, [CELL_ID])[CELL_ID],
            SIZE: _joined(metrics, METRIC_COLUMNS[:2]),
        }
        tables.append(pa.table(columns))
    keys = pa.concat_tables(tables)

    names = ["file", FILE_SAMPLE, CELL_ID]
    repeats = keys.select(names).to_pandas().groupby(names, sort=False, dropna=False).cumcount()
    return keys.drop_columns("file").append_column(REPEAT, [repeats.to_numpy()])


@dataclass(frozen=True)
class Edits:
    """A row for each cell that was ever edited, with its key and what was set. Null leaves what the file says."""

    table: pa.Table

    @classmethod
    def none(cls) -> "Edits":
        columns = {FILE_SAMPLE: pa.string(), CELL_ID: pa.string(), SIZE: pa.string(), REPEAT: pa.int64()}
        return cls(pa.schema(columns | {DROPPED: pa.bool_(), CORRECTION: pa.string()}).empty_table())

    def updated(self, changes: pa.Table) -> "Edits":
        """Returns these edits with later ones, which have their cells' keys. A later value replaces an earlier."""
        both = pa.concat_tables([self.table, changes], promote_options="default")
        values = [name for name in both.column_names if name not in KEY]
        merged = both.group_by(list(KEY), use_threads=False).aggregate([(name, "last") for name in values])
        merged = merged.rename_columns([*KEY, *values])

        # A sample may be dropped since its donor has withdrawn, so nothing that a table said of it stays.
        is_dropped = merged[DROPPED].fill_null(False)
        metadata = [name for name in values if not name.startswith(OWN_PREFIX)]
        return Edits(
            store.with_columns(merged, {name: pc.if_else(is_dropped, None, merged[name]) for name in metadata})
        )

    def rows_of(self, keys: pa.Table, *, allows_new_names: bool) -> pa.ChunkedArray:
        """Returns each cell's row among the edits, or null.

        With `allows_new_names`, the cells of a sample that is gone are looked for by their barcode and their size.
        """
        rows = pc.index_in(_joined(keys, KEY), _joined(self.table, KEY))
        is_still_there = pc.is_in(self.table[FILE_SAMPLE], keys[FILE_SAMPLE].unique())
        if not allows_new_names or pc.all(is_still_there).as_py():
            return rows
        of_lost_samples = pc.if_else(is_still_there, None, _joined(self.table, [CELL_ID, SIZE]))
        return pc.coalesce(rows, pc.index_in(_joined(keys, [CELL_ID, SIZE]), of_lost_samples))

    @property
    def changes(self) -> pa.Table:
        """The columns that `apply_changes` takes, as far as they hold anything."""
        columns = [name for name in self.table.column_names if name not in (*KEY, SIZE, DROPPED)]
        return self.table.select([name for name in columns if self.table[name].null_count < self.table.num_rows])

    def saved_with(self, dataset: Dataset[CellManifest], path: str) -> CellManifest:
        """Writes the edits, if there are any, and returns the dataset's manifest with their path."""
        manifest = dataset.manifest
        if not self.table.num_rows:
            return manifest.model_copy(update={"edits": ""})
        dataset.lake.write(path, parquet_bytes(self.table))
        folders = list(dict.fromkeys([*manifest.folders, path.rpartition("/")[0]]))
        return manifest.model_copy(update={"edits": path, "folders": folders})


def apply_changes(
    dataset: Dataset[CellManifest], changes: pa.Table, row_of_cell: pa.ChunkedArray, folder: str
) -> Dataset[CellManifest]:
    """Writes a changed index for each part into the folder, and returns the dataset that uses them.

    `changes` has columns of metadata, and those of a correction. `row_of_cell` has each cell's row there, or null.
    """
    lake = dataset.lake
    manifest = dataset.manifest
    changes = changes.rename_columns([match_column(name, manifest.columns) or name for name in changes.column_names])
    parts = []
    tallies: dict[str, Tally] = {}
    start = 0
    for number, part in enumerate(manifest.parts):
        index = store.read_whole_index(lake, part)
        index = store.with_columns(
            index, label_origins(lake, part, index) | {FILE_SAMPLE: _file_samples(dataset, part)}
        )
        changed = _changed_columns(index, changes.take(row_of_cell[start : start + part.n_rows]))
        index = store.with_columns(index, changed)

        path = f"{folder}/index-{number:06}.parquet"
        parts.append(_with_new_index(part, path, store.write_table(lake, path, index), list(changed)))
        tallies.setdefault(part.source, Tally()).add(index)
        start += part.n_rows

    metadata = [name for name in changes.column_names if not name.startswith(OWN_PREFIX)]
    fields = {
        "parts": parts,
        "folders": list(dict.fromkeys([*manifest.folders, folder])),
        "table_columns": [*manifest.table_columns, *metadata],
    }
    corrected = with_tallies(manifest.model_copy(update=fields), tallies)
    replaced = [label for label in manifest.all_labels() if label not in corrected.labels]
    return replace(dataset, manifest=corrected.model_copy(update={"replaced_labels": replaced}))


def _changed_columns(index: pa.Table, changes: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Returns the columns of a part's index that change. `changes` has a row for each of its cells."""

    def before(name: str) -> pa.Array:
        return index[name] if name in index.column_names else pa.nulls(len(index), pa.string())

    changed = {name: pc.coalesce(changes[name], before(name)) for name in changes.column_names}
    if REVIEWED_MODEL in changed:  # an empty name replaces that of an earlier correction
        changed[REVIEWED_MODEL] = pc.if_else(pc.equal(changed[REVIEWED_MODEL], ""), None, changed[REVIEWED_MODEL])
    if CORRECTION in changed:
        is_given = changes[CORRECTION].is_valid()
        labels = pc.if_else(pc.equal(changes[CORRECTION], UNKNOWN), None, changes[CORRECTION])
        changed[LABEL] = changed[CORRECTED_LABEL] = pc.if_else(is_given, labels, index[LABEL])
        changed[ONTOLOGY_ID] = pc.if_else(is_given, None, index[ONTOLOGY_ID])
    return changed


def _with_new_index(part: CellPart, path: str, index_checksum: dict[str, int], changed_columns: list[str]) -> CellPart:
    """Returns a part's record with another index, in which these columns differ from the part's `obs`."""
    checksums = {name: value for name, value in part.checksums.items() if name != part.index}
    if checksums:  # a part that has none stays without
        checksums |= index_checksum

    metadata_columns = [name for name in changed_columns if not name.startswith(OWN_PREFIX)]
    amended = list(dict.fromkeys([*part.amended, *metadata_columns]))
    changes = {"index": path, "amended": amended, "checksums": checksums, "has_corrections": True}
    return part.model_copy(update=changes)

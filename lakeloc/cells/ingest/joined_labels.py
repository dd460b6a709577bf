"""The rows that a table of labels has for one file's cells, in a form that can be sent to the tasks of that file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pyarrow as pa

from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.ingest.atlas_labels import with_tissue_labels
from lakeloc.cells.ingest.cell_ids import sample_prefix
from lakeloc.cells.ingest.labels import LabelTable
from lakeloc.errors import InputError
from lakeloc.tabular.errors import errors_naming

ROWS_OF_IDS_AT_ONCE = 100_000


@dataclass(frozen=True)
class JoinedLabels:
    """A table's columns in the order of a file's cells, with nulls for a cell that it lacks."""

    url: str
    rows: pa.Table
    has_matches: bool
    warnings: list[str]
    shared_ids: dict[int, str]
    """If other files use the table too: the id in each of its rows that this file has."""
    first_cell: int = 0

    def between(self, start: int, stop: int) -> "JoinedLabels":
        """Returns just what a range of cells needs. The file's first range answers for the shared ids."""
        rows = self.rows.take(np.arange(start, stop))  # a slice would be pickled with all the rest
        return replace(self, rows=rows, first_cell=start, shared_ids={} if start else self.shared_ids)

    def columns(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Returns each column for a range of cells. Cells before the first that it holds get that one's row."""
        rows = self.rows.slice(max(0, start - self.first_cell), stop - start)
        return {name: rows[name].to_numpy() for name in rows.column_names}


def join_labels(table: LabelTable, item: MatrixFile, expression: Expression, *, require_labels: bool) -> JoinedLabels:
    """Finds each cell's row in a table of labels, and warns of cells that have none.

    With `require_labels`, a whole sample that has none is refused.
    """
    ids = list(_read_ids(item, expression))
    if item.labels_by_position:
        positions = table.join_by_position(ids, item.name)
        if item.is_atlas:
            table.check_order(ids, item.name)
    else:
        sample = item.columns.get("sample") or item.sample_name
        positions = table.join_by_id(ids, item.name, sample, is_shared=item.labels_are_shared)

    url = table.sheet.url
    warnings = []
    unmatched = np.flatnonzero(positions < 0)
    if len(unmatched):
        if require_labels:
            _refuse_unmatched_samples(table, item, ids, positions >= 0)
        examples = table.describe_mismatch([ids[position] for position in unmatched[:3]])
        warnings.append(f"{len(unmatched):,} of {len(ids):,} cells are not in {url}: {examples}.")

    matched = positions[positions >= 0]
    shared_ids = {}
    if item.labels_are_shared and not item.labels_by_position and len(matched):
        shared_ids = dict(zip(matched.tolist(), table.rows[table.id_column].iloc[matched], strict=True))
    rows = table.take(positions)
    if item.tissue_labels:
        rows, of_tissues = with_tissue_labels(rows, ids, item.tissue_labels)
        warnings += of_tissues
    columns = {name: pa.array(column, pa.string(), from_pandas=True) for name, column in rows.items()}
    return JoinedLabels(url, pa.table(columns), bool(len(matched)), warnings, shared_ids)


def _refuse_unmatched_samples(table: LabelTable, item: MatrixFile, ids: list[str], is_matched: np.ndarray) -> None:
    """Refuses a file, or the cells of one prefix in it, that the table has no row for, unless its atlas omits them."""
    if table.atlas_samples and table.atlas_samples.omits(ids):
        return
    labelled_samples = set(map(sample_prefix, compress(ids, is_matched)))
    lost = [cell for cell in compress(ids, ~is_matched) if sample_prefix(cell) not in labelled_samples]
    if lost:
        cause = f"{item.name}: {len(lost):,} cells are of a sample that matches no label in {table.sheet.url}"
        remedy = "Correct the ids, or leave the sample unlabelled with --set require_labels=false."
        raise InputError(f"{cause}: {table.describe_mismatch(lost)}. {remedy}")


def _read_ids(item: MatrixFile, expression: Expression) -> Iterator[str]:
    """Yields the id of every cell."""
    with errors_naming(item.name):
        for start in range(0, expression.n_cells, ROWS_OF_IDS_AT_ONCE):
            yield from expression.obs(start, min(start + ROWS_OF_IDS_AT_ONCE, expression.n_cells)).index

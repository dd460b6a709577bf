"""The migration of a study's edits from formats 2 and 3, which kept them only in its versions."""

import numpy as np
import pyarrow as pa

from lakeloc.cells.ingest.edits import DROPPED, Edits, cell_keys
from lakeloc.cells.store.labels import label_origins
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CORRECTED_LABEL, CORRECTION, CellManifest
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.lake.records.identities import row_identities, values_of_same_rows
from lakeloc.lake.records.versions import DATASET, Versions


def edits_in_versions(study: Dataset[CellManifest]) -> Edits:
    """Finds the corrections in a version's indexes, and the dropped cells in the versions that it was made from."""
    edits = Edits.none()
    if any(part.amended for part in study.manifest.parts):
        edits = edits.updated(_amendments(study))

    identities = row_identities(study)
    for version in Versions(study.lake, DATASET, study.name).newest_first():
        if version.number >= study.number:
            continue
        older: Dataset[CellManifest] = Dataset.open(study.lake, str(version))  # type: ignore[assignment]
        is_kept = values_of_same_rows(identities, np.ones(len(identities), bool), older, False)
        if not is_kept.any():
            break
        if not is_kept.all():
            keys = cell_keys(older).filter(~is_kept)
            edits = edits.updated(keys.append_column(DROPPED, pa.repeat(True, keys.num_rows)))
    return edits


def _amendments(study: Dataset[CellManifest]) -> pa.Table:
    """Returns the key of each cell that a table has changed, with its correction and its added metadata."""
    tables = []
    for part in study.manifest.parts:
        metadata = [name for name in part.amended if name != CORRECTED_LABEL]
        index = read_index(study.lake, part, metadata)
        tables.append(with_columns(index, {CORRECTION: label_origins(study.lake, part)[CORRECTION]}))
    changes = pa.concat_tables(tables, promote_options="default")
    is_changed = np.any([column.is_valid() for column in changes.columns], axis=0)
    return with_columns(cell_keys(study), dict(zip(changes.column_names, changes.columns, strict=True))).filter(
        is_changed
    )

"""The calls of an earlier version of a dataset, for the parts that a later one shares."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from lakeloc.cells.annotating.finding_tissue import TissueChoice
from lakeloc.cells.annotating.predictor import CALLS
from lakeloc.cells.quality.runs import columns_on_runs
from lakeloc.cells.store.records import (
    COPY_NUMBER,
    MALIGNANT_LIMITS_NOTE,
    QUALITY,
    QUALITY_LIMITS_NOTE,
    TISSUE_NOTE,
    CellManifest,
    CellPart,
)
from lakeloc.lake.records.datasets import PartRows
from lakeloc.results.predictions import Predictions
from lakeloc.storage.parquet import read_range


@dataclass(frozen=True)
class EarlierCalls:
    """A published result of the same model and options, on a version that shares some parts."""

    url: str
    first_rows: Mapping[str, int]
    """The row at which each shared part started then, by its path."""
    limits: Mapping[str, str]
    """The notes on what could not be judged then, if that is all about cells which are still there."""

    @classmethod
    def of(
        cls, earlier: Predictions[CellManifest], now: CellManifest, tissue: TissueChoice, judges_samples: bool
    ) -> "EarlierCalls | None":
        """Finds the parts whose calls still hold. Returns None if the cells now have other tissues."""
        then = earlier.dataset.manifest
        notes = earlier.footer.notes
        if notes.get(TISSUE_NOTE, "") != tissue.sentence or any(tissue.column in part.amended for part in now.parts):
            return None

        starts = accumulate((part.n_rows for part in then.parts), initial=0)
        first_rows = {part.path: start for part, start in zip(then.parts, starts, strict=False)}
        shared = [part for part in now.parts if part.path in first_rows]
        if judges_samples:  # a file must then have kept all its cells and their samples
            files_now = _parts_of_files(now)
            files_then = _parts_of_files(then)
            shared = [part for part in shared if files_now[part.source] == files_then[part.source]]

        url = earlier.dataset.lake.url(earlier.publication.history_path(earlier.table.name))
        subjects = {QUALITY_LIMITS_NOTE, MALIGNANT_LIMITS_NOTE} if len(shared) == len(then.parts) else set()
        limits = {subject: note for subject, note in notes.items() if subject in subjects}
        return cls(url, {part.path: first_rows[part.path] for part in shared}, limits)

    def read(self, chosen: PartRows[CellPart]) -> dict[str, pa.ChunkedArray]:
        """Returns the calls and the verdicts that a whole part got then."""
        first = self.first_rows[chosen.part.path]
        columns = [*CALLS, *QUALITY, *COPY_NUMBER]
        calls = read_range(self.url, "row", first, first + chosen.part.n_rows, columns)
        return {name: calls[name] for name in columns}


def _parts_of_files(manifest: CellManifest) -> dict[str, list[tuple[str, ...]]]:
    """Returns each file's parts, with the index of any whose samples or runs were corrected."""
    parts: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for part in manifest.parts:
        has_new_samples = bool(columns_on_runs(part.amended))
        parts[part.source].append((part.path, part.index) if has_new_samples else (part.path,))
    return parts

"""What is judged of whole samples before any model sees their cells: their quality, and then their copy numbers."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.copy_number.samples import CNV_VERDICTS, copy_number_verdicts
from lakeloc.cells.quality.samples import VERDICTS, SampleJudge
from lakeloc.cells.quality.verdicts import OK, Limits
from lakeloc.cells.store.parts import rows_of
from lakeloc.cells.store.records import CellManifest
from lakeloc.lake.records.cache import Cache
from lakeloc.lake.records.datasets import Dataset


@dataclass(frozen=True)
class Judging:
    """What a job asks to have judged. It is false if that is nothing."""

    limits: Limits | None
    """None if quality is not judged."""
    finds_malignant: bool
    cache: Cache

    @classmethod
    def of(cls, options: CellAnnotateOptions, dataset: Dataset[CellManifest]) -> "Judging":
        limits = Limits(options.max_pct_mt, options.doublet_rate) if options.quality else None
        return cls(limits, options.malignant, Cache(dataset.lake, dataset.name))

    def __bool__(self) -> bool:
        return bool(self.limits) or self.finds_malignant

    def verdicts(self, judge: SampleJudge) -> pa.Table:
        """Returns the verdicts on a task's samples. They are reached once, and kept for every other model."""
        if not judge.samples:
            return self._judged(judge)
        inputs = [self.limits, self.finds_malignant, *(sample.identity for sample in judge.samples)]
        return self.cache.table("verdicts", inputs, partial(self._judged, judge))

    def _judged(self, judge: SampleJudge) -> pa.Table:
        """Returns the columns of VERDICTS and of CNV_VERDICTS, for the rows that are in either."""
        on_quality = judge.verdicts(self.limits) if self.limits else VERDICTS.empty_table()
        bad_rows = on_quality.filter(pc.field("quality_code") != OK)["row"].to_numpy()
        on_copies = copy_number_verdicts(judge, bad_rows) if self.finds_malignant else CNV_VERDICTS.empty_table()

        listed = np.sort(np.concatenate([on_quality["row"], on_copies["row"]]))
        rows = listed[np.diff(listed, prepend=-1) > 0]  # `np.unique` would hash them, which takes far longer
        columns: dict[str, pa.ChunkedArray] = {}
        for table in (on_quality, on_copies):
            columns |= dict(zip(table.column_names, rows_of(table, rows).columns, strict=True))
        return pa.table(columns | {"row": rows})

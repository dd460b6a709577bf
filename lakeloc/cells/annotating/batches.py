"""The tasks of an annotation. Each is a batch of whole samples, which are read once, judged and labelled."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.cells.annotating.judging import Judging
from lakeloc.cells.quality.samples import (
    CELLS_IN_A_TASK,
    Sample,
    SampleJudge,
    can_be_judged,
    merge_pieces,
    samples_among,
    tasks_of,
)
from lakeloc.cells.store.parts import rows_of
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.lake.records.datasets import Dataset, PartRows
from lakeloc.lake.root import Lake
from lakeloc.spec import Job

MOST_PARTS_OF_A_SAMPLE = 4
CELLS_OF_SMALL_FILES = 8192
MOST_SMALL_FILES = 32


@dataclass(frozen=True)
class Batch:
    """The cells of one task, all measured on the same genes."""

    pieces: list[PartRows[CellPart]]
    samples: list[Sample] = field(default_factory=list)
    """Those of its samples that the task judges itself."""
    verdicts: list[pa.Table] = field(default_factory=list)
    """The verdicts on its cells whose samples were too large for one task, and were judged beforehand."""
    is_labelled: bool = False
    """Whether an earlier result has its calls."""

    @property
    def n_cells(self) -> int:
        return sum(len(piece.rows) for piece in self.pieces)

    @property
    def span(self) -> tuple[int, int]:
        """The range of the dataset's rows in which its cells lie."""
        first = min(piece.first_row + int(piece.rows[0]) for piece in self.pieces)
        last = max(piece.first_row + int(piece.rows[-1]) for piece in self.pieces)
        return first, last + 1

    @property
    def far_parents(self) -> np.ndarray:
        """The rows of those of its doublets' parents that may lie in another batch."""
        parents = (pc.list_flatten(table["parents"]).to_numpy() for table in self.verdicts)
        return np.concatenate([np.zeros(0, np.int64), *parents])

    def can_take(self, other: "Batch") -> bool:
        """Whether another batch lies in this one's parts, or is one more small file. Each task has its own cost."""
        parts = {piece.part.path for piece in self.pieces}
        n_cells = self.n_cells + other.n_cells
        last = self.pieces[-1].part
        new = other.pieces[0].part
        if new.gene_list != last.gene_list or other.is_labelled != self.is_labelled:
            return False
        if new.source == last.source:
            return n_cells <= CELLS_IN_A_TASK and all(piece.part.path in parts for piece in other.pieces)
        return n_cells <= CELLS_OF_SMALL_FILES and len(parts) < MOST_SMALL_FILES

    def __add__(self, other: "Batch") -> "Batch":
        return replace(
            self,
            pieces=merge_pieces([*self.pieces, *other.pieces]),
            samples=self.samples + other.samples,
            verdicts=self.verdicts + other.verdicts,
        )


def plan_batches(
    dataset: Dataset[CellManifest],
    new_rows: Sequence[PartRows[CellPart]],
    labelled_rows: Sequence[PartRows[CellPart]],
    job: Job,
    judging: Judging,
) -> list[Batch]:
    """Shares out the rows that need labels, and those that an earlier result has labelled, among tasks."""
    batches = [Batch([chosen], is_labelled=True) for chosen in labelled_rows]
    is_judged = can_be_judged(dataset.manifest, (chosen.part for chosen in new_rows))
    for chosen, has_samples in zip(new_rows, is_judged, strict=True):
        if not (judging and has_samples):
            batches.append(Batch([chosen]))

    samples = samples_among(dataset, new_rows) if judging else []
    batches += [Batch(sample.pieces, [sample]) for sample in samples if len(sample.pieces) <= MOST_PARTS_OF_A_SAMPLE]
    large = [sample for sample in samples if len(sample.pieces) > MOST_PARTS_OF_A_SAMPLE]
    if large:
        batches += _judge_beforehand(dataset.lake, large, job, judging)
    return _packed(sorted(batches, key=lambda batch: batch.span))


def _judge(lake: Lake, judging: Judging, samples: Sequence[Sample]) -> pa.Table:
    return judging.verdicts(SampleJudge(lake, samples))


def _judge_beforehand(lake: Lake, samples: Sequence[Sample], job: Job, judging: Judging) -> Iterator[Batch]:
    """Judges samples that lie in many parts, and yields a batch for each of those parts."""
    tasks = tasks_of(samples)
    run = partial(_judge, lake, judging)
    results = map_on_cpus(job, run, tasks, most_tasks=job.workers) if len(tasks) > 1 else map(run, tasks)
    tables = []
    with console.progress("Judging large samples (groups of them)", quiet=len(tasks) < 2) as update:
        for table in results:
            tables.append(table)
            update(len(tables), len(tasks))
    verdicts = pa.concat_tables(tables)
    rows = np.sort(verdicts["row"])
    verdicts = rows_of(verdicts, rows).combine_chunks()  # each `take` would join the chunks again

    for chosen in merge_pieces(piece for sample in samples for piece in sample.pieces):
        bounds = np.searchsorted(rows, [chosen.first_row, chosen.first_row + chosen.part.n_rows])
        of_part = verdicts.take(np.arange(*bounds))  # a slice would carry the whole table to each task
        yield Batch([chosen], verdicts=[of_part])


def _packed(batches: Iterable[Batch]) -> list[Batch]:
    """Joins each batch to the one before it, where that can take it."""
    packed: list[Batch] = []
    for batch in batches:
        if packed and packed[-1].can_take(batch):
            packed[-1] += batch
        else:
            packed.append(batch)
    return packed

"""The tasks of an ingest: a whole file, or a chunk of a large one, for any worker to store."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import pyarrow as pa

from lakeloc import storage
from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.formats.opening import open_matrix
from lakeloc.cells.ingest.joined_labels import JoinedLabels, join_labels
from lakeloc.cells.ingest.labels import LabelTable
from lakeloc.cells.ingest.one_file import FileReader, Findings, GeneMap
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.storing import store_spans
from lakeloc.lake.commits.drafts import Draft

MOST_SPANS_IN_A_CHUNK = 16
FEWEST_CHUNKS = 4
_reading_a_table = Lock()


class Task(NamedTuple):
    """One file, or one chunk of a file, for a worker to store."""

    file_key: str
    """The file's number in the ingest, as it stands in the names of parts and receipts."""
    item: MatrixFile
    spans: range | None = None
    """The numbers of the chunk's spans, or None for the whole file."""
    labels: JoinedLabels | None = None
    """For a chunk, its cells' rows of the table of labels. The task of a whole file joins that itself."""
    findings: Findings | None = None
    """For a chunk, what a sample of the whole file has shown."""

    @property
    def step(self) -> str:
        """The name of the task's receipt, by which a rerun finds it finished."""
        if self.spans:
            return f"file-{self.file_key}-from-{self.spans.start}"
        return f"file-{self.file_key}"


def split_into_chunks(n_spans: int) -> list[range]:
    """Returns the numbers of a file's spans, in runs that can be stored in parallel."""
    size = min(MOST_SPANS_IN_A_CHUNK, math.ceil(n_spans / FEWEST_CHUNKS))
    return [range(start, min(start + size, n_spans)) for start in range(0, n_spans, size)]


@dataclass(frozen=True)
class Reading:
    """How an ingest reads its files, wherever that happens."""

    spec: IngestCells
    gene_map: GeneMap

    def reader(
        self,
        item: MatrixFile,
        expression: Expression,
        labels: JoinedLabels | None = None,
        findings: Findings | None = None,
    ) -> FileReader:
        """Returns the reader of an open file, which is joined to its table of labels unless `labels` has that done."""
        if item.labels and not labels:
            is_published = item.is_atlas and not self.spec.labels
            with _reading_a_table:
                table = _label_table(storage.files(item.labels)[0], self.spec.label_column, is_published)
            if not item.labels_are_shared:
                forget_tables()
            labels = join_labels(table.unused(), item, expression, require_labels=bool(self.spec.require_labels))
        return FileReader(item, expression, self.spec, labels, self.gene_map, findings)

    @contextmanager
    def open(self, task: Task) -> Iterator[FileReader]:
        with open_matrix(task.item, self.spec.genes_in) as expression:
            yield self.reader(task.item, expression, task.labels, task.findings)

    def run(self, draft: Draft, task: Task) -> pa.Table:
        """Stores a task's cells on a worker, and returns its receipt as the one row of a table."""
        with self.open(task) as file:
            receipt = store_spans(file, task.file_key, draft, task.spans)
        return pa.table({"receipt": [draft.record(task.step, receipt).encoded()]})


@lru_cache(1)
def _label_table(file: storage.File, wanted_label: str | None, is_published: bool) -> LabelTable:
    """A process reads a table once for all the files that share it."""
    return LabelTable(file.url, wanted_label, is_published=is_published)


def forget_tables() -> None:
    _label_table.cache_clear()

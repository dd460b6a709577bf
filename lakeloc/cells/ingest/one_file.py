"""One expression file, with its genes named and its labels joined, a block of cells at a time."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.ingest.choosing import ChosenMatrix, choose_matrix, sampled_spans
from lakeloc.cells.ingest.features import Features
from lakeloc.cells.ingest.file_metadata import FileMetadata
from lakeloc.cells.ingest.joined_labels import JoinedLabels
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.padding import Padding
from lakeloc.cells.ingest.tally import Tally
from lakeloc.cells.ingest.unmeasured import UnmeasuredGenes
from lakeloc.cells.ingest.values import Values, check_values
from lakeloc.cells.store import links
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.dense import Dense
from lakeloc.cells.store.matrices import count_values_in_ranges
from lakeloc.cells.store.metrics import FOREIGN_COUNTS, compute_metrics
from lakeloc.cells.store.records import FILE_ROW, METRICS, FileFacts, Link
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import COMPUTED, require_column
from lakeloc.tabular import conditions
from lakeloc.tabular.errors import errors_naming
from lakeloc.tabular.sheets import warn_if_map_unused

ENTRIES_PER_PART = 16_000_000
CELLS_PER_PART = 8192
DROPLETS_PER_PART = 16 * CELLS_PER_PART
GENES_OF_AN_EMPTY_DROPLET = 10
CELLS_TO_FIND_PADDING = 600
Span = tuple[int, int]
GeneMap = dict[str, str]
"""From a gene's name in the files to the name that it is to have."""


def spans_of(n_cells: int, values_per_cell: float, most_cells: int | None, chunk_cells: int = 1) -> list[Span]:
    """Cuts a file's cells into the ranges that become parts. Dense cells make shorter ranges.

    A range ends where one of the file's chunks does, unless those are longer.
    """
    size = max(1, min(most_cells or CELLS_PER_PART, int(ENTRIES_PER_PART / values_per_cell)))
    if size > chunk_cells:
        size -= size % chunk_cells
    return [(start, min(start + size, n_cells)) for start in range(0, n_cells, size)]


def _joined(spans: list[Span], n_values: Sequence[int]) -> list[Span]:
    """Joins ranges that hold few values. A part has its own costs, and a raw matrix has millions of barcodes."""
    joined: list[Span] = []
    n_in_last = 0
    for (start, stop), n_in_span in zip(spans, n_values, strict=True):
        if joined and stop - joined[-1][0] <= DROPLETS_PER_PART and n_in_last + n_in_span <= ENTRIES_PER_PART:
            joined[-1] = joined[-1][0], stop
            n_in_last += n_in_span
        else:
            joined.append((start, stop))
            n_in_last = n_in_span
    return joined


class Block(NamedTuple):
    """Cells that were measured on the same genes."""

    rows: np.ndarray
    """The cells' positions within the file."""
    measured: np.ndarray | None
    """Which of the file's genes those are, if not all."""
    cells: store.Cells
    obs: pd.DataFrame
    obsm: dict[str, np.ndarray]
    stored_index: pa.Table
    """The cells' metadata as text, with their ids and labels, as a part's index stores it."""
    link: Link | None = None


class Findings(NamedTuple):
    """What a look at some of a file's cells has shown, in a form that can be sent to the tasks of that file."""

    slot_number: int
    values: Values
    sample: sparse.csr_matrix | None
    features: Features
    padding: Padding | None


class FileReader:
    """The reader of one open file. It chooses the matrix and joins the tables at once, and reads cells on demand."""

    def __init__(
        self,
        item: MatrixFile,
        expression: Expression,
        spec: IngestCells,
        labels: JoinedLabels | None,
        gene_map: GeneMap,
        findings: Findings | None = None,
    ) -> None:
        self.item = item
        self.expression = expression
        self.spec = spec
        self._lock = threading.RLock()  # threads may share a reader, and the formats' own readers keep state

        if findings:
            slot = expression.slots[findings.slot_number]
            self.chosen = ChosenMatrix(slot, findings.values, findings.sample, findings.features)
        else:
            with errors_naming(item.name):
                self.chosen = choose_matrix(expression, spec)
        self.place = self._place_of_matrix() if spec.link else None
        self.features = self.chosen.features
        self.unmeasured = UnmeasuredGenes(self._read_matrix, self.spans)
        self.genes = self.features.genes.renamed(gene_map) if gene_map else self.features.genes

        self.warnings = list(self.features.warnings)
        if self.chosen.values.warning:
            self.warnings.append(self.chosen.values.warning)
        self.warnings += warn_if_map_unused(spec.gene_map, gene_map, self.genes != self.features.genes)

        self.metadata = FileMetadata(item, expression, spec, labels)
        self.warnings += self.metadata.warnings
        self.columns = self.metadata.columns
        unmet = [text for text in spec.where if text not in item.met_conditions]
        self.where = conditions.parse(unmet, self._require_column)

        self.padding = findings.padding if findings else None
        if not findings and not spec.profiles and not expression.counts_per_cell:
            with errors_naming(item.name):
                whole_file = ((self._read_matrix(*span), expression.obs(*span)) for span in self.spans)
                self.padding = Padding.find(self.genes, self._read_sample, whole_file)

    def _read_sample(self) -> tuple[sparse.csr_matrix, pd.DataFrame]:
        """Reads the values and the metadata of some cells from all over the file, or of all in a small one."""
        n_cells = self.expression.n_cells
        is_small = len(self.spans) == 1 and n_cells <= 5 * CELLS_TO_FIND_PADDING
        sampled = self.spans if is_small else sampled_spans(n_cells, CELLS_TO_FIND_PADDING)
        values = sparse.vstack([self._read_matrix(*span) for span in sampled], "csr")
        if n_cells <= CELLS_PER_PART:  # each read of a column has its cost, and a file may have a thousand
            obs = self.expression.obs(0, n_cells).iloc[np.concatenate([np.arange(*span) for span in sampled])]
        else:
            obs = pd.concat(self.expression.obs(*span) for span in sampled)
        return values, obs

    def _place_of_matrix(self) -> dict[str, Any]:
        """Returns where the matrix lies in its file, and refuses one from which no range of cells can be read there."""
        item = self.item
        is_packed = item.url != item.name or item.url.lower().endswith((".gz", ".zip"))
        place = None if is_packed else links.place_of(self.chosen.slot.open())
        if not place:
            raise InputError(
                f"{item.name} cannot be linked. That takes an unpacked h5ad, Zarr, loom or 10x h5 file of one genome, "
                "whose matrix is dense or CSR. Leave out --link."
            )
        return place

    @cached_property
    def spans(self) -> list[Span]:
        """The start and stop of each range of cells that becomes a part."""
        sample = self.chosen.sample
        values_per_cell = self.expression.counts_per_cell if sample is None else sample.nnz / sample.shape[0]
        matrix = None if sample is None else self.chosen.slot.open()
        chunk_cells = matrix.chunk_cells if isinstance(matrix, Dense) else 1
        spans = spans_of(self.expression.n_cells, values_per_cell or 1, self.spec.part_cells, chunk_cells)
        if sample is None or self.spec.part_cells or np.median(np.diff(sample.indptr)) > GENES_OF_AN_EMPTY_DROPLET:
            return spans
        n_values = count_values_in_ranges(self.chosen.slot.open(), spans[0][1])
        return _joined(spans, n_values) if n_values else spans

    @property
    def findings(self) -> Findings:
        chosen = self.chosen
        slot_number = [slot is chosen.slot for slot in self.expression.slots].index(True)
        return Findings(slot_number, chosen.values, chosen.sample, chosen.features, self.padding)

    def read(self, start: int, stop: int) -> tuple[list[Block], pa.Table]:
        """Returns the cells of a span that `--where` keeps, and the index of all its cells."""
        with errors_naming(self.item.name):
            with self._lock:
                obs = self.metadata.read_obs(start, stop)
                obsm = self.expression.obsm(start, stop)
            matrix = self._read_all_features(start, stop)
            link = self.place and Link(**self.place, start=start, stop=stop, checksum=links.checksum_of_span(matrix))
            foreign_counts = self._foreign_counts(matrix)
            matrix = self._genes_only(matrix)
            groups = self._group_by_measured_genes(matrix, start, stop)
            smallest_value = check_values(matrix, self.chosen.values)
            if smallest_value == 0:
                matrix.eliminate_zeros()
            matrix.sort_indices()  # in order, they take half the space
            index = self.metadata.build_index(obs, is_empty=np.diff(matrix.indptr) == 0)

        values = self.chosen.values
        metrics = compute_metrics(store.Cells(matrix, values.log_base), self.genes, values.kind == "counts")
        index = store.with_columns(index, metrics | foreign_counts)
        lacking = [name for name in METRICS if name not in self.columns] if self.where else []
        computed = {name: metrics[COMPUTED + name].cast(pa.string()) for name in lacking}
        with_computed = store.with_columns(index, computed)
        if len(groups) > 1:
            index = index.append_column(FILE_ROW, [np.arange(start, stop)])
        is_kept = conditions.row_mask(self.where, with_computed)
        blocks = []
        for group_rows, measured in groups:
            rows = group_rows[is_kept[group_rows]]
            if not len(rows):
                continue
            is_whole = len(rows) == len(is_kept)
            block_matrix = matrix if is_whole else matrix[rows]
            if measured is not None:
                block_matrix = block_matrix[:, measured]
            block = Block(
                rows=start + rows,
                measured=measured,
                cells=store.Cells(block_matrix, self.chosen.values.log_base),
                obs=obs if is_whole else obs.iloc[rows],
                obsm={name: array[rows] for name, array in obsm.items()},
                stored_index=index if is_whole else index.take(rows),
                link=link or None,
            )
            blocks.append(block)
        return blocks, with_computed

    def genes_of(self, block: Block) -> Genes:
        """Returns the genes that a block was measured on."""
        return self.genes if block.measured is None else self.genes.take(block.measured)

    def linked_cells(self, block: Block, link: Link) -> store.LinkedCells:
        """Returns where in the file a block's values are."""
        genes = self.features.kept if block.measured is None else self.features.kept[block.measured]
        return store.LinkedCells(link, block.rows - link.start, genes, np.diff(block.cells.matrix.indptr))

    def names_of(self, block: Block) -> tuple[list[str], list[str | None]]:
        """Returns the file's names for the genes that a block was measured on, and their Ensembl ids."""
        positions = range(len(self.genes)) if block.measured is None else block.measured
        return [self.features.names[gene] for gene in positions], [self.features.ids[gene] for gene in positions]

    def facts(self, tally: Tally) -> FileFacts:
        """Returns what the manifest records of this file, given the tally of the cells that were kept."""
        return FileFacts(
            source=self.item.name,
            sample=self.item.sample_name,
            format=self.expression.format,
            n_cells=tally.n_cells,
            n_empty=tally.n_empty,
            n_genes=len(self.genes),
            slot=self.chosen.slot.name,
            values=self.chosen.values.kind,
            id_type=self.features.id_type,
            species=self.features.species,
            label_column=self.metadata.label_column,
            labels=dict(tally.labels.most_common()),
            census=self.item.census,
            credit=self.item.credit,
            notes=[*self.features.notes, self.padding.note(len(self.genes))] if self.padding else self.features.notes,
        )

    def _read_matrix(self, start: int, stop: int) -> sparse.csr_matrix:
        """Reads the values of a range of cells, without the features that are no genes."""
        return self._genes_only(self._read_all_features(start, stop))

    def _read_all_features(self, start: int, stop: int) -> sparse.csr_matrix:
        with self._lock:
            return self.chosen.slot.open().rows(start, stop)

    def _genes_only(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        kept = self.features.kept
        return matrix[:, kept] if len(kept) < matrix.shape[1] else matrix

    def _foreign_counts(self, matrix: sparse.csr_matrix) -> dict[str, pa.Array]:
        """Returns the column FOREIGN_COUNTS, if the file has the genomes of two species."""
        if not len(self.features.foreign):
            return {}
        own, foreign = (matrix[:, genes].sum(1, float).A1 for genes in (self.features.kept, self.features.foreign))
        return {FOREIGN_COUNTS: pa.array(foreign, mask=foreign <= own)}

    def _group_by_measured_genes(
        self, matrix: sparse.csr_matrix, start: int, stop: int
    ) -> Sequence[tuple[np.ndarray, np.ndarray | None]]:
        """Returns each group of rows with the genes that it has, or None for all. Sets the matrix's NaN to 0."""
        has_nan = np.isnan(matrix.data.min(initial=0))
        if not has_nan and not self.padding:
            return [(np.arange(matrix.shape[0]), None)]
        with self._lock:
            if self.padding and not has_nan:  # by the file's own columns, which a sheet may have replaced
                return self.padding.group_rows(self.expression.obs(start, stop))
            groups = self.unmeasured.group_rows(matrix, start)
        matrix.data[np.isnan(matrix.data)] = 0
        return groups

    def _require_column(self, name: str, flag: str) -> str:
        """Returns the file's spelling of the column that a flag names, and refuses one that it lacks."""
        return require_column(name, [*self.columns, *METRICS], self.item.name, flag)

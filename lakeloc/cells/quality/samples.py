"""The runs of a stored dataset, each a sample or a pool of samples, and the verdicts on their barcodes."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from lakeloc.cells.biology.gene_tables import is_technical
from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.doublets import THRESHOLD
from lakeloc.cells.quality.runs import columns_on_runs, find_runs
from lakeloc.cells.quality.verdicts import OK, Limits, Verdicts, judge
from lakeloc.cells.store.columns import stack_as_floats, take_rows
from lakeloc.cells.store.coordinates import is_spatial
from lakeloc.cells.store.metrics import FOREIGN_COUNTS, METRIC_COLUMNS, mitochondrial_mask, read_metrics
from lakeloc.cells.store.parts import Cells, read_cells, read_genes
from lakeloc.cells.store.records import CELL_ID, CellManifest, CellPart
from lakeloc.cells.store.sample_names import tagged_doublets
from lakeloc.lake.records.datasets import Dataset, PartRows, dataset_rows, split_by_part
from lakeloc.lake.root import Lake

CELLS_IN_A_TASK = 20_000
VALUES_IN_MEMORY = 64_000_000
LABEL = pa.dictionary(pa.int32(), pa.string())
VERDICTS = pa.schema(
    {
        "row": pa.int64(),
        "quality_code": pa.int8(),
        "doublet_score": pa.float32(),
        "parents": pa.list_(pa.int64()),  # pairs of rows that a doublet could be made of, end to end
        "judged_sample": LABEL,  # this and the remarks, a line each, stand in the first row of a sample
        "remarks": LABEL,
    }
)
"""The table of verdicts. A barcode that is ok and has no doublet score needs no row."""


@dataclass(frozen=True)
class Sample:
    """The barcodes of one run in one file, all measured on the same genes: a sample, or a pool of several."""

    name: str
    pieces: list[PartRows[CellPart]]
    are_counts: bool
    is_spatial: bool
    told_by: tuple[str, ...]
    """What told it from the file's other runs."""
    tagged_doublets: np.ndarray
    """The positions of the barcodes that the file itself calls doublets."""

    @property
    def rows(self) -> np.ndarray:
        """The dataset's row of each of the sample's barcodes."""
        return dataset_rows(self.pieces)

    @property
    def identity(self) -> list[object]:
        """All that the verdicts on it depend on, since a part's values never change."""
        parts = [(piece.part.path, piece.first_row) for piece in self.pieces]
        positions = [hashlib.sha256(array.tobytes()).hexdigest() for array in (self.rows, self.tagged_doublets)]
        return [self.name, self.told_by, self.are_counts, self.is_spatial, parts, positions]

    def __len__(self) -> int:
        return sum(len(piece.rows) for piece in self.pieces)


def can_be_judged(manifest: CellManifest, parts: Iterable[CellPart]) -> list[bool]:
    """Marks the parts that hold whole samples. Mean profiles do not, and neither do so many cells of each type."""
    drawn = {file.source for file in manifest.files if file.census and file.census.is_sample}
    return [not part.profiles and part.source not in drawn for part in parts]


def samples_among(dataset: Dataset[CellManifest], chosen_rows: Sequence[PartRows[CellPart]]) -> list[Sample]:
    """Groups the rows that can be judged by file, and within a file by run."""
    manifest = dataset.manifest
    files = {file.source: file for file in manifest.files}
    columns = [CELL_ID, *columns_on_runs(manifest.columns)]
    of_file = defaultdict(list)
    for chosen, is_judged in zip(chosen_rows, can_be_judged(manifest, (c.part for c in chosen_rows)), strict=True):
        if is_judged:
            of_file[chosen.part.source, chosen.part.gene_list].append(chosen)

    samples = []
    for (source, _), parts in of_file.items():
        file = files[source]
        index = pa.concat_tables(chosen.index(dataset.lake, columns) for chosen in parts)
        is_tagged = tagged_doublets(index)
        for run in find_runs(index):
            pieces = [
                replace(chosen, rows=chosen.rows[positions], codes=chosen.codes[positions])
                for chosen, positions in split_by_part(parts, run.positions)
            ]
            sample = Sample(
                name=" ".join(run.names) or _name_of_file(index, manifest.run_column) or file.sample,
                pieces=pieces,
                are_counts=file.values == "counts",
                is_spatial=is_spatial(dataset, pieces[0].part),
                told_by=run.told_by,
                tagged_doublets=np.flatnonzero(is_tagged[run.positions]),
            )
            samples.append(sample)
    return samples


def _name_of_file(index: pa.Table, column: str | None) -> str | None:
    """Returns the sample that all of a file's barcodes have in the column, if there is one."""
    names = pc.unique(index[column]).to_pylist() if column else []
    return names[0] if len(names) == 1 else None


def merge_pieces(pieces: Iterable[PartRows[CellPart]]) -> list[PartRows[CellPart]]:
    """Joins the pieces that lie in the same part, and returns all rows in the dataset's order."""
    of_part = defaultdict(list)
    for piece in pieces:
        of_part[piece.first_row].append(piece)

    merged = []
    for _, (first, *others) in sorted(of_part.items()):
        if others:
            rows = np.concatenate([piece.rows for piece in (first, *others)])
            codes = np.concatenate([piece.codes for piece in (first, *others)])
            order = np.argsort(rows)
            first = replace(first, rows=rows[order], codes=codes[order])
        merged.append(first)
    return merged


def tasks_of(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Lets small samples share a task. Where a file mixes its samples, that also spares reading it once for each."""
    tasks: list[list[Sample]] = []
    n_cells = CELLS_IN_A_TASK
    for sample in samples:
        if n_cells + len(sample) > CELLS_IN_A_TASK:
            tasks.append([])
            n_cells = 0
        tasks[-1].append(sample)
        n_cells += len(sample)
    return tasks


def metrics_of(lake: Lake, sample: Sample) -> list[np.ndarray]:
    """Returns the total counts, the genes, the mitochondrial share and the foreign counts of each barcode."""
    table = pa.concat_tables(read_metrics(lake, piece, sample.are_counts) for piece in sample.pieces)
    return [table[name].to_numpy() for name in (*METRIC_COLUMNS, FOREIGN_COUNTS)]


class SampleJudge:
    """Judges the samples of one task. It reads each part once, if their counts fit into memory."""

    def __init__(self, lake: Lake, samples: Sequence[Sample]) -> None:
        self.lake = lake
        self.samples = samples
        merged = merge_pieces(piece for sample in samples for piece in sample.pieces)
        self.rows_of_part = {chosen.part.path: chosen.rows for chosen in merged}
        self.cells_read: dict[str, Cells] = {}
        """The task's cells in each part that has been read, by the part's path."""

    @cached_property
    def metrics(self) -> list[list[np.ndarray]]:
        return [metrics_of(self.lake, sample) for sample in self.samples]

    @cached_property
    def fits(self) -> bool:
        return sum(n_genes.sum() for _, n_genes, *_ in self.metrics) <= VALUES_IN_MEMORY

    def verdicts(self, limits: Limits) -> pa.Table:
        """Returns the VERDICTS on all the samples."""
        tables = [VERDICTS.empty_table()]
        for sample, (totals, n_genes, pct_mt, foreign_counts) in zip(self.samples, self.metrics, strict=True):
            part = sample.pieces[0].part
            barcodes = Barcodes(
                total_counts=totals,
                n_genes=n_genes,
                pct_mt=pct_mt,
                genes_measured=part.n_genes,
                read=partial(self.read_counts, sample),
                technical_mask=partial(self._technical_mask, part),
                foreign_counts=np.nan_to_num(foreign_counts),
                is_tagged_doublet=np.isin(np.arange(len(sample)), sample.tagged_doublets),
                is_spatial=sample.is_spatial,
            )
            tables.append(_as_table(sample, judge(barcodes, limits)))
        return pa.concat_tables(tables)

    def _technical_mask(self, part: CellPart) -> np.ndarray:
        genes = read_genes(self.lake, part)
        return mitochondrial_mask(genes) | np.array(list(map(is_technical, genes.keys)))

    def read_counts(self, sample: Sample, positions: np.ndarray) -> sparse.csr_matrix:
        """Returns the linear values of the sample's barcodes at these positions."""
        blocks = []
        for piece, in_piece in split_by_part(sample.pieces, positions):
            part = piece.part
            if not self.fits:
                blocks.append(read_cells(self.lake, part, piece.rows[in_piece]).matrix)
                continue
            rows = self.rows_of_part[part.path]
            if part.path not in self.cells_read:
                self.cells_read[part.path] = read_cells(self.lake, part, rows)
            blocks.append(take_rows(self.cells_read[part.path].matrix, np.searchsorted(rows, piece.rows[in_piece])))
        values = Cells(stack_as_floats(blocks), part.log_base)
        return values.onto(np.arange(part.n_genes), part.n_genes) if part.log_base else values.matrix


def _as_table(sample: Sample, verdicts: Verdicts) -> pa.Table:
    """Returns one sample's rows of VERDICTS."""
    is_listed = (verdicts.qualities != OK) | ~np.isnan(verdicts.doublet_scores)
    is_listed[0] = True
    rows = sample.rows
    qualities = verdicts.qualities[is_listed]

    parents = rows[verdicts.parents]
    n_parents = np.where(verdicts.doublet_scores[is_listed] >= THRESHOLD, np.prod(parents.shape[1:]), 0)
    offsets = np.concatenate([[0], np.cumsum(n_parents)]).astype(np.int32)
    in_first_row = pa.array(np.zeros(len(qualities), np.int32), mask=np.arange(len(qualities)) > 0)
    on_run = [f"was judged as a run of its own, as told by {' and '.join(sample.told_by)}"] if sample.told_by else []
    columns = [
        rows[is_listed],
        qualities,
        pa.array(verdicts.doublet_scores[is_listed], from_pandas=True),
        pa.ListArray.from_arrays(offsets, parents.ravel()),
        pa.DictionaryArray.from_arrays(in_first_row, [sample.name]),
        pa.DictionaryArray.from_arrays(in_first_row, ["\n".join(on_run + verdicts.remarks)]),
    ]
    return pa.table(columns, schema=VERDICTS)


def good_cells(dataset: Dataset[CellManifest], chosen_rows: Sequence[PartRows[CellPart]]) -> list[PartRows[CellPart]]:
    """Returns some parts' rows without the empty droplets and the damaged cells.

    It serves the choices that are made from a sample before the work starts. The few doublets cannot sway those.
    """
    tables = [VERDICTS.empty_table()]
    for task in tasks_of(samples_among(dataset, chosen_rows)):
        tables.append(SampleJudge(dataset.lake, task).verdicts(Limits(doublet_rate=0)))
    bad_rows = pa.concat_tables(tables).filter(pc.field("quality_code") != OK)["row"].to_numpy()
    kept = [chosen.subset(~np.isin(dataset_rows([chosen]), bad_rows)) for chosen in chosen_rows]
    return [chosen for chosen in kept if len(chosen.rows)]

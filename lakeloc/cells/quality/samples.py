"""The samples of a stored dataset, and the verdicts on their barcodes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.verdicts import DOUBLET, OK, Verdicts, judge
from lakeloc.cells.store.coordinates import is_spatial
from lakeloc.cells.store.metrics import METRIC_COLUMNS, read_metrics
from lakeloc.cells.store.parts import Cells, read_cells
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.lake.records.datasets import Dataset, PartRows, dataset_rows, split_by_part
from lakeloc.lake.root import Lake
from lakeloc.tabular.text import factorize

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
    """The barcodes of one sample in one file, all measured on the same genes."""

    name: str
    pieces: list[PartRows[CellPart]]
    are_counts: bool
    is_spatial: bool

    @property
    def rows(self) -> np.ndarray:
        """The dataset's row of each of the sample's barcodes."""
        return dataset_rows(self.pieces)

    def __len__(self) -> int:
        return sum(len(piece.rows) for piece in self.pieces)


def can_be_judged(manifest: CellManifest, parts: Iterable[CellPart]) -> list[bool]:
    """Marks the parts that hold whole samples. Mean profiles do not, and neither do so many cells of each type."""
    drawn = {file.source for file in manifest.files if file.census and file.census.is_sample}
    return [not part.profiles and part.source not in drawn for part in parts]


def samples_among(dataset: Dataset[CellManifest], chosen_rows: Sequence[PartRows[CellPart]]) -> list[Sample]:
    """Groups the rows that can be judged by file, and within a file by the column that tells its runs apart."""
    manifest = dataset.manifest
    files = {file.source: file for file in manifest.files}
    pieces = defaultdict(list)
    for chosen, is_judged in zip(chosen_rows, can_be_judged(manifest, (c.part for c in chosen_rows)), strict=True):
        part = chosen.part
        if not is_judged:
            continue
        codes = np.full(len(chosen.rows), -1)
        names: list[str] = []
        if manifest.run_column:
            codes, names = factorize(chosen.index(dataset.lake, [manifest.run_column]).column(0))
        for code in np.unique(codes):
            name = names[code] if code >= 0 else files[part.source].sample
            pieces[part.source, part.gene_list, name].append(chosen.subset(codes == code))

    samples = []
    for (source, _, name), of_sample in pieces.items():
        are_counts = files[source].values == "counts"
        samples.append(Sample(name, of_sample, are_counts, is_spatial(dataset, of_sample[0].part)))
    return samples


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
    """Returns the total counts, the genes and the mitochondrial share of each barcode."""
    table = pa.concat_tables(read_metrics(lake, piece, sample.are_counts) for piece in sample.pieces)
    return [table[name].to_numpy() for name in METRIC_COLUMNS]


class SampleJudge:
    """Judges the samples of one task. It reads each part once, if their counts fit into memory."""

    def __init__(self, lake: Lake, samples: Sequence[Sample]) -> None:
        self.lake = lake
        self.samples = samples
        self.metrics = [metrics_of(lake, sample) for sample in samples]
        self.fits = sum(n_genes.sum() for _, n_genes, _ in self.metrics) <= VALUES_IN_MEMORY
        merged = merge_pieces(piece for sample in samples for piece in sample.pieces)
        self.rows_of_part = {chosen.part.path: chosen.rows for chosen in merged}
        self.cells_read: dict[str, Cells] = {}
        """The task's cells in each part that has been read, by the part's path."""

    def verdicts(self, *, with_doublets: bool = True) -> pa.Table:
        """Returns the VERDICTS on all the samples."""
        tables = [VERDICTS.empty_table()]
        for sample, (totals, n_genes, pct_mt) in zip(self.samples, self.metrics, strict=True):
            read = partial(self._read_counts, sample)
            barcodes = Barcodes(totals, n_genes, pct_mt, sample.pieces[0].part.n_genes, read, sample.is_spatial)
            tables.append(_as_table(sample, judge(barcodes, with_doublets=with_doublets)))
        return pa.concat_tables(tables)

    def _read_counts(self, sample: Sample, positions: np.ndarray) -> sparse.csr_matrix:
        """Returns the counts of the sample's barcodes at these positions."""
        blocks = []
        for piece, in_piece in split_by_part(sample.pieces, positions):
            part = piece.part
            if not self.fits:
                blocks.append(read_cells(self.lake, part, piece.rows[in_piece]).matrix)
                continue
            rows = self.rows_of_part[part.path]
            if part.path not in self.cells_read:
                self.cells_read[part.path] = read_cells(self.lake, part, rows)
            blocks.append(self.cells_read[part.path].matrix[np.searchsorted(rows, piece.rows[in_piece])])
        return sparse.vstack(blocks, "csr", np.float32)


def _as_table(sample: Sample, verdicts: Verdicts) -> pa.Table:
    """Returns one sample's rows of VERDICTS."""
    is_listed = (verdicts.qualities != OK) | ~np.isnan(verdicts.doublet_scores)
    is_listed[0] = True
    rows = sample.rows
    qualities = verdicts.qualities[is_listed]

    parents = rows[verdicts.parents]
    n_parents = np.where(qualities == DOUBLET, np.prod(parents.shape[1:]), 0)
    offsets = np.concatenate([[0], np.cumsum(n_parents)]).astype(np.int32)
    in_first_row = pa.array(np.zeros(len(qualities), np.int32), mask=np.arange(len(qualities)) > 0)
    columns = [
        rows[is_listed],
        qualities,
        pa.array(verdicts.doublet_scores[is_listed], from_pandas=True),
        pa.ListArray.from_arrays(offsets, parents.ravel()),
        pa.DictionaryArray.from_arrays(in_first_row, [sample.name]),
        pa.DictionaryArray.from_arrays(in_first_row, ["\n".join(verdicts.remarks)]),
    ]
    return pa.table(columns, schema=VERDICTS)


def good_cells(dataset: Dataset[CellManifest], chosen_rows: Sequence[PartRows[CellPart]]) -> list[PartRows[CellPart]]:
    """Returns some parts' rows without the empty droplets and the damaged cells.

    It serves the choices that are made from a sample before the work starts. The few doublets cannot sway those.
    """
    tables = [VERDICTS.empty_table()]
    for task in tasks_of(samples_among(dataset, chosen_rows)):
        tables.append(SampleJudge(dataset.lake, task).verdicts(with_doublets=False))
    bad_rows = pa.concat_tables(tables).filter(pc.field("quality_code") != OK)["row"].to_numpy()
    kept = [chosen.subset(~np.isin(dataset_rows([chosen]), bad_rows)) for chosen in chosen_rows]
    return [chosen for chosen in kept if len(chosen.rows)]

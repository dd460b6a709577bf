"""The malignant cells of a stored dataset's samples."""

from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.copy_number.clones import CannotJudge, find_malignant
from lakeloc.cells.copy_number.genome import Genome
from lakeloc.cells.quality.runs import MOST_CELLS_OF_A_RUN
from lakeloc.cells.quality.samples import LABEL, Sample, SampleJudge
from lakeloc.cells.store.parts import read_genes

FEWEST_GENES_OF_A_CELL = 100
OTHER_SPECIES = "the genes are neither a human's nor a mouse's"
TOO_LARGE = f"over {MOST_CELLS_OF_A_RUN:,} cells are too many for one sample. A column called sample tells them apart"
CNV_VERDICTS = pa.schema(
    {
        "row": pa.int64(),
        "is_malignant": pa.bool_(),
        "cnv_score": pa.float64(),
        "unjudged_sample": LABEL,  # this and the obstacle stand in the first row of a sample that was not judged
        "obstacle": LABEL,
    }
)
"""The table of verdicts on copy number. A cell that was not judged needs no row."""


@lru_cache(2)
def genome_of(genes: Genes) -> Genome | None:
    """Returns what is known of some genes, or None if their species is not."""
    return Genome.of(genes, genes.species) if genes.species else None


def copy_number_verdicts(judge: SampleJudge, bad_rows: np.ndarray) -> pa.Table:
    """Returns the CNV_VERDICTS on a task's samples, without the barcodes that are no good cells."""
    tables = [CNV_VERDICTS.empty_table()]
    for sample, (_, n_genes, *_) in zip(judge.samples, judge.metrics, strict=True):
        cells = np.flatnonzero((n_genes >= FEWEST_GENES_OF_A_CELL) & ~np.isin(sample.rows, bad_rows))
        try:
            tables.append(_verdicts_on(judge, sample, cells))
        except CannotJudge as obstacle:
            remark = {"row": sample.rows[0], "unjudged_sample": sample.name, "obstacle": str(obstacle)}
            tables.append(pa.Table.from_pylist([remark], CNV_VERDICTS))
    return pa.concat_tables(tables)


def _verdicts_on(judge: SampleJudge, sample: Sample, cells: np.ndarray) -> pa.Table:
    genome = genome_of(read_genes(judge.lake, sample.pieces[0].part))
    if not genome:
        raise CannotJudge(OTHER_SPECIES)
    if len(cells) > MOST_CELLS_OF_A_RUN:
        raise CannotJudge(TOO_LARGE)
    is_malignant, scores = find_malignant(partial(judge.read_counts, sample), cells, genome)
    no_remark = pa.nulls(len(cells), LABEL)
    return pa.table([sample.rows[cells], is_malignant, scores.round(3), no_remark, no_remark], schema=CNV_VERDICTS)

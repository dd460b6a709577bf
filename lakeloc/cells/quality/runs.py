"""The runs of the instrument within one file. Droplets and doublets belong to a run, which may pool several samples."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.records import CELL_ID
from lakeloc.cells.store.sample_names import RUN_COLUMNS, TAG_COLUMNS, sample_columns, without_tags
from lakeloc.tabular.text import factorize

MOST_CELLS_OF_A_RUN = 60_000
LIBRARY_COLUMNS = ("library_id", "library", "library_uuid", "gem_group", "channel", "pool", "pool_id")
"""The names of a column in which each value is one run, whatever samples that holds."""
BATCH_COLUMNS = ("batch", "batch_id", "run", "run_id", "lane")
"""The names of a column in which each value is one run or several."""
BASES = "ACGTN"
NUCLEOTIDES = f"[{BASES}]{{8,}}"
FEWEST_BARCODES_OF_A_SUFFIX = 50


@dataclass(frozen=True)
class Teller:
    """Something that may tell runs apart: a column, or what stands around the barcodes."""

    title: str
    codes: np.ndarray
    """Each barcode's position among the names, or -1 if it has none."""
    names: list[str]
    is_final: bool = False


@dataclass(frozen=True)
class Run:
    """The barcodes of one run."""

    positions: np.ndarray
    names: tuple[str, ...] = ()
    told_by: tuple[str, ...] = ()


def columns_on_runs(columns: Iterable[str]) -> list[str]:
    """Returns those of a dataset's columns that can change a verdict: they tell runs apart, or hold a pool's tags."""
    names = (*LIBRARY_COLUMNS, *BATCH_COLUMNS, *TAG_COLUMNS)
    return list(dict.fromkeys(sample_columns(columns, names)))


def find_runs(index: pa.Table) -> Iterator[Run]:
    """Yields the runs of a file, from its cells' ids and its `columns_on_runs`."""

    def tellers_among(names: Sequence[str], *, is_final: bool = False) -> Iterator[Teller]:
        for column in sample_columns(index.column_names, names):
            yield Teller(f"the column {column}", *factorize(without_tags(index[column])), is_final)

    tellers = [
        *tellers_among(LIBRARY_COLUMNS, is_final=True),
        *tellers_among((*RUN_COLUMNS, *BATCH_COLUMNS)),
        *_affixes(index[CELL_ID]),
    ]
    return _split(Run(np.arange(index.num_rows)), tellers)


def _affixes(ids: pa.ChunkedArray) -> list[Teller]:
    """Returns what a merge has put around the barcodes, as in `P1_AAAC…-2`, unless that numbers the cells."""
    if re.search(NUCLEOTIDES, ids[0].as_py() or ""):
        endings = pc.ascii_ltrim(ids, BASES)
        if pc.all(pc.equal(endings, endings[0]), skip_nulls=False).as_py():  # which spares a raw matrix the search
            return []
        affixes = pc.replace_substring_regex(ids, NUCLEOTIDES, "…")
    else:
        affixes = pc.struct_field(pc.extract_regex(ids, r"(?P<suffix>-\d+)$"), "suffix")
    n_distinct = pc.count_distinct(affixes).as_py()
    if len(ids) < n_distinct * max(n_distinct, FEWEST_BARCODES_OF_A_SUFFIX):
        return []
    return [Teller("the barcodes' prefix or suffix", *factorize(affixes))]


def _split(run: Run, tellers: Sequence[Teller]) -> Iterator[Run]:
    """Splits some barcodes by the first teller that parts them, and each share again.

    A column that leaves barcodes without a name was filled after the run, as a pool's samples are, and parts none.
    """
    for teller in tellers:
        codes = teller.codes[run.positions]
        is_pool = codes.min() < 0 and np.sum(codes >= 0) <= MOST_CELLS_OF_A_RUN
        if is_pool or codes.min() == codes.max():
            continue
        order = np.argsort(codes, kind="stable")
        distinct, starts = np.unique(codes[order], return_index=True)
        for code, positions in zip(distinct, np.split(run.positions[order], starts[1:]), strict=True):
            name = teller.names[code] if code >= 0 else "unnamed"
            share = Run(positions, (*run.names, name), (*run.told_by, teller.title))
            yield from _split(share, [] if teller.is_final else tellers)
        return
    yield run

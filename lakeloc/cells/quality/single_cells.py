"""The refusal of rows that are mixtures of many cells, and so have no one type: Visium's spots, and bulk samples."""

import re
from collections.abc import Iterable

import numpy as np

from lakeloc.cells.store.metrics import read_metrics
from lakeloc.cells.store.records import CELL_ID, CellManifest, CellPart, FileFacts
from lakeloc.cells.store.sample_names import sample_columns
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import Dataset, PartRows

SPOT_COLUMNS = ("array_row", "array_col", "nCount_Spatial")
ASSAY_OF_SPOTS = re.compile(r"Visium(?! HD)|Spatial 3'")
BIN_OF_A_CELLS_SIZE = re.compile(r"s_00\dum_|cellid_")  # Visium HD's names

READS_OF_BULK = 2_000_000
GENES_OF_BULK = 13_000
"""Detected in a sample. The deepest cells have about 10,000."""
SHARE_OF_GENES_IN_BULK = 0.98
FEWEST_GENES_TO_TELL = 1000
MOST_NORMALISED_SAMPLES = 500  # more rows without zeros are imputed cells
REMEDY = (
    "Estimate the shares of the types with a tool for deconvolution. If each row is of one type, as a sorted "
    "population is, ingest the file with --set profiles=true."
)


def require_single_cells(dataset: Dataset[CellManifest], chosen_rows: Iterable[PartRows[CellPart]]) -> None:
    """Refuses a file of spots or of bulk samples, as judged from its first part, unless it is said to hold profiles."""
    files = {file.source: file for file in dataset.manifest.files}
    for chosen in chosen_rows:
        file = files.pop(chosen.part.source, None)
        if not file or chosen.part.profiles:
            continue
        if _are_spots(dataset, chosen):
            raise InputError(f"{file.source} holds Visium's spots, which are mixtures of several cells. {REMEDY}")
        if _is_bulk(dataset, chosen, file):
            cause = f"{file.source} looks like bulk RNA-seq: its samples have more genes than single cells have"
            raise InputError(f"{cause}, and are mixtures of many. {REMEDY}")


def _are_spots(dataset: Dataset[CellManifest], chosen: PartRows[CellPart]) -> bool:
    of_spots = sample_columns(dataset.manifest.columns, SPOT_COLUMNS)
    assays = sample_columns(dataset.manifest.columns, ["assay"])
    if not of_spots and not assays:
        return False
    first = chosen.index(dataset.lake, [CELL_ID, *of_spots, *assays])[:1].to_pylist()[0]
    is_visium = any(first[name] for name in of_spots) or any(ASSAY_OF_SPOTS.match(first[name] or "") for name in assays)
    return is_visium and not BIN_OF_A_CELLS_SIZE.search(first[CELL_ID])


def _is_bulk(dataset: Dataset[CellManifest], chosen: PartRows[CellPart], file: FileFacts) -> bool:
    """Whether the rows lack the zeros of single cells, and are as deep as bulk samples or, without counts, as few."""
    are_counts = file.values == "counts"
    if chosen.part.n_genes < FEWEST_GENES_TO_TELL or not (are_counts or file.n_cells <= MOST_NORMALISED_SAMPLES):
        return False
    totals, n_genes, *_ = (column.to_numpy() for column in read_metrics(dataset.lake, chosen, are_counts).columns)
    has_most_genes = np.median(n_genes) >= min(GENES_OF_BULK, SHARE_OF_GENES_IN_BULK * chosen.part.n_genes)
    return bool(has_most_genes and (not are_counts or np.median(totals) >= READS_OF_BULK))

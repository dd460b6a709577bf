"""The quality of each barcode of one run."""

from dataclasses import dataclass, field, replace

import numpy as np

from lakeloc.cells.quality import doublets
from lakeloc.cells.quality.ambient import LARGEST_PANEL, find_ambient
from lakeloc.cells.quality.barcodes import Barcodes
from lakeloc.cells.quality.damage import damaged_mask
from lakeloc.cells.quality.empty_droplets import empty_mask
from lakeloc.cells.quality.runs import MOST_CELLS_OF_A_RUN
from lakeloc.cells.store.records import QUALITIES

OK, EMPTY, LOW_QUALITY, DOUBLET, OTHER_SPECIES = range(len(QUALITIES))

FEWEST_CELLS_OF_A_RUN = 200
COUNTS_OF_A_PLATE = 100_000

# What there is to say of a sample. Each follows the samples' names.
UNFILTERED = "looks unfiltered. Its empty droplets are marked in the column quality, and are left out of every count"
NOT_COUNTS = "does not hold counts, so empty droplets and doublets could not be judged"
SPATIAL = "is a tissue section, and so was not searched for empty droplets or doublets"
PANEL = f"has under {LARGEST_PANEL:,} genes, and so was not searched for doublets"
TOO_SMALL = f"has under {FEWEST_CELLS_OF_A_RUN} cells, too few to search for doublets"
TOO_LARGE = (
    f"has over {MOST_CELLS_OF_A_RUN:,} cells, too many for one run of an instrument, and so was not searched for "
    "doublets. A column called library_id tells runs apart"
)
PLATES = "is as deep as cells sorted into plates are, and so was not searched for doublets"


@dataclass(frozen=True)
class Limits:
    """The limits that a user may set."""

    max_pct_mt: float | None = None
    doublet_rate: float | None = None


@dataclass
class Verdicts:
    """What was found in one sample."""

    qualities: np.ndarray
    """For each barcode, a position in QUALITIES."""
    doublet_scores: np.ndarray
    parents: np.ndarray = field(default_factory=lambda: np.zeros((0, doublets.PAIRS_KEPT, 2), int))
    """For each doublet that the search found, some pairs of the sample's barcodes that it could be made of."""
    remarks: list[str] = field(default_factory=list)


def judge(barcodes: Barcodes, limits: Limits) -> Verdicts:
    """Marks the empty droplets and another species' cells, then the damaged cells among the rest, then the doublets."""
    is_foreign = barcodes.foreign_counts > 0
    qualities = np.select([is_foreign, barcodes.n_genes > 0], [OTHER_SPECIES, OK], EMPTY).astype(np.int8)
    verdicts = Verdicts(qualities, np.full(len(barcodes), np.nan, np.float32))
    obstacle = _obstacle_to_both(barcodes)
    # On this genome, another species' cells would pass for ambient RNA.
    native = replace(barcodes, total_counts=np.where(is_foreign, 0, barcodes.total_counts))
    ambient = None if obstacle else find_ambient(native)
    if ambient:
        qualities[empty_mask(native, ambient) & (barcodes.foreign_counts < ambient.cells_from)] = EMPTY
        verdicts.remarks.append(UNFILTERED)

    cells = np.flatnonzero(qualities == OK)
    if not len(cells):
        return verdicts
    qualities[cells[damaged_mask(barcodes, cells, limits.max_pct_mt)]] = LOW_QUALITY

    cells = np.flatnonzero(qualities == OK)
    obstacle = obstacle or _obstacle_to_doublets(barcodes, cells)
    if obstacle:
        verdicts.remarks.append(obstacle)
    elif limits.doublet_rate != 0:
        found = doublets.find_doublets(barcodes, cells, limits.doublet_rate)
        verdicts.doublet_scores[cells] = found.scores
        verdicts.parents = found.parents
        qualities[verdicts.doublet_scores >= doublets.THRESHOLD] = DOUBLET
    qualities[cells[barcodes.is_tagged_doublet[cells]]] = DOUBLET
    return verdicts


def _obstacle_to_both(barcodes: Barcodes) -> str | None:
    """Says why a sample can be searched neither for empty droplets nor for doublets, if that is so."""
    if np.isnan(barcodes.total_counts).any():
        return NOT_COUNTS
    return SPATIAL if barcodes.is_spatial else None


def _obstacle_to_doublets(barcodes: Barcodes, cells: np.ndarray) -> str | None:
    """Says why a sample's good cells cannot be searched for doublets, if that is so."""
    if len(cells) < FEWEST_CELLS_OF_A_RUN:
        return TOO_SMALL
    if len(cells) > MOST_CELLS_OF_A_RUN:
        return TOO_LARGE
    if barcodes.genes_measured < LARGEST_PANEL:
        return PANEL
    return PLATES if np.median(barcodes.total_counts[cells]) > COUNTS_OF_A_PLATE else None

"""A sample of real cells, from which a model is chosen and a tissue is inferred."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.quality.samples import good_cells
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.blocks import model_columns
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.tabular.sampling import evenly_spaced

CELLS_SAMPLED = 2000
PARTS_SAMPLED = 16
RANK_OF_A_FULL_CELL = 20
NEAR_EMPTY = 0.1
"""A barcode with under this share of a full cell's genes has no vote."""


@dataclass(frozen=True)
class SampledCells:
    """Some cells of one part or file, on its own genes."""

    cells: store.Cells
    genes: Genes
    species: str | None

    def onto(self, card: CellCard) -> pa.Table:
        """Returns the cells as a block on a model's genes."""
        return pa.table(model_columns(self.cells, card.positions_of(self.genes, self.species), card))


def choose_voters(genes_per_barcode: list[np.ndarray]) -> list[np.ndarray]:
    """Picks rows from each of several blocks, evenly over all the barcodes that are not near-empty.

    Depth is judged within each block, since samples differ in it. An unfiltered matrix may hold a hundred empty
    droplets for each cell, so a full cell is found by its rank, and not by a quantile.
    """
    eligible = []
    for n_genes in genes_per_barcode:
        rank = min(RANK_OF_A_FULL_CELL, len(n_genes) // 20)
        full_cell = np.sort(n_genes)[-1 - rank]
        eligible.append(np.flatnonzero(n_genes >= max(1, NEAR_EMPTY * full_cell)))
    share = min(1, CELLS_SAMPLED / max(1, sum(map(len, eligible))))
    rng = np.random.default_rng(0)
    return [np.sort(rng.permutation(rows)[: round(share * len(rows))]) for rows in eligible]


def sample_dataset(
    dataset: Dataset[CellManifest], is_wanted: np.ndarray, gene_map: dict[str, str], judges_quality: bool
) -> list[SampledCells]:
    """Samples the wanted rows of a stored dataset, from parts all over it."""
    lake = dataset.lake
    wanted = rows_by_part(dataset.manifest.parts, is_wanted.astype(np.int8) - 1)
    wanted = evenly_spaced(wanted, PARTS_SAMPLED)
    if judges_quality:
        wanted = good_cells(dataset, wanted)
    voters = choose_voters([store.genes_per_cell(lake, chosen.part)[chosen.rows] for chosen in wanted])
    species_of_source = {file.source: file.species for file in dataset.manifest.files}

    sample = []
    for chosen, rows in zip(wanted, voters, strict=True):
        if len(rows):
            genes = store.read_genes(lake, chosen.part)
            cells = store.read_cells(lake, chosen.part, chosen.rows[rows])
            species = species_of_source[chosen.part.source]
            sample.append(SampledCells(cells, genes.renamed(gene_map) if gene_map else genes, species))
    return sample

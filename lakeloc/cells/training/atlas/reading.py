"""Reading an atlas's references onto one species' genes, as linear values."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import optimize, sparse

from lakeloc.cells.biology import gene_tables
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import cell_columns
from lakeloc.cells.store.parts import Cells, read_cells, read_genes
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import Dataset, PartRows
from lakeloc.lake.root import Lake

SHARE_OF_GENE_LISTS = 1 / 6
"""Most references list only the genes of their own organ, so few have insulin or protamine."""
TOP_GENES = 50
FEWEST_GENES_TO_JUDGE_FLATNESS = 5000
FLAT_TOP_SHARE = 0.135
USUAL_TOP_SHARE = 0.25
"""What the top genes make up of a type's transcripts. Means of logarithms give them a tenth or less."""


@dataclass(frozen=True)
class AtlasReader:
    """Reads rows of any reference onto one list of genes."""

    lake: Lake
    genes: Genes
    positions: dict[str, np.ndarray]
    """For each list of genes in the dataset: the position of each of them in `genes`, or -1."""

    @classmethod
    def of(cls, dataset: Dataset[CellManifest], species: str) -> "AtlasReader":
        """Returns a reader onto the species' genes that enough references have, without the technical ones."""
        symbols = list(dict.fromkeys(gene_tables.symbols_by_id(species).values()))
        all_genes = Genes(symbols, symbols)
        species_of_source = {file.source: file.species for file in dataset.manifest.files}

        positions = {}
        measured_in = []
        for part in {part.gene_list: part for part in dataset.manifest.parts}.values():
            genes = read_genes(dataset.lake, part)
            other_species = species_of_source[part.source]
            if other_species in gene_tables.SPECIES and other_species != species:
                positions[part.gene_list] = genes.orthologs_in(all_genes, other_species)
            else:
                positions[part.gene_list] = genes.positions_in(all_genes)
                measured_in.append(np.isin(np.arange(len(all_genes)), positions[part.gene_list]))

        if not measured_in:
            raise InputError(f"{dataset} has no {species} reference. Add one, or change settings.species.")
        is_common = np.mean(measured_in, axis=0) >= SHARE_OF_GENE_LISTS
        is_technical = np.array([gene_tables.is_technical(key) for key in all_genes.keys])
        return cls(dataset.lake, all_genes, positions).narrowed(np.flatnonzero(is_common & ~is_technical))

    def narrowed(self, kept: np.ndarray) -> "AtlasReader":
        """Returns a reader onto the genes at these positions."""
        new_position = np.full(len(self.genes) + 1, -1, np.int32)
        new_position[kept] = np.arange(len(kept))
        positions = {gene_list: new_position[old] for gene_list, old in self.positions.items()}
        return AtlasReader(self.lake, self.genes.take(kept), positions)

    def __call__(self, chosen: PartRows[CellPart]) -> pa.Table:
        """Returns a block with the rows' codes as `label`. A profile stays one row."""
        cells = read_cells(self.lake, chosen.part, chosen.rows)
        if chosen.part.profiles and not cells.log_base:
            cells = Cells(linear_profiles(cells.matrix), None)
        columns = cell_columns(cells, self.positions[chosen.part.gene_list], len(self.genes))
        return pa.table(columns | {"label": chosen.codes})


def main_species(dataset: Dataset[CellManifest]) -> str:
    """Returns the species of most of a dataset's rows."""
    n_rows: dict[str, int] = defaultdict(int)
    for file in dataset.manifest.files:
        if file.species in gene_tables.SPECIES:
            n_rows[file.species] += file.n_cells
    if not n_rows:
        raise InputError(f"An atlas needs human or mouse genes, and {dataset} has neither. Use another preset.")
    return max(n_rows, key=n_rows.__getitem__)


def _top_share(profiles: np.ndarray) -> float:
    top = np.partition(profiles, -TOP_GENES, axis=1)[:, -TOP_GENES:]
    return float(np.median(top.sum(1) / np.maximum(profiles.sum(1), 1e-12)))


def linear_profiles(profiles: sparse.csr_matrix) -> sparse.csr_matrix:
    """Undoes the logarithm of profiles that are too flat to be linear.

    Libraries of profiles rescale their means of logarithms, so the base is lost. The one that is taken gives the top
    genes their usual share.
    """
    if profiles.shape[1] < FEWEST_GENES_TO_JUDGE_FLATNESS:
        return profiles
    dense = profiles.toarray().astype(np.float64)
    if _top_share(dense) >= FLAT_TOP_SHARE:
        return profiles
    relative = dense / np.maximum(dense.max(1, keepdims=True), 1e-12)

    def flatness_error(largest_log: float) -> float:
        return abs(_top_share(np.expm1(largest_log * relative)) - USUAL_TOP_SHARE)

    largest_log = optimize.minimize_scalar(flatness_error, bounds=(0.1, 20), options={"xatol": 0.05}).x
    return sparse.csr_matrix(np.expm1(largest_log * relative), dtype=np.float32)

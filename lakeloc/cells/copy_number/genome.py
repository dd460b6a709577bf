"""A file's genes along the chromosomes, and their levels in normal cells. A script derives the shipped tables."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.columns import look_up, move_columns

PROGRAMME_UNIT = 30  # brings the table's weights near the scale of the other covariates
MOST_OF_A_GENE = 3


@cache
def _gene_table(species: str) -> pa.Table:
    return pq.ParquetFile(str(files(__package__) / f"{species}.parquet")).read(use_threads=False)


def relative_lengths(genes: Genes, species: str) -> np.ndarray:
    """Returns the log of how much longer each gene is than the mean one, with its introns; or 0 if that is unknown."""
    table = _gene_table(species)
    length_of_key = dict(zip(table["key"].to_pylist(), table["length"].to_pylist(), strict=True))
    lengths = np.array([length_of_key.get(key, np.nan) for key in genes.current_keys], np.float32)
    return np.nan_to_num(lengths - np.nanmean(lengths))


@dataclass(frozen=True)
class Genome:
    """What is known of one list of genes. Only the common genes, which most types express, tell copy numbers."""

    lineage_weights: np.ndarray
    """2 × all genes: how much the detection of each speaks for a blood cell, and for an endothelial one."""
    positions: np.ndarray
    """Of all genes among the common ones, or -1."""
    arm_names: list[str]
    arms: np.ndarray
    """The arm of each common gene."""
    levels: np.ndarray
    """The log of each common gene's usual level."""
    covariates: np.ndarray
    """Common genes × the causes of a gene's level in a normal cell: the types' programmes, and the assay's biases."""
    variances: np.ndarray
    """Of each common gene's log level among normal types, beyond their programmes."""
    crowding: np.ndarray
    """How far each arm is richer in genes than most. Such arms are rich in GC too, which assays amplify unevenly."""

    @classmethod
    def of(cls, genes: Genes, species: str) -> "Genome":
        """Looks up the genes of a human or of a mouse."""
        table = _gene_table(species)
        row_of_key = {key: row for row, key in enumerate(table["key"].to_pylist())}
        rows = np.array([row_of_key.pop(key, -1) for key in genes.current_keys])
        weights = np.array([table["blood"], table["endothelial"]]).take(rows, 1) * (rows >= 0)

        is_common = (rows >= 0) & table["level"].is_valid().to_numpy()[rows]
        common = table.take(rows[is_common])
        all_arms = table["arm"].combine_chunks().dictionary_encode()
        levels, lengths, densities = (common[name].to_numpy() for name in ("level", "length", "density"))
        biases = [np.ones_like(levels), levels - 4, (levels - 4) ** 2, lengths - 10, (lengths - 10) ** 2, densities - 3]
        programmes = [common[name].to_numpy() / PROGRAMME_UNIT for name in table.column_names if "programme" in name]
        n_neighbours = np.exp(table["density"].to_numpy())
        of_arms = np.bincount(all_arms.indices, n_neighbours) / np.bincount(all_arms.indices)
        return cls(
            lineage_weights=weights,
            positions=np.where(is_common, np.cumsum(is_common) - 1, -1),
            arm_names=all_arms.dictionary.to_pylist(),
            arms=all_arms.indices.to_numpy()[rows[is_common]],
            levels=levels,
            covariates=np.column_stack([*biases, *programmes]),
            variances=common["variance"].to_numpy(),
            crowding=of_arms / np.median(of_arms) - 1,
        )

    def is_reference(self, values: sparse.csr_matrix) -> np.ndarray:
        """Marks the cells of the blood and of the endothelium, which in a solid tumour are the host's."""
        detected = sparse.csr_matrix((np.sign(values.data), values.indices, values.indptr), values.shape)
        return np.maximum(*(detected @ weights for weights in self.lineage_weights)) > 0

    def counts(self, cells: sparse.csr_matrix) -> sparse.csr_matrix:
        """Returns cells × common genes, with each cell scaled to the number of genes that it shows.

        That is about the number of independent molecules, whether the values are UMIs, reads or TPM.
        """
        values = move_columns((cells.data, cells.indices, cells.indptr), self.positions, len(self.arms))
        n_genes = np.diff(values.indptr)
        totals = np.maximum(values @ np.ones(len(self.arms), np.float32), 1e-12)
        values.data *= np.repeat((n_genes / totals).astype(np.float32), n_genes)
        return values

    def counts_by_arm(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Returns cells × arms. A gene counts only up to a limit, since its bursts would outweigh its arm."""
        entries = np.minimum(counts.data, MOST_OF_A_GENE), look_up(pa.array(self.arms), counts.indices), counts.indptr
        return sparse.csr_matrix(entries, (counts.shape[0], len(self.arm_names))).toarray()

    @cached_property
    def on_arms(self) -> np.ndarray:
        """Common genes × arms, with a 1 at each gene's arm."""
        return np.eye(len(self.arm_names), dtype=np.float32)[self.arms]

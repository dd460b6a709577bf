"""Cell Ranger's HDF5 matrices, of version 2 and later. Space Ranger, Xenium and CellBender write the same."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.formats.expression import Expression, Slot, check_size, decode_array, obs_from_ids
from lakeloc.cells.store.matrices import Compressed


def genome_groups(root: Any) -> list[str]:
    """Returns the names of the groups that hold a 10x matrix: one for each genome in version 2, and later just one."""
    return [name for name, node in root.items() if not hasattr(node, "dtype") and {"barcodes", "indptr"} <= set(node)]


def read_10x_h5(root: Any) -> Expression:
    """Returns the expression in a 10x HDF5 file, with the genes of all its genomes side by side."""
    genomes = genome_groups(root)
    groups = [root[genome] for genome in genomes]
    tables = [_read_features(genome, group) for genome, group in zip(genomes, groups, strict=True)]
    matrices = [_open_matrix(group, len(table)) for group, table in zip(groups, tables, strict=True)]
    barcodes = groups[0]["barcodes"]
    var = pd.concat(tables)
    check_size(len(barcodes), len(var))

    if any(not np.array_equal(group["barcodes"], barcodes) for group in groups[1:]):
        # Cell Ranger 2 filters each genome's barcodes on their own, so the genomes hold different cells.
        barcodes_by_genome = [decode_array(group["barcodes"][:]) for group in groups]
        barcodes = pd.Index(np.concatenate(barcodes_by_genome)).unique()
        matrices = [
            _scatter_rows(matrix, barcodes.get_indexer(genome_barcodes), len(barcodes))
            for matrix, genome_barcodes in zip(matrices, barcodes_by_genome, strict=True)
        ]

    slot = Slot("X", var, lambda: _SideBySide(matrices) if len(matrices) > 1 else matrices[0])
    read_ids = obs_from_ids(barcodes)
    chemistry = str(decode_array(np.ravel(root.attrs.get("chemistry_description", "")))[0])
    of_spots = {"assay": chemistry} if chemistry.startswith(("Visium", "Spatial")) else {}
    return Expression("10x HDF5", len(barcodes), [slot], lambda start, stop: read_ids(start, stop).assign(**of_spots))


def _scatter_rows(matrix: Compressed, positions: np.ndarray, n_rows: int) -> Compressed:
    """Returns a matrix of `n_rows` in memory, with the given one's rows at these positions and zeros elsewhere."""
    entries = matrix.rows(0, len(positions)).tocoo()
    scattered = sparse.csr_matrix((entries.data, (positions[entries.row], entries.col)), (n_rows, matrix.shape[1]))
    return Compressed(scattered.data, scattered.indices, scattered.indptr, scattered.shape)


def _read_features(genome: str, group: Any) -> pd.DataFrame:
    """Reads one group's table of features, indexed by name."""
    if "features" in group:
        features = group["features"]
        fields = {name: features[name] for name in ("name", "id", "feature_type", "genome") if name in features}
    else:
        fields = {"name": group["gene_names"], "id": group["genes"], "genome": [genome] * len(group["genes"])}
    columns = {name: decode_array(values[:]) for name, values in fields.items()}
    return pd.DataFrame(columns).set_index("name")


def _open_matrix(group: Any, n_features: int) -> Compressed:
    """Opens one group's matrix. The file has CSC of genes × cells, which is CSR of cells × genes."""
    shape = (len(group["barcodes"]), n_features)
    return Compressed(group["data"], group["indices"], group["indptr"], shape)


class _SideBySide:
    """Several matrices of the same cells, read as one with all their genes."""

    def __init__(self, matrices: list[Compressed]) -> None:
        self.matrices = matrices
        n_cells = matrices[0].shape[0]
        n_genes = sum(matrix.shape[1] for matrix in matrices)
        self.shape = (n_cells, n_genes)

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        return sparse.hstack([matrix.rows(start, stop) for matrix in self.matrices], "csr")

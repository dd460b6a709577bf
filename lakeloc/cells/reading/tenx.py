"""Cell Ranger's matrices, versions 2 and 3: HDF5, and Matrix Market with its two lists."""

import gzip
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mminfo

from lakeloc.cells.reading.expression import Expression, Slot, check_size, decoded, only_ids
from lakeloc.cells.reading.matrices import Compressed, Transposed
from lakeloc.contracts import InputError, short_list

MATRIX_NAME = re.compile(r"(.*?)matrix\.mtx(\.gz)?", re.IGNORECASE)
ENTRIES_AT_ONCE = 4_000_000


def genome_groups(root: Any) -> list[str]:
    return [name for name, node in root.items() if not hasattr(node, "dtype") and {"barcodes", "indptr"} <= set(node)]


def read_10x_h5(root: Any) -> Expression:
    groups = {name: root[name] for name in genome_groups(root)}
    tables = [_features(name, group) for name, group in groups.items()]
    matrices = [_matrix(group, len(table)) for group, table in zip(groups.values(), tables, strict=True)]
    barcodes, var = next(iter(groups.values()))["barcodes"], pd.concat(tables)
    check_size(len(barcodes), len(var))
    if any(not np.array_equal(group["barcodes"], barcodes) for group in list(groups.values())[1:]):
        # Cell Ranger 2 filters each genome's barcodes on their own, so the genomes hold different cells.
        ids = [decoded(group["barcodes"][:]) for group in groups.values()]
        barcodes = pd.Index(np.concatenate(ids)).unique()
        matrices = list(map(partial(_spread, len(barcodes)), matrices, map(barcodes.get_indexer, ids)))
    return Expression("10x HDF5", len(barcodes), [Slot("X", var, lambda: _SideBySide(matrices))], only_ids(barcodes))


def _spread(n_rows: int, matrix: Compressed, rows: np.ndarray) -> Compressed:
    entries = matrix.rows(0, len(rows)).tocoo()
    spread = sparse.csr_matrix((entries.data, (rows[entries.row], entries.col)), (n_rows, matrix.shape[1]))
    return Compressed(spread.data, spread.indices, spread.indptr, spread.shape)


def _features(genome: str, group: Any) -> pd.DataFrame:
    if "features" in group:
        features = group["features"]
        fields = {name: features[name] for name in ("name", "id", "feature_type", "genome") if name in features}
    else:
        fields = {"name": group["gene_names"], "id": group["genes"], "genome": [genome] * len(group["genes"])}
    return pd.DataFrame({name: decoded(values[:]) for name, values in fields.items()}).set_index("name")


def _matrix(group: Any, n_features: int) -> Compressed:
    # Stored as CSC of genes × cells, which is CSR of cells × genes.
    return Compressed(group["data"], group["indices"], group["indptr"], (len(group["barcodes"]), n_features))


class _SideBySide:
    def __init__(self, matrices: list[Compressed]) -> None:
        self.matrices = matrices
        self.shape = matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices)

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        return sparse.hstack([matrix.rows(start, stop) for matrix in self.matrices], "csr")


def companion_names(matrix_name: str) -> dict[str, list[str]]:
    """The names that the lists beside a matrix may have. GEO puts the sample's name before all three."""
    match = MATRIX_NAME.fullmatch(matrix_name)
    stems = {"barcodes": ["barcodes"], "features": ["features", "genes"]}
    prefix = match[1] if match else ""
    return {role: [f"{prefix}{stem}.tsv{gz}" for stem in stems[role] for gz in (".gz", "")] for role in stems}


def read_10x_mtx(path: Path, scratch: Path) -> Expression:
    lists = {}
    for role, names in companion_names(path.name).items():
        found = next((path.with_name(name) for name in names if path.with_name(name).exists()), None)
        if found is None:
            raise InputError(f"its list of {role} is missing. Put one of these beside it: {short_list(names)}.")
        lists[role] = pd.read_csv(found, sep="\t", header=None, dtype=str, na_filter=False, encoding="utf-8-sig")
    barcodes, features = lists["barcodes"][0].to_numpy(), lists["features"].iloc[:, :3]
    features.columns = ["id", "name", "feature_type"][: features.shape[1]]
    var = features.set_index("name" if "name" in features else "id")
    n_rows, n_columns, n_entries, *_ = mminfo(path)
    check_size(len(barcodes), len(var))
    if sorted((n_rows, n_columns)) != sorted((len(var), len(barcodes))):
        listed = f"its lists have {len(var):,} features and {len(barcodes):,} barcodes"
        raise InputError(f"the matrix is {n_rows:,} × {n_columns:,}, but {listed}. Use the three files of one run.")

    def entries() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        seen = 0
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            next(line for line in file if not line.startswith(b"%"))  # the size line
            types = {0: np.int64, 1: np.int64, 2: np.float32}
            chunks = pd.read_csv(file, sep=r"\s+", names=list(types), dtype=types, chunksize=ENTRIES_AT_ONCE)
            for chunk in chunks:
                rows, columns = chunk[0].to_numpy() - 1, chunk[1].to_numpy() - 1
                if not ((rows >= 0) & (rows < n_rows) & (columns >= 0) & (columns < n_columns)).all():
                    raise ValueError("an entry lies outside the matrix")
                seen += len(chunk)
                genes, cells = (rows, columns) if n_rows == len(var) else (columns, rows)
                yield cells, genes, chunk[2].to_numpy()
        if seen != n_entries:
            raise ValueError(f"it has {seen:,} of its {n_entries:,} entries")

    opener = cache(lambda: Transposed(entries(), scratch / "entries").with_shape(len(barcodes), len(var)))
    return Expression("10x Matrix Market", len(barcodes), [Slot("X", var, opener)], only_ids(barcodes))

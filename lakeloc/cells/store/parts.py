"""Stored cells. A part is an AnnData in sharded Zarr v3, a Parquet index of its metadata, and its list of genes."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lakeloc import storage
from lakeloc.cells.biology.gene_tables import ensembl_id
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.columns import Vectors, in_batches, look_up, merge_columns, move_columns, take_rows
from lakeloc.cells.store.elements import element_files, encoding
from lakeloc.cells.store.links import read_span
from lakeloc.cells.store.records import CellPart, Link
from lakeloc.cells.store.shards import Shard, group_files, vector_files
from lakeloc.lake.records.datasets import read_index
from lakeloc.lake.root import Lake
from lakeloc.storage.checksums import Contents, checksum, damaged, folder_checksum, read_checked, read_folder
from lakeloc.storage.parquet import parquet_bytes, parse_parquet

FORMAT_VERSION = 2
VECTORS = ("X/data", "X/indices", "X/indptr")
LINK_VECTORS = ("rows", "genes", "genes_per_cell")


@dataclass(frozen=True)
class Cells:
    """Some cells' values as they were stored: linear, or logarithms to `log_base`."""

    matrix: sparse.csr_matrix
    log_base: float | None

    def totals(self) -> np.ndarray:
        """Returns the sum of each cell's linear values."""
        n_genes = self.matrix.shape[1]
        linear = self.onto(np.arange(n_genes), n_genes) if self.log_base else self.matrix
        return (linear @ np.ones(n_genes, np.float32)).astype(np.float32)

    def onto(self, positions: np.ndarray, width: int) -> sparse.csr_matrix:
        """Returns linear values, with each gene that has a position in that column. Duplicates are summed."""
        matrix = self.matrix
        return _linear_onto((matrix.data, matrix.indices, matrix.indptr), self.log_base, positions, width)


def _linear_onto(vectors: Vectors, log_base: float | None, positions: np.ndarray, width: int) -> sparse.csr_matrix:
    # First in the file's order of genes, in which it shows whether a cell lists one twice.
    kept = np.flatnonzero(positions >= 0)
    ranks = np.full(len(positions), -1, np.int32)
    ranks[kept] = np.arange(len(kept))
    narrow = move_columns(vectors, ranks, len(kept))
    if log_base:
        narrow.data = np.expm1(narrow.data * np.float32(math.log(log_base)))
    narrow.sum_duplicates()

    narrow = merge_columns(narrow, positions[kept])
    columns = pa.array(positions[kept], pa.int32())
    for indices in in_batches(narrow.indices):
        indices[:] = look_up(columns, indices)
    return sparse.csr_matrix((narrow.data, narrow.indices, narrow.indptr), (narrow.shape[0], width))


@dataclass(frozen=True)
class LinkedCells:
    """Cells whose values stay in a user's file: which of a link's rows and which of the file's genes they have."""

    link: Link
    rows: np.ndarray
    genes: np.ndarray
    genes_per_cell: np.ndarray


def _smallest_exact_type(values: np.ndarray) -> np.dtype:
    """Returns for counts the smallest integer type that holds them, and for other values their own."""
    largest = 0
    for batch in in_batches(values):
        largest = max(largest, batch.max())
        if largest >= 2**32 or batch.min() < 0 or (np.rint(batch) != batch).any():
            return values.dtype
    return np.min_scalar_type(int(largest))


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns a copy of a data frame that AnnData can write, with safe names and with text as categories."""
    columns: dict[str, Any] = {}
    for name, column in frame.items():
        key = storable_key(str(name))
        while key in columns:
            key += "_"
        if column.dtype == object:
            column = column.map(str, na_action="ignore").astype("category")
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.remove_unused_categories()
            if column.cat.categories.empty:
                column = column.cat.set_categories([""])
        columns[key] = column.array
    return pd.DataFrame(columns, frame.index.rename(None))


def storable_key(name: str) -> str:
    """Returns a column's name without what would break the path that it becomes in Zarr and HDF5."""
    key = re.sub(r"[/\\\x00-\x1f]", "_", name)[:200]
    return f"{key}_" if key.strip(".") in ("", "_index", "zarr.json") else key


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Returns a table with these columns replaced, or added at its end."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def rows_of(table: pa.Table, wanted: np.ndarray) -> pa.Table:
    """Returns the rows whose column `row` has these numbers, with nulls for a number that it lacks.

    The numbers mostly ascend, so a search is several times as fast as Arrow's hashing.
    """
    numbers = table["row"].to_numpy()
    if np.array_equal(numbers, wanted):
        return table
    if not len(numbers):
        return table.take(pa.nulls(len(wanted), pa.int64()))
    order = np.argsort(numbers, kind="stable")
    positions = order.take(np.searchsorted(numbers[order], wanted), mode="clip")
    return table.take(pa.array(positions, mask=numbers[positions] != wanted))


def write_table(lake: Lake, path: str, table: pa.Table) -> dict[str, int]:
    """Writes a new Parquet file, and returns its checksum by its path."""
    content = parquet_bytes(table)
    lake.write_new({path: content})
    return {path: checksum(content)}


def read_whole_index(lake: Lake, part: CellPart) -> pa.Table:
    """Reads every column of a part's index, with those that only the manifest gives it."""
    url = lake.url(part.index)
    index = parse_parquet(read_checked(url, part.checksums.get(part.index)), url)
    added = [name for name in part.constants | part.copied_columns if name not in index.column_names]
    if not added:
        return index
    return with_columns(index, dict(zip(added, read_index(lake, part, added).columns, strict=True)))


def write_genes(lake: Lake, path: str, names: list[str], ids: list[str | None], genes: Genes) -> dict[str, int]:
    """Writes a list of genes with their names and Ensembl ids in the file, and returns its checksum by its path."""
    columns = {"name": names, "symbol": genes.symbols, "alias": genes.aliases, "id": pa.array(ids, pa.string())}
    return write_table(lake, path, pa.table(columns))


def read_gene_names(lake: Lake, part: CellPart) -> tuple[list[str], list[str | None]]:
    """Reads the names of a part's genes as its file had them, and their Ensembl ids."""
    url = lake.url(part.genes)
    table = parse_parquet(read_checked(url, part.checksums.get(part.genes)), url)
    names = table["name"].to_pylist()
    return names, table["id"].to_pylist() if "id" in table.column_names else list(map(ensembl_id, names))


def read_genes(lake: Lake, part: CellPart) -> Genes:
    """Reads the genes that a part's cells were measured on."""
    return _read_genes(lake.url(part.genes), part.checksums.get(part.genes))


@lru_cache(8)
def _read_genes(url: str, expected: int | None) -> Genes:
    table = parse_parquet(read_checked(url, expected), url)
    return Genes(table["symbol"].to_pylist(), table["alias"].to_pylist())


def write_part(
    lake: Lake,
    path: str,
    cells: Cells | LinkedCells,
    var: pd.DataFrame,
    obs: pd.DataFrame,
    obsm: dict[str, np.ndarray],
    kind: str,
) -> dict[str, int]:
    """Writes cells as an AnnData in Zarr, and returns the checksums of the folders that are read as a whole."""
    log_base = cells.log_base if isinstance(cells, Cells) else None
    facts = {"format_version": FORMAT_VERSION, "values": kind, "log_base": log_base or 0}
    embeddings = {storable_key(name): array for name, array in obsm.items()}
    files = group_files(path, encoding("anndata", "0.1.0"))
    for name, element in {"obs": storable(obs), "var": var, "obsm": embeddings, "uns": {"lakeloc": facts}}.items():
        files |= element_files(f"{path}/{name}", element)

    if isinstance(cells, Cells):
        matrix = cells.matrix
        files |= group_files(f"{path}/X", encoding("csr_matrix", "0.1.0") | {"shape": matrix.shape})
        data = matrix.data.astype(np.float32, copy=False)
        vectors = dict(zip(VECTORS, (data, matrix.indices, matrix.indptr), strict=True))
        types = {"X/data": _smallest_exact_type(data)}
        if matrix.shape[1] <= 1 << 16:
            types["X/indices"] = np.dtype(np.uint16)
    else:
        vectors = {f"uns/{name}": getattr(cells, name) for name in LINK_VECTORS}
        types = {}
    for name, values in vectors.items():
        dtype = types.get(name, np.dtype(np.int32))
        are_counts = name == "X/data" and dtype.kind == "u"
        files |= vector_files(f"{path}/{name}", values, dtype, encoding("array"), by_bit=are_counts)

    lake.write_new(files)
    folders = [path, *(f"{path}/{name}" for name in vectors), *(f"{path}/obsm/{key}" for key in embeddings)]
    return {folder: folder_checksum(_within(folder, files)) for folder in folders}


def _within(folder: str, contents: Contents) -> Contents:
    """Returns the files that lie in a folder, by their paths within it."""
    inside = [path for path in contents if path.startswith(f"{folder}/")]
    return {path.removeprefix(f"{folder}/"): contents[path] for path in inside}


def _read_shards(lake: Lake, part: CellPart, names: Iterable[str]) -> list[Shard]:
    paths = [f"{part.path}/{name}" for name in names]
    reads = (partial(Shard.read, lake.url(path), part.checksums.get(path)) for path in paths)
    return storage.call_concurrently(lake.root, *reads)


def _read_around(
    lake: Lake, part: CellPart, rows: np.ndarray, index_type: type | None = None
) -> tuple[Vectors, np.ndarray]:
    """Reads a part's values from the first of some rows to the last. Returns the rows' positions in that range too."""
    data, indices, pointers = _read_shards(lake, part, VECTORS)
    first, last = (rows.min(), rows.max()) if len(rows) else (0, -1)
    indptr = pointers.values(first, last + 2)
    span = int(indptr[0]), int(indptr[-1])
    return (data.values(*span), indices.values(*span, index_type), indptr - indptr[0]), rows - first


def read_linked(lake: Lake, part: CellPart, link: Link) -> LinkedCells:
    """Reads which of its file's cells and genes a linked part has."""
    shards = _read_shards(lake, part, (f"uns/{name}" for name in LINK_VECTORS))
    return LinkedCells(link, *(shard.values() for shard in shards))


def read_cells(lake: Lake, part: CellPart, rows: np.ndarray) -> Cells:
    """Reads the values of some of a part's rows."""
    if part.link:
        linked = read_linked(lake, part, part.link)
        matrix = read_span(part.source, part.link)
        matrix = matrix if len(rows) == matrix.shape[0] else matrix[linked.rows[rows]]
        return Cells(matrix if part.n_genes == matrix.shape[1] else matrix[:, linked.genes], part.log_base)

    (data, indices, indptr), within = _read_around(lake, part, rows, np.int32)
    matrix = sparse.csr_matrix((data, indices, indptr), (len(indptr) - 1, part.n_genes))
    if not part.checksums:
        try:
            matrix.check_format()  # scipy would crash on a gene that is out of range
        except ValueError:
            raise damaged(lake.url(part.path)) from None
    return Cells(take_rows(matrix, within), part.log_base)


def read_onto(lake: Lake, part: CellPart, rows: np.ndarray, positions: np.ndarray, width: int) -> sparse.csr_matrix:
    """Returns what `Cells.onto` gives for some of a part's rows, without making a matrix of all their genes first."""
    if part.link or not part.checksums or not len(rows) or len(rows) < np.ptp(rows) / 2:
        return read_cells(lake, part, rows).onto(positions, width)
    vectors, within = _read_around(lake, part, rows)
    return take_rows(_linear_onto(vectors, part.log_base, positions, width), within)


def count_values(lake: Lake, part: CellPart) -> int:
    """Counts a part's values that are not zero."""
    return int(genes_per_cell(lake, part).sum())


def genes_per_cell(lake: Lake, part: CellPart) -> np.ndarray:
    """Counts the genes that each cell of a part has, without reading the values."""
    if part.link:
        return read_linked(lake, part, part.link).genes_per_cell
    return np.diff(_read_shards(lake, part, ["X/indptr"])[0].values())


def has_embedding(lake: Lake, part: CellPart, key: str) -> bool:
    """Whether a part's `obsm` has an array. Only a part of format 1, which has no checksums, must be looked at."""
    path = f"{part.path}/obsm/{key}"
    return path in part.checksums if part.path in part.checksums else lake.exists(f"{path}/zarr.json")


def read_embedding(lake: Lake, part: CellPart, key: str) -> np.ndarray:
    """Reads one array of a part's `obsm`."""
    import zarr

    return zarr.open_array(_store_in_memory(lake, part, f"{part.path}/obsm/{key}"), mode="r")[:]


def _store_in_memory(lake: Lake, part: CellPart, path: str) -> Any:
    """Reads a folder of a part into a Zarr store in memory, so that a disk and S3 are read alike."""
    from zarr.core.buffer.cpu import Buffer
    from zarr.storage import MemoryStore

    contents = read_folder(lake.url(path), part.checksums.get(path))
    return MemoryStore({key: Buffer.from_bytes(content) for key, content in contents.items()})


def read_anndata_part(lake: Lake, part: CellPart, *, with_values: bool = True) -> Any:
    """Reads a whole part as an AnnData, with the metadata that it was first stored with."""
    import anndata

    with warnings.catch_warnings(action="ignore"):  # repeated ids and genes are kept as the file had them
        stored = anndata.read_zarr(_store_in_memory(lake, part, part.path))
    if with_values:
        matrix = read_cells(lake, part, np.arange(part.n_rows)).matrix if part.link else stored.X
        vectors = matrix.data, matrix.indices.astype(np.int32), matrix.indptr
        stored.X = sparse.csr_matrix(vectors, matrix.shape, np.float32)
    return stored

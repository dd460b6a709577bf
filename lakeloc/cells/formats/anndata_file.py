"""AnnData of every age, in HDF5 or Zarr. anndata's own readers load `obs`, `raw` and the layers whole."""

import uuid
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.formats.expression import Expression, Slot, check_size, decode_array
from lakeloc.cells.store.dense import Dense
from lakeloc.cells.store.in_place import open_vector
from lakeloc.cells.store.matrices import Compressed, Entries, Matrix, Transposed
from lakeloc.errors import InputError

ENTRIES_AT_ONCE = 4_000_000
ColumnReader = Callable[[slice], Any]
"""Returns a column's values for a slice of rows."""


def read_anndata(root: Any, format_name: str, scratch: Path) -> Expression:
    """Returns the expression in an HDF5 or Zarr group, with a slot for X, for raw.X and for each layer."""
    if "obs" not in root or "var" not in root:
        raise InputError("it is neither AnnData, 10x nor loom: it has no obs and var. Save it with `write_h5ad`.")
    obs = LazyFrame(root, "obs")
    var = LazyFrame(root, "var")

    locations = {"X": ("X", var)}
    for matrix_path, var_path in (("raw/X", "raw/var"), ("raw.X", "raw.var")):
        if _has_path(root, matrix_path):
            locations["raw.X"] = (matrix_path, LazyFrame(root, var_path))
    for layer in sorted(root.get("layers", [])):
        locations[layer] = (f"layers/{layer}", var)

    slots = []
    for slot_name, (path, genes) in locations.items():
        if _has_path(root, path):
            check_size(obs.length, genes.length)
            shape = (obs.length, genes.length)
            open_matrix = cache(partial(_open_matrix, root[path], shape, scratch))
            slots.append(Slot(slot_name, genes.rows(0, genes.length), open_matrix, _is_by_cell(root[path])))
    if not slots:
        raise InputError("it has no expression matrix in X, raw.X or a layer. Save it again with its counts.")
    return Expression(format_name, obs.length, slots, obs.rows, partial(read_embeddings, root))


def _is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def _has_path(root: Any, path: str) -> bool:
    """Returns whether the group holds anything other than an encoded None at a path such as `raw/X`."""
    node = root
    for key in path.split("/"):
        if _is_array(node) or key not in node:
            return False
        node = node[key]
    return node.attrs.get("encoding-type") != "null"


class LazyFrame:
    """An `obs` or `var` table that stays in its file, and is read a range of rows at a time."""

    length: int
    index: ColumnReader
    columns: dict[str, ColumnReader]

    def __init__(self, root: Any, path: str) -> None:
        node = root[path]
        if _is_array(node):
            self._open_records(root, node)
        else:
            self._open_group(node)

    def _open_records(self, root: Any, records: Any) -> None:
        """Opens a table from before anndata 0.7, which has one record a row, and its categories in `uns`."""
        index_name, *names = records.dtype.names
        self.length = records.shape[0]
        self.index = lambda span: decode_array(records[span][index_name])
        self.columns = {name: _record_column(root, records, name) for name in names if not records.dtype[name].shape}

    def _open_group(self, group: Any) -> None:
        """Opens a table that has one array or group for each column."""
        index_name = group.attrs.get("_index", "_index")
        self.index = _group_column(group, index_name)
        self.length = _column_length(group[index_name])
        self.columns = {str(name): _group_column(group, str(name)) for name in group.attrs.get("column-order", [])}

    def rows(self, start: int, stop: int) -> pd.DataFrame:
        """Reads a range of rows, indexed by their names as text."""
        span = slice(start, stop)
        columns = {name: read_column(span) for name, read_column in self.columns.items()}
        frame = pd.DataFrame(columns, range(stop - start))
        index = pd.Index(np.asarray(self.index(span))).astype(str)
        return frame.set_axis(index)


def _column_length(node: Any) -> int:
    """Returns the number of rows of a plain, categorical or nullable column."""
    if _is_array(node):
        return node.shape[0]
    array_name = "codes" if "codes" in node else "values"
    return node[array_name].shape[0]


def _categorical_column(read_codes: ColumnReader, read_categories: ColumnReader) -> ColumnReader:
    """Returns the reader of a categorical column. The categories are read once, when first needed."""

    @cache
    def dtype() -> pd.CategoricalDtype:
        return pd.CategoricalDtype(read_categories(slice(None)))

    def read(span: slice) -> pd.Categorical:
        codes = np.maximum(read_codes(span), -1)  # R's NA is far below
        return pd.Categorical.from_codes(codes, dtype=dtype())

    return read


def _plain_column(array: Any) -> ColumnReader:
    """Returns the reader of a column that is one array."""
    return lambda span: decode_array(array[span])


def _nullable_column(group: Any) -> ColumnReader:
    """Returns the reader of a column that is stored as values and a mask of the missing ones."""

    def read(span: slice) -> pd.Series:
        values = decode_array(group["values"][span])
        is_missing = group["mask"][span]
        series = pd.Series(values if values.dtype == object else pd.array(values))
        return series.mask(is_missing)

    return read


def _record_column(root: Any, records: Any, name: str) -> ColumnReader:
    """Returns the reader of one field of a record array, as categories if `uns` lists some for it."""

    def read(span: slice) -> np.ndarray:
        return decode_array(records[span][name])

    categories_path = f"uns/{name}_categories"
    if _has_path(root, categories_path):
        return _categorical_column(read, _plain_column(root[categories_path]))
    return read


def _group_column(group: Any, name: str) -> ColumnReader:
    """Returns the reader of a group's column, whether that is plain, categorical or nullable."""
    node = group[name]
    if _is_array(node):
        categories_path = f"__categories/{name}"  # anndata 0.7
        if _has_path(group, categories_path):
            return _categorical_column(_plain_column(node), _plain_column(group[categories_path]))
        return _plain_column(node)
    if "codes" in node:
        return _categorical_column(_plain_column(node["codes"]), _group_column(node, "categories"))
    return _nullable_column(node)


def _is_by_cell(node: Any) -> bool:
    """Whether a matrix is CSR, or dense with chunks of few cells."""
    if _is_array(node):
        return len(node.shape) != 2 or Dense(node).is_by_cell
    return "csc" not in str(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format")))


def _open_matrix(node: Any, shape: tuple[int, int], scratch: Path) -> Matrix:
    """Opens a dense, CSR or CSC matrix for reading by rows. A CSC matrix is first sorted by cell, in `scratch`."""
    stored_shape = node.shape if _is_array(node) else node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    if tuple(stored_shape) != shape:
        raise InputError(f"a matrix of {tuple(stored_shape)} does not fit its {shape} cells and genes. Save it again.")
    if _is_array(node):
        return Dense(node, scratch=scratch)
    if not _is_by_cell(node):
        return Transposed(_csc_entries(node), scratch / uuid.uuid4().hex).with_shape(*shape)
    return Compressed(open_vector(node, "data"), open_vector(node, "indices"), node["indptr"], shape)


def _csc_entries(node: Any) -> Iterator[Entries]:
    """Yields the cells, genes and values of a CSC matrix, a batch at a time."""
    indptr = node["indptr"][:]
    n_entries = int(indptr[-1])
    for start in range(0, n_entries, ENTRIES_AT_ONCE):
        stop = min(start + ENTRIES_AT_ONCE, n_entries)
        entries_per_gene = np.diff(np.clip(indptr, start, stop)).astype(np.int64)
        genes = np.repeat(np.arange(len(indptr) - 1), entries_per_gene)
        yield node["indices"][start:stop], genes, node["data"][start:stop]


def read_embeddings(root: Any, start: int, stop: int) -> dict[str, np.ndarray]:
    """Reads a range of rows of each dense array in `obsm`."""
    if "obsm" not in root:
        return {}
    node = root["obsm"]
    if _is_array(node):
        records = node[start:stop]
        return {name: records[name] for name in node.dtype.names}
    return {name: node[name][start:stop] for name in node if _is_array(node[name]) and node[name].dtype.kind in "fiu"}

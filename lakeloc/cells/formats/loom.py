"""Loom: dense genes × cells, with the names under whatever attributes the writer chose."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.formats.expression import Expression, Slot, check_size, decode_array
from lakeloc.cells.store.dense import Dense
from lakeloc.lake.records.datasets import match_column

ID_ATTRIBUTES = ("CellID", "obs_names", "cell_names", "cell_name", "cell", "barcode", "barcodes", "colnames", "index")
NAME_ATTRIBUTES = ("Gene", "var_names", "gene_names")
IDS_CHECKED = 5000


def read_loom(root: Any, scratch: Path) -> Expression:
    """Returns the expression in a loom file, with a slot for its main matrix and for each layer."""
    n_genes, n_cells = root["matrix"].shape
    check_size(n_cells, n_genes)
    gene_attributes = dict(root.get("row_attrs", {}))
    cell_attributes = dict(root.get("col_attrs", {}))

    # SCope and SCENIC keep tables of scores and coordinates as attributes with several fields.
    record_arrays = {name: array for name, array in cell_attributes.items() if array.dtype.names}
    plain_arrays = {name: array for name, array in cell_attributes.items() if name not in record_arrays}

    var = _read_var(gene_attributes, n_genes)
    columns = {name: array for name, array in plain_arrays.items() if array.ndim == 1}
    id_column = _find_id_column(columns, n_cells)

    def obs(start: int, stop: int) -> pd.DataFrame:
        values = {name: decode_array(array[start:stop]) for name, array in columns.items()}
        frame = pd.DataFrame(values, range(start, stop))
        if id_column:
            frame = frame.set_index(id_column).rename_axis(None)
        return frame.rename(index=str)

    def obsm(start: int, stop: int) -> dict[str, Any]:
        arrays = {name: array[start:stop] for name, array in plain_arrays.items() if array.ndim == 2}
        arrays |= {name: np.array(records[start:stop].tolist()) for name, records in record_arrays.items()}
        return {name: array for name, array in arrays.items() if array.dtype.kind in "fiu"}

    matrices = {"X": root["matrix"], **root.get("layers", {})}
    slots = [_slot(name, var, Dense(array, genes_in_rows=True, scratch=scratch)) for name, array in matrices.items()]
    return Expression("loom", n_cells, slots, obs, obsm)


def _slot(name: str, var: pd.DataFrame, matrix: Dense) -> Slot:
    return Slot(name, var, lambda: matrix, matrix.is_by_cell)


def _read_var(attributes: dict[str, Any], n_genes: int) -> pd.DataFrame:
    """Reads the genes' attributes as a table, indexed by the one that has a usual name for genes' names."""
    columns = {
        name: decode_array(array[:]) for name, array in attributes.items() if not array.dtype.names and array.ndim == 1
    }
    var = pd.DataFrame(columns, range(n_genes))
    for wanted in NAME_ATTRIBUTES:
        if name_column := match_column(wanted, var.columns):
            return var.set_index(name_column)
    return var


def _find_id_column(columns: dict[str, Any], n_cells: int) -> str | None:
    """Returns the attribute with the cells' ids: one with a usual name, or else the first of distinct texts."""
    for wanted in ID_ATTRIBUTES:
        if id_column := match_column(wanted, columns):
            return id_column

    n_checked = min(n_cells, IDS_CHECKED)
    for name, array in columns.items():
        if array.dtype.kind in "SO" and len(set(array[:IDS_CHECKED])) == n_checked:
            return name
    return None

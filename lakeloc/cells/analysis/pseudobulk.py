"""Counts summed for each sample and type, in one pass, as PyDESeq2 and edgeR take them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lakeloc import console
from lakeloc.cells.analysis.counting import NAME, TypeCounter, group_columns
from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.cells.store.sample_names import POOLED_COLUMNS, SAMPLE, sample_columns, without_tags
from lakeloc.engine.executor import cpu_count
from lakeloc.engine.threads import map_in_threads
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import Dataset, PartRows, rows_by_part
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import factorize, infer_dtype

REMEDY = "Ingest the raw counts; --layer names their matrix."


class _CodedColumn(NamedTuple):
    """A column of metadata: each cell's position among the distinct values, or -1 for null; and those values."""

    codes: np.ndarray
    values: list[str]

    def take(self, rows: np.ndarray) -> pa.Array:
        """Returns the text in those rows."""
        values_then_null = pa.array([*self.values, None], pa.string())
        return values_then_null.take(self.codes[rows] % len(values_then_null))  # -1 becomes the last


def _read_metadata(predictions: Predictions[CellManifest]) -> dict[str, _CodedColumn]:
    """Reads the columns that cells can be grouped by: the dataset's, and the result's own `sample`."""
    dataset = predictions.dataset
    names = dataset.manifest.map_columns
    columns = dict(zip(names, dataset.categories(names).columns, strict=True))
    columns |= {name: without_tags(columns[name].cast(pa.string())) for name in sample_columns(names, POOLED_COLUMNS)}
    metadata = {name: _CodedColumn(*factorize(column)) for name, column in columns.items()}

    own = predictions.read(columns=["row", SAMPLE])
    codes, samples = factorize(own[SAMPLE])
    sample_of_row = np.full(dataset.manifest.n_rows, -1, np.int32)
    sample_of_row[own["row"].to_numpy()] = codes
    return metadata | {SAMPLE: _CodedColumn(sample_of_row, samples)}


def _group_cells(
    counter: TypeCounter, by: dict[str, _CodedColumn], where: Sequence[str]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Numbers the groups of cells that share their values in `by` and their type.

    Returns each row's group, or -1 if it is in none; and each group's key, which is those values and then the type.
    """
    group_of_row = np.full(counter.predictions.dataset.manifest.n_rows, -1, np.int32)
    group_of_key: dict[tuple[str, ...], int] = {}
    n_cells = 0
    for named in counter.named_rows([], where):
        cells = named.filter(named[NAME].is_valid())
        rows = cells["row"].to_numpy()
        n_cells += len(rows)
        key_columns = [column.take(rows) for column in by.values()]
        key_columns.append(cells[NAME])
        headers = [str(position) for position in range(len(key_columns))]
        frame = pa.table(key_columns, headers).to_pandas()
        for key, members in frame.groupby(headers).indices.items():
            group_of_row[rows[members]] = group_of_key.setdefault(key, len(group_of_key))
    counter.leave_out_ungrouped(n_cells - (group_of_row >= 0).sum(), list(by))
    return group_of_row, list(group_of_key)


def _sum_part(lake: Lake, lists: GeneLists, chosen: PartRows[CellPart]) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Returns the groups that have cells in one part, and each one's summed counts there."""
    cells = store.read_cells(lake, chosen.part, chosen.rows)
    if cells.matrix.dtype.kind == "f" and (cells.matrix.data % 1).any():
        raise InputError(f"{chosen.part.source} holds fractions, and a pseudobulk needs whole counts. {REMEDY}")

    groups, group_of_cell = np.unique(chosen.codes, return_inverse=True)
    n_cells = len(group_of_cell)
    membership = sparse.csr_matrix((np.ones(n_cells, np.int64), (group_of_cell, np.arange(n_cells))))
    return groups, membership @ lists.on_all_genes(chosen.part, cells).astype(np.int64)


def _sum_counts(
    dataset: Dataset[CellManifest], lists: GeneLists, group_of_row: np.ndarray, n_groups: int
) -> np.ndarray:
    """Returns the summed counts as a matrix of groups × genes. The parts are read in threads."""
    parts = rows_by_part(dataset.manifest.parts, group_of_row)
    totals = np.zeros((n_groups, len(lists.genes)), np.int64)
    with console.progress("Summing (parts)") as update:
        results = map_in_threads(partial(_sum_part, dataset.lake, lists), parts, cpu_count())
        for n_done, (groups, sums) in enumerate(results, start=1):
            totals[groups] += sums.toarray()
            update(n_done, len(parts))
    return totals


def _sample_level_columns(
    metadata: dict[str, _CodedColumn], by: list[str], group_of_row: np.ndarray
) -> dict[str, pd.Series]:
    """Returns each group's value in the columns that are constant within each sample. A design needs them."""
    rows = np.flatnonzero(group_of_row >= 0)
    _, group_starts = np.unique(group_of_row[rows], return_index=True)
    first_row_of_group = rows[group_starts]

    sample_keys = pd.DataFrame({name: metadata[name].codes[rows] for name in by})
    sample_of_row = sample_keys.groupby(by).ngroup().to_numpy()
    _, sample_starts = np.unique(sample_of_row, return_index=True)
    first_row_of_same_sample = rows[sample_starts][sample_of_row]

    columns = {}
    for name, column in metadata.items():
        is_constant = (column.codes[rows] == column.codes[first_row_of_same_sample]).all()
        if is_constant:
            values_then_null = np.array([*column.values, None], object)
            columns[name] = infer_dtype(pd.Series(values_then_null[column.codes[first_row_of_group]]))
    return columns


def _group_obs(
    metadata: dict[str, _CodedColumn], by: list[str], group_of_row: np.ndarray, keys: list[tuple[str, ...]]
) -> pd.DataFrame:
    """Returns the pseudobulk's `obs`: each group's key, its number of cells and its sample's metadata."""
    headers = [f"obs_{name}" if name in ("cell_type", "n_cells") else name for name in by]
    obs = pd.DataFrame(keys, columns=[*headers, "cell_type"])
    obs["n_cells"] = np.bincount(group_of_row[group_of_row >= 0])

    of_samples = _sample_level_columns(metadata, by, group_of_row)
    return obs.assign(**{name: column for name, column in of_samples.items() if name not in obs})


def _group_names(keys: list[tuple[str, ...]]) -> pd.Index:
    """Names each group after its key, and adds the groups' numbers if two names would be the same."""
    names = pd.Index(["_".join(key) for key in keys])
    if names.is_unique:
        return names
    return names + "_" + np.arange(len(names)).astype(str)


def pseudobulk(counter: TypeCounter, by: Sequence[str], where: Sequence[str] = ()) -> anndata.AnnData:
    """Sums the counts of the cells that share their values in `by` and their type: one row for each such group."""
    predictions = counter.predictions
    dataset = predictions.dataset
    for file in dataset.manifest.files:
        if file.values != "counts":
            raise InputError(f"{file.source} holds {file.values} values, and a pseudobulk needs counts. {REMEDY}")
    columns = group_columns(predictions, by, "--by")
    if not columns:
        raise InputError("--by is empty. Give it the column of samples.")

    metadata = _read_metadata(predictions)
    group_of_row, keys = _group_cells(counter, {name: metadata[name] for name in columns}, where)
    if not keys:
        raise InputError(f"No cell of {dataset} has a value in each of {', '.join(columns)}.")

    lists = GeneLists(dataset)
    totals = _sum_counts(dataset, lists, group_of_row, len(keys))

    index = _group_names(keys)
    obs = _group_obs(metadata, columns, group_of_row, keys).set_axis(index)
    var = lists.var.assign(measured_in_all=lists.measured().all(axis=1).to_numpy())
    adata = anndata.AnnData(
        totals, store.storable(obs), var, uns={"lakeloc": predictions.provenance() | counter.notes()}
    )
    return adata[np.argsort(index)].copy()

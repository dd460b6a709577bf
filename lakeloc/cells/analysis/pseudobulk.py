"""Counts summed for each sample and type, in one pass, as PyDESeq2 and edgeR take them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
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
from lakeloc.contracts import Map
from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import PartRows, rows_by_part
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import factorize, in_one_unicode_form, infer_dtype

REMEDY = "Ingest the raw counts; --layer names their matrix."
CELLS_AT_ONCE = 256  # their values stay in the processor's cache


class _CodedColumn(NamedTuple):
    """A column of metadata: each cell's position among the distinct values, or -1 for null; and those values."""

    codes: np.ndarray
    values: list[str]

    def take(self, rows: np.ndarray) -> pa.Array:
        """Returns the text in those rows."""
        values_then_null = in_one_unicode_form(pa.array([*self.values, None], pa.string()))
        return values_then_null.take(self.codes[rows] % len(values_then_null))  # -1 becomes the last


def _read_metadata(predictions: Predictions[CellManifest], names: Sequence[str]) -> dict[str, _CodedColumn]:
    """Reads those of the dataset's columns, in that order. `sample` is the result's own."""
    dataset = predictions.dataset
    stored = [name for name in names if name != SAMPLE]
    columns = dict(zip(stored, dataset.categories(stored).columns, strict=True)) if stored else {}
    columns |= {name: without_tags(columns[name].cast(pa.string())) for name in sample_columns(stored, POOLED_COLUMNS)}
    metadata = {name: _CodedColumn(*factorize(column)) for name, column in columns.items()}

    if SAMPLE in names:
        own = predictions.read(columns=["row", SAMPLE])
        codes, samples = factorize(own[SAMPLE])
        sample_of_row = np.full(dataset.manifest.n_rows, -1, np.int32)
        sample_of_row[own["row"].to_numpy()] = codes
        metadata[SAMPLE] = _CodedColumn(sample_of_row, samples)
    return {name: metadata[name] for name in names}


def _group_cells(
    counter: TypeCounter, by: dict[str, _CodedColumn], where: Sequence[str]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Numbers the groups of cells that share their values in `by` and their type, in the order of their names.

    Returns each row's group, or -1 if it is in none; and each group's key, which is those values and then the type.
    """
    dataset = counter.predictions.dataset
    group_of_row = np.full(dataset.manifest.n_rows, -1, np.int32)
    group_of_key: dict[tuple[str, ...], int] = {}
    n_cells = 0
    for named in counter.named_rows([], where):
        cells = named.filter(named[NAME].is_valid())
        rows = cells["row"].to_numpy()
        n_cells += len(rows)
        key_columns = [*(column.take(rows) for column in by.values()), cells[NAME]]
        headers = [str(position) for position in range(len(key_columns))]
        frame = pa.table(key_columns, headers).to_pandas()
        for key, members in frame.groupby(headers).indices.items():
            group_of_row[rows[members]] = group_of_key.setdefault(key, len(group_of_key))
    counter.leave_out_ungrouped(n_cells - (group_of_row >= 0).sum(), list(by))
    if not group_of_key:
        raise InputError(f"No cell of {dataset} has a value in each of {', '.join(by)}.")

    keys = sorted(group_of_key, key="_".join)
    rank_of_group = np.argsort([group_of_key[key] for key in keys]).astype(np.int32)
    return np.where(group_of_row >= 0, rank_of_group[group_of_row], -1), keys


def _sum_part(lake: Lake, chosen: PartRows[CellPart]) -> pa.Table:
    """Returns each `group` of one part with its `counts`, summed for the genes of the part's `gene_list`."""
    span = np.arange(chosen.rows[0], chosen.rows[-1] + 1)  # to leave cells out would copy all the others
    matrix = store.read_cells(lake, chosen.part, span).matrix
    groups, codes = np.unique(chosen.codes, return_inverse=True)
    largest_sum = len(span) * int(matrix.data.max(initial=1))
    sums: np.ndarray = np.zeros((len(groups), matrix.shape[1]), np.uint32 if largest_sum < 2**32 else np.int64)

    for cells in np.array_split(np.argsort(codes), math.ceil(len(codes) / CELLS_AT_ONCE)):
        values = matrix[chosen.rows[cells] - span[0]]
        counts = values.data.astype(sums.dtype)
        if values.dtype.kind == "f" and not np.array_equal(counts, values.data):
            raise InputError(f"{chosen.part.source} holds fractions, and a pseudobulk needs whole counts. {REMEDY}")

        # A group's cells become one row, whose repeated genes add up. A product of matrices takes twice as long.
        present, firsts = np.unique(codes[cells], return_index=True)
        pointers = values.indptr[np.append(firsts, len(cells))]
        sums[present] += sparse.csr_matrix((counts, values.indices, pointers), (len(present), sums.shape[1])).toarray()

    rows = pa.LargeListArray.from_arrays(sums.shape[1] * np.arange(len(groups) + 1), sums.ravel().astype(np.int64))
    return pa.table({"group": groups, "gene_list": [chosen.part.gene_list] * len(groups), "counts": rows})


@dataclass(frozen=True)
class Sums:
    """The summed counts of each group: the cells that share their type, and their values in some columns."""

    keys: list[tuple[str, ...]]
    """Each group's values in those columns, and then its type."""
    group_of_row: np.ndarray
    """For each row of the dataset, or -1 if it is in no group."""
    counts: np.ndarray
    """Groups × genes."""
    var: pd.DataFrame
    metadata: dict[str, _CodedColumn]
    """The columns that the cells were grouped by."""

    @classmethod
    def of(cls, counter: TypeCounter, by: Sequence[str], where: Sequence[str], map_ranges: Map) -> "Sums":
        """Sums a result's cells, with a task for each part. Refuses values that are not counts."""
        dataset = counter.predictions.dataset
        metadata = _read_metadata(counter.predictions, by)
        group_of_row, keys = _group_cells(counter, metadata, where)
        parts = rows_by_part(dataset.manifest.parts, group_of_row)
        sources = {chosen.part.source for chosen in parts}
        for file in dataset.manifest.files:
            if file.source in sources and file.values != "counts":
                raise InputError(f"{file.source} holds {file.values} values, and a pseudobulk needs counts. {REMEDY}")

        lists = GeneLists(dataset)
        counts = np.zeros((len(keys), len(lists.genes)), np.int64)
        with console.progress("Summing (parts)") as update:
            results = map_ranges(partial(_sum_part, dataset.lake), parts)
            for n_done, sums in enumerate(results, start=1):
                for group, gene_list, of_genes in zip(*sums.columns, strict=True):
                    genes = lists.positions[gene_list.as_py()]
                    np.add.at(counts[group.as_py()], genes[genes >= 0], of_genes.values.to_numpy()[genes >= 0])
                update(n_done, len(parts))

        measured = lists.measured()[list({chosen.part.gene_list for chosen in parts})]
        var = lists.var.assign(measured_in_all=measured.all(axis=1).to_numpy())
        return cls(keys, group_of_row, counts, var, metadata)

    @property
    def n_cells(self) -> np.ndarray:
        return np.bincount(self.group_of_row[self.group_of_row >= 0])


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


def _group_obs(predictions: Predictions[CellManifest], by: list[str], sums: Sums) -> pd.DataFrame:
    """Returns the pseudobulk's `obs`: each group's key, its number of cells and its sample's metadata."""
    headers = [f"obs_{name}" if name in ("cell_type", "n_cells") else name for name in by]
    obs = pd.DataFrame(sums.keys, columns=[*headers, "cell_type"])
    obs["n_cells"] = sums.n_cells

    others = [name for name in dict.fromkeys([*predictions.dataset.manifest.map_columns, SAMPLE]) if name not in by]
    metadata = sums.metadata | _read_metadata(predictions, others)
    of_samples = _sample_level_columns(metadata, by, sums.group_of_row)
    return obs.assign(**{name: column for name, column in of_samples.items() if name not in obs})


def _group_names(keys: list[tuple[str, ...]]) -> pd.Index:
    """Names each group after its key, and adds the groups' numbers if two names would be the same."""
    names = pd.Index(["_".join(key) for key in keys])
    if names.is_unique:
        return names
    return names + "_" + np.arange(len(names)).astype(str)


def pseudobulk(counter: TypeCounter, by: Sequence[str], where: Sequence[str], map_ranges: Map) -> anndata.AnnData:
    """Sums the counts of the cells that share their values in `by` and their type: one row for each such group."""
    predictions = counter.predictions
    columns = group_columns(predictions, by, "--by")
    if not columns:
        raise InputError("--by is empty. Give it the column of samples.")

    sums = Sums.of(counter, columns, where, map_ranges)
    obs = _group_obs(predictions, columns, sums).set_axis(_group_names(sums.keys))
    notes = predictions.provenance() | counter.notes()
    return anndata.AnnData(sums.counts, store.storable(obs), sums.var, uns={"lakeloc": notes})

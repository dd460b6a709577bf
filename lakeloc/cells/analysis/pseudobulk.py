"""Counts summed for each sample and type, in one pass, as PyDESeq2 and edgeR take them."""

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


class _CodedColumn(NamedTuple):
    """A column of metadata: each cell's position among the distinct values, or -1 for null; and those values."""

    codes: np.ndarray
    values: list[str]

    def take(self, rows: np.ndarray) -> pa.Array:
        """Returns the text in those rows."""
        values_then_null = in_one_unicode_form(pa.array([*self.values, None], pa.string()))
        return values_then_null.take(self.codes[rows] % len(values_then_null))  # -1 becomes the last


def _read_metadata(predictions: Predictions[CellManifest], names: Sequence[str]) -> dict[str, _CodedColumn]:
    """Reads those of the dataset's columns, and the result's own `sample`."""
    dataset = predictions.dataset
    stored = [name for name in dataset.manifest.map_columns if name in names]
    columns = dict(zip(stored, dataset.categories(stored).columns, strict=True))
    columns |= {name: without_tags(columns[name].cast(pa.string())) for name in sample_columns(stored, POOLED_COLUMNS)}
    metadata = {name: _CodedColumn(*factorize(column)) for name, column in columns.items()}

    own = predictions.read(columns=["row", SAMPLE])
    codes, samples = factorize(own[SAMPLE])
    sample_of_row = np.full(dataset.manifest.n_rows, -1, np.int32)
    sample_of_row[own["row"].to_numpy()] = codes
    return metadata | {SAMPLE: _CodedColumn(sample_of_row, samples)}


def _group_cells(
    counter: TypeCounter, by: Sequence[str], where: Sequence[str]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Numbers the groups of cells that share their values in `by` and their type, in the order of their names.

    Returns each row's group, or -1 if it is in none; and each group's key, which is those values and then the type.
    """
    dataset = counter.predictions.dataset
    metadata = _read_metadata(counter.predictions, by)
    group_of_row = np.full(dataset.manifest.n_rows, -1, np.int32)
    group_of_key: dict[tuple[str, ...], int] = {}
    n_cells = 0
    for named in counter.named_rows([], where):
        cells = named.filter(named[NAME].is_valid())
        rows = cells["row"].to_numpy()
        n_cells += len(rows)
        key_columns = [*(metadata[name].take(rows) for name in by), cells[NAME]]
        headers = [str(position) for position in range(len(key_columns))]
        frame = pa.table(key_columns, headers).to_pandas()
        for key, members in frame.groupby(headers).indices.items():
            group_of_row[rows[members]] = group_of_key.setdefault(key, len(group_of_key))
    counter.leave_out_ungrouped(n_cells - (group_of_row >= 0).sum(), by)
    if not group_of_key:
        raise InputError(f"No cell of {dataset} has a value in each of {', '.join(by)}.")

    keys = sorted(group_of_key, key="_".join)
    rank_of_group = np.argsort([group_of_key[key] for key in keys]).astype(np.int32)
    return np.where(group_of_row >= 0, rank_of_group[group_of_row], -1), keys


def _sum_part(lake: Lake, positions: dict[str, np.ndarray], chosen: PartRows[CellPart]) -> pa.Table:
    """Returns the summed `count` of each `group` and `gene` in one part. Only these few sums change their columns."""
    span = np.arange(chosen.rows[0], chosen.rows[-1] + 1)  # to leave cells out would copy all the others
    counts = store.read_cells(lake, chosen.part, span).matrix
    if counts.dtype.kind == "f":
        whole = counts.data.astype(np.int64)
        if not np.array_equal(whole, counts.data):
            raise InputError(f"{chosen.part.source} holds fractions, and a pseudobulk needs whole counts. {REMEDY}")
        counts.data = whole

    largest_sum = len(span) * int(counts.data.max(initial=1))
    ones = np.ones(len(chosen.rows), np.min_scalar_type(largest_sum))  # scipy copies the counts into this type
    membership = sparse.csr_matrix((ones, (chosen.codes, chosen.rows - span[0])))
    sums = (membership @ counts).tocoo()
    genes = positions[chosen.part.gene_list][sums.col]
    return pa.table({"group": sums.row, "gene": genes, "count": sums.data.astype(np.int64)}).filter(genes >= 0)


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

    @classmethod
    def of(cls, counter: TypeCounter, by: Sequence[str], where: Sequence[str], map_ranges: Map) -> "Sums":
        """Sums a result's cells, with a task for each part. Refuses values that are not counts."""
        dataset = counter.predictions.dataset
        group_of_row, keys = _group_cells(counter, by, where)
        parts = rows_by_part(dataset.manifest.parts, group_of_row)
        sources = {chosen.part.source for chosen in parts}
        for file in dataset.manifest.files:
            if file.source in sources and file.values != "counts":
                raise InputError(f"{file.source} holds {file.values} values, and a pseudobulk needs counts. {REMEDY}")

        lists = GeneLists(dataset)
        counts = np.zeros((len(keys), len(lists.genes)), np.int64)
        with console.progress("Summing (parts)") as update:
            results = map_ranges(partial(_sum_part, dataset.lake, lists.positions), parts)
            for n_done, sums in enumerate(results, start=1):
                places = np.ravel_multi_index((sums["group"].to_numpy(), sums["gene"].to_numpy()), counts.shape)
                np.add.at(counts.ravel(), places, sums["count"].to_numpy())
                update(n_done, len(parts))

        measured = lists.measured()[list({chosen.part.gene_list for chosen in parts})]
        return cls(keys, group_of_row, counts, lists.var.assign(measured_in_all=measured.all(axis=1).to_numpy()))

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

    metadata = _read_metadata(predictions, predictions.dataset.manifest.map_columns)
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

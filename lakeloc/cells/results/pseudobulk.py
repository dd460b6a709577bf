"""Counts summed for each sample and type, in one pass, as PyDESeq2 and edgeR take them."""

from collections.abc import Sequence
from functools import partial

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lakeloc import console
from lakeloc.cells.results.composition import TypeNames, group_columns
from lakeloc.cells.results.gene_lists import GeneLists
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.contracts import InputError
from lakeloc.engine.executor import cores
from lakeloc.engine.threads import in_threads
from lakeloc.lake import storage
from lakeloc.lake.datasets import PartRows, rows_by_part
from lakeloc.lake.root import Lake
from lakeloc.results.export import require_new_file
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import codes, typed

REMEDY = "Ingest the raw counts; --layer names their matrix."


def _sums(lake: Lake, lists: GeneLists, own: PartRows[CellPart]) -> tuple[np.ndarray, sparse.csr_matrix]:
    cells = store.read_cells(lake, own.part, own.rows)
    if cells.matrix.dtype.kind == "f" and (cells.matrix.data % 1).any():
        raise InputError(f"{own.part.source} holds fractions, and a pseudobulk needs whole counts. {REMEDY}")
    groups, members = np.unique(own.codes, return_inverse=True)
    adding = sparse.csr_matrix((np.ones(len(members), np.int64), (members, np.arange(len(members)))))
    return groups, adding @ lists.on_all_genes(own.part, cells).astype(np.int64)


def pseudobulk(
    predictions: Predictions[CellManifest], by: Sequence[str], names: TypeNames, where: Sequence[str] = ()
) -> anndata.AnnData:
    dataset, manifest = predictions.dataset, predictions.dataset.manifest
    if other := next((file for file in manifest.files if file.values != "counts"), None):
        raise InputError(f"{other.source} holds {other.values} values, and a pseudobulk needs counts. {REMEDY}")
    if not (columns := group_columns(predictions, by, "--by")):
        raise InputError("--by is empty. Give it the column of samples.")
    metadata = {
        name: codes(column)
        for name, column in zip(manifest.map_columns, dataset.categories(manifest.map_columns).columns, strict=True)
    }
    group_of_row, numbers = np.full(manifest.n_rows, -1, np.int32), dict[tuple[str, ...], int]()
    for rows in predictions.selected(["row", *names.columns], where):
        own = rows["row"].to_numpy()
        keys = [
            pa.array([*metadata[name][1], None], pa.string()).take(
                metadata[name][0][own] % (len(metadata[name][1]) + 1)
            )
            for name in columns
        ]
        frame = pa.table([*keys, names(rows)], list(map(str, range(len(keys) + 1)))).to_pandas()
        for key, members in frame.groupby(list(frame.columns)).indices.items():
            group_of_row[own[members]] = numbers.setdefault(key, len(numbers))
    if not numbers:
        raise InputError(f"No cell of {dataset} has a value in each of {', '.join(columns)}.")

    lists, chosen = GeneLists(dataset), rows_by_part(manifest.parts, group_of_row)
    totals = np.zeros((len(numbers), len(lists.genes)), np.int64)
    with console.progress("Summing (parts)") as update:
        for done, (groups, sums) in enumerate(
            in_threads(partial(_sums, dataset.lake, lists), chosen, cores()), start=1
        ):
            totals[groups] += sums.toarray()
            update(done, len(chosen))

    obs = pd.DataFrame(
        list(numbers),
        columns=[*(f"obs_{name}" if name in ("cell_type", "n_cells") else name for name in columns), "cell_type"],
    )
    index = pd.Index(["_".join(key) for key in numbers])
    obs["n_cells"] = np.bincount(group_of_row[group_of_row >= 0])
    obs = obs.assign(
        **{name: each for name, each in _of_whole_samples(metadata, columns, group_of_row).items() if name not in obs}
    )
    index = index if index.is_unique else index + "_" + np.arange(len(index)).astype(str)
    var = lists.var.assign(measured_in_all=lists.measured().all(axis=1).to_numpy())
    return anndata.AnnData(totals, store.storable(obs.set_axis(index)), var)[np.argsort(index)].copy()


def _of_whole_samples(
    metadata: dict[str, tuple[np.ndarray, list[str]]], by: list[str], group_of_row: np.ndarray
) -> dict[str, pd.Series]:
    """The columns that have one value in each sample, such as its condition: a design needs them."""
    kept = np.flatnonzero(group_of_row >= 0)
    firsts = kept[np.unique(group_of_row[kept], return_index=True)[1]]
    samples = pd.DataFrame({name: metadata[name][0][kept] for name in by}).groupby(by).ngroup().to_numpy()
    one_of_each = kept[np.unique(samples, return_index=True)[1]][samples]
    constant = {name: each for name, each in metadata.items() if (each[0][kept] == each[0][one_of_each]).all()}
    return {
        name: typed(pd.Series(np.array([*values, None], object)[found[firsts]]))
        for name, (found, values) in constant.items()
    }


def write_pseudobulk(
    predictions: Predictions[CellManifest], by: Sequence[str], names: TypeNames, where: Sequence[str], target: str
) -> None:
    if not target.lower().endswith(".h5ad"):
        raise InputError(f"{target}: give --to a name that ends in .h5ad.")
    require_new_file(target, predictions.dataset.manifest.sources)
    adata = pseudobulk(predictions, by, names, where)
    adata.uns["lakeloc"] = predictions.provenance()
    with storage.creating(target) as draft, anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(draft)

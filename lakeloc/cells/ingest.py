"""One expression file, from its reader to parts of a dataset, a block of cells at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells import labels as labelling
from lakeloc.cells import store
from lakeloc.cells.genes.features import read_features
from lakeloc.cells.labels import LabelTable
from lakeloc.cells.layouts import Item, tissue_of
from lakeloc.cells.readers.expression import Expression
from lakeloc.cells.readers.opening import blaming
from lakeloc.cells.values import check_values, choose_slot
from lakeloc.contracts import InputError, some
from lakeloc.lake.datasets import LABEL, match_column, require_column
from lakeloc.lake.root import Lake, parquet_bytes
from lakeloc.spec import IngestCells
from lakeloc.tabular import conditions
from lakeloc.tabular.sheets import unused_map
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP, as_text

ENTRIES_A_PART = 16_000_000
ROWS_OF_IDS_AT_ONCE = 100_000


@dataclass
class Tally:
    """What a file's cells add up to."""

    labels: Counter[str] = field(default_factory=Counter)
    ontology_ids: dict[str, str] = field(default_factory=dict)
    values: dict[str, set[str]] = field(default_factory=dict)
    """Each column's values, until there are too many for the `obs` map."""
    n_cells: int = 0
    n_empty: int = 0

    def add(self, index: pa.Table) -> None:
        self.n_cells += index.num_rows
        self.n_empty += index.num_rows - index[store.EMPTY].null_count
        for row in index.group_by([LABEL, store.ONTOLOGY_ID]).aggregate([([], "count_all")]).to_pylist():
            if label := row[LABEL]:
                self.labels[label] += row["count_all"]
                if row[store.ONTOLOGY_ID]:
                    self.ontology_ids.setdefault(label, row[store.ONTOLOGY_ID])
        for name in index.column_names:
            if not name.startswith("lakeloc:") and len(self.values.setdefault(name, set())) <= MOST_VALUES_IN_A_MAP:
                self.values[name].update(pc.unique(index[name].drop_null())[: MOST_VALUES_IN_A_MAP + 1].to_pylist())


class FileIngest:
    def __init__(
        self, item: Item, expression: Expression, spec: IngestCells, table: LabelTable | None, gene_map: dict[str, str]
    ) -> None:
        self.item, self.expression, self.spec, self.table = item, expression, spec, table
        with blaming(item.name):
            self.choice = choose_slot(expression.slots, spec.layer, spec.values)
            self.features = read_features(self.choice.slot.var, self.choice.sample, spec.genome)
        self.genes = self.features.genes.renamed(gene_map) if gene_map else self.features.genes
        self.warnings = [*self.features.warnings, *filter(None, [self.choice.values.warning])]
        self.warnings += unused_map(spec.gene_map, gene_map, self.genes != self.features.genes)
        self.table_rows = self._join(table) if table else None
        columns = list(self._obs(0, 1).columns)
        self.label = self._label_column(columns)
        self.where = conditions.parse(spec.where, lambda name, flag: require_column(name, columns, item.name, flag))
        self.tally = Tally()
        self.filtered_values: dict[str, set[str]] = {condition.column: set() for condition in self.where}

    def spans(self) -> list[tuple[int, int]]:
        sample, n_cells = self.choice.sample, self.expression.n_cells
        size = max(1, min(self.spec.part_cells, int(ENTRIES_A_PART * sample.shape[0] / max(1, sample.nnz))))
        return [(start, min(start + size, n_cells)) for start in range(0, n_cells, size)]

    def read(self, start: int, stop: int) -> tuple[store.Cells, pd.DataFrame, dict[str, np.ndarray], pa.Table]:
        """The cells that `--where` keeps: values, obs, obsm and index."""
        with blaming(self.item.name):
            obs, obsm = self._obs(start, stop), self.expression.obsm(start, stop)
            matrix = self.choice.slot.open().rows(start, stop)
            if len(self.features.kept) < matrix.shape[1]:
                matrix = matrix[:, self.features.kept]
            check_values(matrix, self.choice.values)
        matrix.eliminate_zeros()
        index = self._index(obs, np.diff(matrix.indptr) == 0)
        for name, seen in self.filtered_values.items():
            seen.update(pc.unique(index[name])[:MOST_VALUES_IN_A_MAP].fill_null("").to_pylist())
        if not (keep := conditions.select(self.where, index)).all():
            matrix, obs, index = matrix[keep], obs[keep], index.filter(keep)
            obsm = {name: array[keep] for name, array in obsm.items()}
        return store.Cells(matrix, self.choice.values.log_base), obs, obsm, index

    def write(self, lake: Lake, path: str, genes_path: str, start: int, stop: int) -> tuple[dict[str, Any], pa.Table]:
        cells, obs, obsm, index = self.read(start, stop)
        if index.num_rows:
            var = pd.DataFrame({"symbol": self.genes.symbols}, self.features.names)
            store.write_part(lake, f"{path}.zarr", cells, var, obs, obsm, self.choice.values.kind)
            lake.write_new({f"{path}.parquet": parquet_bytes(index)})
        part = {
            "n_rows": index.num_rows,
            "n_genes": len(self.genes),
            "log_base": cells.log_base,
            "source": self.item.name,
        }
        return part | {"path": f"{path}.zarr", "index": f"{path}.parquet", "genes": genes_path}, index

    def facts(self) -> dict[str, Any]:
        return {
            "source": self.item.name,
            "format": self.expression.format,
            "n_cells": self.tally.n_cells,
            "n_empty": self.tally.n_empty,
            "n_genes": len(self.genes),
            "slot": self.choice.slot.name,
            "values": self.choice.values.kind,
            "id_type": self.features.id_type,
            "species": self.features.species,
            "label_column": self.label,
            "labels": dict(self.tally.labels.most_common()),
            "ontology_ids": self.tally.ontology_ids,
            "notes": self.features.notes,
            "warnings": [f"{self.item.name}: {warning}" for warning in self.warnings],
        }

    def _ids(self) -> Iterator[str]:
        n_cells = self.expression.n_cells
        with blaming(self.item.name):
            for start in range(0, n_cells, ROWS_OF_IDS_AT_ONCE):
                yield from self.expression.obs(start, min(start + ROWS_OF_IDS_AT_ONCE, n_cells)).index

    def _join(self, table: LabelTable) -> np.ndarray:
        ids, url = list(self._ids()), table.sheet.url
        if self.item.labels_by_position:
            rows = table.by_position(ids, self.item.name)
            if self.item.known_layout:
                table.check_order(ids, self.item.name)
            return rows
        rows = table.by_id(ids, self.item.name, self.item.columns.get("sample") or self.item.stem)
        if absent := [ids[position] for position in np.flatnonzero(rows < 0)[:3]]:
            self.warnings.append(
                f"{(rows < 0).sum():,} of {len(ids):,} cells are not in {url}: {table.examples(absent)}."
            )
        return rows

    def _obs(self, start: int, stop: int) -> pd.DataFrame:
        obs = self.expression.obs(start, stop)
        added: dict[str, Any] = {}
        if self.table and self.table_rows is not None:
            added = {name: column.to_numpy() for name, column in self.table.take(self.table_rows[start:stop]).items()}
        if self.item.known_layout:
            if column := match_column("tissue", added):  # MCA's table knows it better than the file's name does
                added["tissue"] = pd.Series(added.pop(column)).fillna(self.item.columns.get("tissue", "")).to_numpy()
            elif "tissue" not in self.item.columns and "sample" in added:
                added["tissue"] = np.array([sample and tissue_of(sample) for sample in added["sample"]], object)
            added = {**self.item.columns, **added}
        else:
            added |= self.item.columns
        if self.item.one_of_many and not match_column("sample", [*obs.columns, *added]):
            added["sample"] = self.item.stem
        obs = obs.rename(columns={name: f"{name}_in_file" for name in obs.columns if name in added})
        for name, values in added.items():
            obs[name] = values
        return obs

    def _label_column(self, columns: list[str]) -> str | None:
        joined = list(self.table.take(np.zeros(1, int)).columns) if self.table else []
        if wanted := self.spec.label_column:
            where = f"{self.item.name}, with {self.table.sheet.url}," if self.table else self.item.name
            return match_column(wanted, joined) or require_column(wanted, columns, where, "--label-column")
        if self.table is None:
            return labelling.label_column(columns)
        label = labelling.label_column(joined) or (joined[0] if len(joined) == 1 else None)
        if label is None and self.table.claimed.any():
            raise InputError(
                f"{self.table.sheet.url}: which column holds the labels? Give --label-column one of: "
                f"{some(joined, 30)}."
            )
        return label

    def _index(self, obs: pd.DataFrame, empty: np.ndarray) -> pa.Table:
        columns = {str(name): as_text(column) for name, column in obs.items()}
        labels = ids = pa.nulls(len(obs), pa.string())
        if self.label:
            encoded = columns[self.label].dictionary_encode()
            labels = pa.array(map(labelling.clean_label, encoded.dictionary.to_pylist()), pa.string()).take(
                encoded.indices
            )
            ids = columns.get(labelling.ontology_column(self.label, columns) or "", ids)
        own = {store.CELL_ID: pa.array(obs.index, pa.string()), LABEL: labels, store.ONTOLOGY_ID: ids}
        return pa.table(columns | own | {store.EMPTY: pc.if_else(empty, "empty", None)})

"""What a file's cells add up to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.records import EMPTY, ONTOLOGY_ID, CellManifest
from lakeloc.lake.records.datasets import LABEL
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP, are_numbers


@dataclass
class Tally:
    """Running counts over the indexes of a file's parts: its cells, its labels, and its columns' values."""

    labels: Counter[str] = field(default_factory=Counter)
    ontology_ids: dict[str, str] = field(default_factory=dict)
    values: dict[str, set[str]] = field(default_factory=dict)
    """Each column's values, until there are too many for the `obs` map."""
    n_cells: int = 0
    n_empty: int = 0

    def add(self, index: pa.Table) -> None:
        """Counts the cells of one index."""
        self.n_cells += index.num_rows
        self.n_empty += index.num_rows - index[EMPTY].null_count

        counts = index.group_by([LABEL, ONTOLOGY_ID]).aggregate([([], "count_all")])
        for row in counts.to_pylist():
            label = row[LABEL]
            if not label:
                continue
            self.labels[label] += row["count_all"]
            if row[ONTOLOGY_ID]:
                self.ontology_ids.setdefault(label, row[ONTOLOGY_ID])
        self.add_values(index, null_as=None)

    def add_values(self, index: pa.Table, null_as: str | None = "") -> None:
        """Notes the distinct values of an index's columns of metadata. Null counts as `null_as`, or not at all."""
        for name in index.column_names:
            if name.startswith("lakeloc:"):
                continue
            values = self.values.setdefault(name, set())
            if len(values) <= MOST_VALUES_IN_A_MAP:
                distinct = pc.unique(index[name].fill_null(null_as)).drop_null()
                values.update(distinct[: MOST_VALUES_IN_A_MAP + 1].to_pylist())


def merge_values(value_sets: Iterable[dict[str, set[str]]]) -> dict[str, set[str]]:
    """Returns the union of each column's values, which stops growing once there are too many for the `obs` map."""
    merged: dict[str, set[str]] = {}
    for values_by_column in value_sets:
        for name, values in values_by_column.items():
            union = merged.setdefault(name, set())
            if len(union) <= MOST_VALUES_IN_A_MAP:
                union.update(values)
    return merged


def column_fields(values: dict[str, set[str]]) -> dict[str, Any]:
    """Returns the fields of a manifest that list its columns: all, those with few values, and those of numbers."""
    return {
        "columns": list(values),
        "map_columns": [name for name in values if len(values[name]) <= MOST_VALUES_IN_A_MAP],
        "number_columns": [name for name in values if are_numbers(values[name])],
    }


def with_tallies(manifest: CellManifest, tallies: dict[str, Tally]) -> CellManifest:
    """Returns a manifest with its counts and columns renewed, after its cells have changed.

    `tallies` is by source. A file without a tally has lost all its cells.
    """
    files_by_source = {file.source: file for file in manifest.files}
    emptied_sources = set(files_by_source) - set(tallies)
    files = []
    for source, file in files_by_source.items():
        if tally := tallies.get(source):
            counts = {"n_cells": tally.n_cells, "n_empty": tally.n_empty, "labels": dict(tally.labels.most_common())}
            files.append(file.model_copy(update=counts))

    label_counts = Counter[str]()
    for tally in tallies.values():
        label_counts += tally.labels
    values_by_column = merge_values(tally.values for tally in tallies.values())

    changes = {
        "files": files,
        "sources": [url for url in manifest.sources if url not in emptied_sources],
        "n_rows": sum(file.n_cells for file in files),
        "labels": dict(label_counts.most_common()),
        "warnings": [],
        **column_fields(values_by_column),
    }
    return manifest.model_copy(update=changes)

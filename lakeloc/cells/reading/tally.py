"""What a file's cells add up to."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.records import EMPTY, ONTOLOGY_ID
from lakeloc.lake.datasets import LABEL
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP


@dataclass
class Tally:
    labels: Counter[str] = field(default_factory=Counter)
    ontology_ids: dict[str, str] = field(default_factory=dict)
    values: dict[str, set[str]] = field(default_factory=dict)
    """Each column's values, until there are too many for the `obs` map."""
    n_cells: int = 0
    n_empty: int = 0

    def add(self, index: pa.Table) -> None:
        self.n_cells += index.num_rows
        self.n_empty += index.num_rows - index[EMPTY].null_count
        for row in index.group_by([LABEL, ONTOLOGY_ID]).aggregate([([], "count_all")]).to_pylist():
            if label := row[LABEL]:
                self.labels[label] += row["count_all"]
                if row[ONTOLOGY_ID]:
                    self.ontology_ids.setdefault(label, row[ONTOLOGY_ID])
        self.add_values(index, None)

    def add_values(self, index: pa.Table, null_as: str | None = "") -> None:
        for name in index.column_names:
            if not name.startswith("lakeloc:") and len(self.values.setdefault(name, set())) <= MOST_VALUES_IN_A_MAP:
                distinct = pc.unique(index[name].fill_null(null_as)).drop_null()
                self.values[name].update(distinct[: MOST_VALUES_IN_A_MAP + 1].to_pylist())

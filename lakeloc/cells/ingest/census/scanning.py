"""The cells of an experiment that meet a job's conditions, found from its metadata a window of cells at a time."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.formats.soma import JOIN_ID
from lakeloc.cells.store.records import METRICS, WHOLE_BODY
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.cells.taxonomy.tissues import TissueNames, standard_name
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import match_column, require_column
from lakeloc.tabular import conditions
from lakeloc.tabular.conditions import Condition, NumericCondition

CELLS_IN_A_WINDOW = 1 << 20
MOST_VALUES_LISTED = 50_000
PRIMARY = "is_primary_data"


class ObsScanner:
    """The reader of an experiment's `obs` under some conditions."""

    def __init__(self, obs: Any, name: str, where: Sequence[str]) -> None:
        self.obs = obs
        self.name = name
        self.columns = obs.schema.names
        self.warnings: list[str] = []
        self.conditions: list[Condition] = []
        self.met: list[str] = []
        """The job's conditions that are applied here. The others need the cells' values."""

        for text, condition in zip(where, conditions.parse(where, self._find_column), strict=True):
            if condition.column in self.columns:
                self._check_values(condition)
                self.conditions.append(condition)
                self.met.append(text)
        self.require_by_default(PRIMARY, "true")  # a cell that several datasets have is primary in just one

    def _find_column(self, name: str, flag: str) -> str:
        return require_column(name, list(dict.fromkeys([*self.columns, *METRICS, SAMPLE])), self.name, flag)

    def require_by_default(self, column: str, value: str) -> None:
        """Adds a condition, if the experiment has the column and the job says nothing of it or of its ids."""
        is_named = any(condition.column.startswith(column) for condition in self.conditions)
        if match_column(column, self.columns) == column and not is_named:
            self.conditions.append(Condition(column, negated=False, values=(value,)))

    def require_tissue(self, given: str) -> str:
        """Adds the condition for a tissue as a user calls it. Returns lakeloc's name for the tissue."""
        if given.casefold() == WHOLE_BODY:
            return WHOLE_BODY
        names = TissueNames()
        general = self._distinct_values("tissue_general")
        specific = self._distinct_values("tissue")
        wanted = given.casefold().replace("_", " ")
        candidates = [
            ("tissue_general", [value for value in general if value.casefold() == wanted]),
            ("tissue", [value for value in specific if value.casefold() == wanted]),
            ("tissue_general", [value for value in general if names.find(value) == standard_name(wanted)]),
        ]
        for column, values in candidates:
            if values:
                self.conditions.append(Condition(column, negated=False, values=tuple(sorted(values))))
                return names.find(values[0]) or values[0]

        close = get_close_matches(wanted, general, 5) or get_close_matches(wanted, specific, 5)
        remedy = f"Did you mean {short_list(close)}?" if close else f"It has {short_list(sorted(general), 80)}."
        raise InputError(f"{self.name} has no tissue {given!r}. {remedy}")

    def _check_values(self, condition: Condition) -> None:
        """Warns of a value that no cell has, and names the nearest ones."""
        if isinstance(condition, NumericCondition) or not self._is_text(condition.column):
            return
        present = self._distinct_values(condition.column)
        if len(present) <= MOST_VALUES_LISTED:
            self.warnings += condition.warn_if_absent(present | {""}, self.name)

    def _is_text(self, column: str) -> bool:
        stored = self.obs.schema.field(column).type
        values = stored.value_type if pa.types.is_dictionary(stored) else stored
        return pa.types.is_string(values) or pa.types.is_large_string(values)

    def _distinct_values(self, column: str) -> set[str]:
        """Returns a column's values, or over MOST_VALUES_LISTED of them. Those of a categorical one cost no scan."""
        require_column(column, self.columns, self.name, "The choice of a tissue")
        if pa.types.is_dictionary(self.obs.schema.field(column).type):
            return set(self.obs.get_enumeration_values([column])[column].to_pylist())
        values: set[str] = set()
        for table in self.obs.read(column_names=[column]):
            values.update(pc.unique(table[column]).drop_null().to_pylist())
            if len(values) > MOST_VALUES_LISTED:
                break
        return values

    def _value_filter(self) -> str | None:
        """Returns the conditions that TileDB judges just as lakeloc does, so that it returns fewer rows."""
        clauses = []
        for condition in self.conditions:
            is_equality = not condition.negated and not isinstance(condition, NumericCondition)
            texts = condition.accepted_texts()
            if is_equality and self._is_text(condition.column) and all(texts):  # "" also stands for null
                clauses.append(f"attr({condition.column!r}) in {sorted(texts)!r}")
        return " and ".join(clauses) or None

    def windows(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yields the join ids and these columns of the cells that meet the conditions, in the order of their ids."""
        if not self.obs.count:
            return
        wanted = list(dict.fromkeys([JOIN_ID, *columns, *(condition.column for condition in self.conditions)]))
        first, last = self.obs.non_empty_domain()[0]
        for start in range(first, last + 1, CELLS_IN_A_WINDOW):
            window = slice(start, min(start + CELLS_IN_A_WINDOW - 1, last))
            table = self.obs.read((window,), column_names=wanted, value_filter=self._value_filter()).concat()
            if table.num_rows:
                yield table.filter(conditions.row_mask(self.conditions, table)).sort_by(JOIN_ID)

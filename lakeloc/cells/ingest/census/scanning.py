"""The cells of an experiment that meet a job's conditions, found from its metadata a window of cells at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.cells.formats.soma import JOIN_ID
from lakeloc.cells.ingest.census.vocabulary import GENERAL, PRENATAL_STAGE, SPECIFIC, CensusTissue, census_tissues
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
STAGE = "development_stage"
BETWEEN_VALUES = " || "
"""What joins a cell's several values in one column, such as two diseases."""


class ObsScanner:
    """The reader of an experiment's `obs` under some conditions."""

    def __init__(self, obs: Any, name: str, where: Sequence[str]) -> None:
        self.obs = obs
        self.name = name
        self.columns = obs.schema.names
        self.warnings: list[str] = []
        self.conditions: list[Condition] = []
        self.tissue: CensusTissue | None = None
        self._empty_windows: set[int] = set()
        self.met: list[str] = []
        """The job's conditions that are applied here. The others need the cells' values."""

        for text, condition in zip(where, conditions.parse(where, self._find_column), strict=True):
            if condition.column in self.columns:
                self.conditions.append(self._checked(condition))
                self.met.append(text)
        self.require_by_default(PRIMARY, "true")  # a cell that several datasets have is primary in just one

    def _find_column(self, name: str, flag: str) -> str:
        return require_column(name, list(dict.fromkeys([*self.columns, *METRICS, SAMPLE])), self.name, flag)

    def __str__(self) -> str:
        return short_list([*([self.tissue] if self.tissue else []), *self.conditions])

    def _is_left_open(self, column: str) -> bool:
        """Whether the experiment has the column, and the job says nothing of it or of its ids."""
        is_named = any(condition.column.startswith(column) for condition in self.conditions)
        return match_column(column, self.columns) == column and not is_named

    def require_by_default(self, column: str, value: str) -> None:
        """Adds a condition, unless the job has its own on that column."""
        if self._is_left_open(column):
            self.conditions.append(Condition(column, negated=False, values=(value,)))

    def leave_out_the_unborn(self) -> None:
        """Adds the condition against embryos and fetuses, unless the job has its own on the stage."""
        if not self._is_left_open(STAGE):
            return
        stages = sorted(filter(PRENATAL_STAGE.search, self._distinct_values(STAGE)))
        if stages:
            self.conditions.append(Condition(STAGE, negated=True, values=tuple(stages)))

    def require_tissue(self, given: str) -> str:
        """Takes only the tissue that a user names, and says what it is in the Census. Returns lakeloc's name for it."""
        if given.casefold() == WHOLE_BODY:
            return WHOLE_BODY
        general = self._distinct_values(GENERAL)
        specific = self._distinct_values(SPECIFIC)
        ours = {name: tissue.among(general, specific) for name, tissue in census_tissues().items()}
        ours = {name: tissue for name, tissue in ours.items() if tissue.alternatives}

        # lakeloc's names come first, since the Census's own `intestine` holds only what its other parts leave.
        known = {value.casefold(): CensusTissue(specific=frozenset([value])) for value in specific}
        known |= {value.casefold(): CensusTissue(general=frozenset([value])) for value in general}
        known |= ours
        wanted = given.casefold().replace("_", " ")
        name = wanted if wanted in known else standard_name(wanted)
        if name not in known:
            close = get_close_matches(wanted, known, 5)
            remedy = (
                f"Did you mean {short_list(close)}?"
                if close
                else f"It has {short_list(sorted({*ours, *general}), 99)}."
            )
            raise InputError(f"{self.name} has no tissue {given!r}. {remedy}")

        self.tissue = known[name]
        console.say(f"In the Census, {name} is {self.tissue}")
        return TissueNames().find(name) or name

    def _checked(self, condition: Condition) -> Condition:
        """Warns of a value that no cell has. Returns the condition, with the lists that hold one of its values."""
        if isinstance(condition, NumericCondition) or not self._is_text(condition.column):
            return condition
        present = self._distinct_values(condition.column)
        if len(present) > MOST_VALUES_LISTED:
            return condition

        lists = {value: set(value.split(BETWEEN_VALUES)) for value in present if BETWEEN_VALUES in value}
        self.warnings += condition.warn_if_absent(present.union([""], *lists.values()), self.name)
        named = condition.accepted_texts()
        return replace(condition, values=(*condition.values, *sorted(text for text in lists if lists[text] & named)))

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
            has_no_null = all(condition.accepted_texts())  # "" also stands for null
            if is_equality and self._is_text(condition.column) and has_no_null:
                clauses.append(_as_clause(condition))
        if self.tissue:
            clauses.append(f"({' or '.join(map(_as_clause, self.tissue.alternatives))})")
        return " and ".join(clauses) or None

    def windows(self, columns: Sequence[str], title: str) -> Iterator[pa.Table]:
        """Yields the join ids and these columns of the cells that meet the conditions, in the order of their ids.

        It shows its progress under the title. A window that had no such cell is not read again.
        """
        if not self.obs.count:
            return
        judged = [condition.column for condition in self.conditions] + ([GENERAL, SPECIFIC] if self.tissue else [])
        wanted = list(dict.fromkeys([JOIN_ID, *columns, *judged]))
        first, last = self.obs.non_empty_domain()[0]
        starts = [start for start in range(first, last + 1, CELLS_IN_A_WINDOW) if start not in self._empty_windows]

        with console.progress(f"{title} (windows of the metadata)", quiet=last - first < CELLS_IN_A_WINDOW) as update:
            for n_done, start in enumerate(starts, start=1):
                cells = self._read_window(slice(start, min(start + CELLS_IN_A_WINDOW - 1, last)), wanted)
                update(n_done, len(starts))
                if cells.num_rows:
                    yield cells
                else:
                    self._empty_windows.add(start)

    def _read_window(self, window: slice, columns: list[str]) -> pa.Table:
        table = self.obs.read((window,), column_names=columns, value_filter=self._value_filter()).concat()
        if not table.num_rows:
            return table
        is_wanted = conditions.row_mask(self.conditions, table)
        if self.tissue:
            is_wanted &= self.tissue.mask(table)
        return table.filter(is_wanted).sort_by(JOIN_ID)


def _as_clause(condition: Condition) -> str:
    return f"attr({condition.column!r}) in {sorted(condition.accepted_texts())!r}"

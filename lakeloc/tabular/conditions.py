"""`--where` conditions: `COL=A,B` and `COL!=A,B` on metadata as text, and `COL<5` and the like on numbers."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.contracts import InputError, short_list
from lakeloc.lake.datasets import Dataset
from lakeloc.tabular.text import NUMBER, as_numbers

SIGNS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}


@dataclass(frozen=True)
class Condition:
    column: str
    negated: bool
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{','.join(self.values)}"

    def _spellings(self) -> Iterator[tuple[range, str]]:
        """Neighbours also count joined, since cell types such as `CD4-positive, alpha-beta T cell` hold commas."""
        for start in range(len(self.values)):
            for stop in range(start + 1, min(start + 6, len(self.values)) + 1):
                text = ",".join(self.values[start:stop]).strip()
                yield range(start, stop), text
                if text.lower() in ("true", "false"):
                    yield from ((range(start, stop), form) for form in (text.lower(), text.upper(), text.title()))

    def holds(self, column: pa.ChunkedArray) -> np.ndarray:
        wanted = pa.array([text for _, text in self._spellings()])
        return pc.is_in(column.cast(pa.string()).fill_null(""), wanted).to_numpy() != self.negated

    def warn_if_absent(self, present: set[str], where: object) -> list[str]:
        """A warning, if any of its values is not among those present."""
        found = {position for positions, text in self._spellings() if text in present for position in positions}
        absent = [value.strip() for position, value in enumerate(self.values) if position not in found]
        warning = f"{self.column} is never {short_list(absent)} in {where}; it has {short_list(sorted(present))}."
        return [warning] if absent else []


@dataclass(frozen=True)
class Bound(Condition):
    """A row whose value is missing, or is no number, does not meet it."""

    sign: str

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.values[0]}"

    def holds(self, column: pa.ChunkedArray) -> np.ndarray:
        return SIGNS[self.sign](as_numbers(column), float(self.values[0])).fill_null(False).to_numpy()

    def warn_if_absent(self, present: set[str], where: object) -> list[str]:
        words = sorted(value for value in present if value and not re.fullmatch(NUMBER, value))
        return (
            [f"{self.column} is not always a number in {where} ({short_list(words)}); such rows are left out."]
            if words
            else []
        )


def parse(texts: Sequence[str], find_column: Callable[[str, str], str]) -> list[Condition]:
    conditions: list[Condition] = []
    for text in texts:
        if bound := re.fullmatch(rf"([^=<>]+?)\s*([<>]=?)\s*({NUMBER})", text.strip()):
            conditions.append(Bound(find_column(bound[1], "--where"), False, (bound[3],), bound[2]))
            continue
        match = re.fullmatch(r"([^=]+?)\s*(!=|==?)\s*(.*)", text.strip())
        if not match or match[1][-1] in "<>":
            raise InputError(f"--where {text!r} is not a condition. Write COLUMN=A,B, COLUMN!=A,B or COLUMN<5.")
        values = next(csv.reader([match[3]]), None) or [""]
        conditions.append(Condition(find_column(match[1], "--where"), match[2] == "!=", tuple(values)))
    return conditions


def equals(column: str, value: str) -> str:
    """The condition for exactly this value, whatever it holds."""
    return '{}="{}"'.format(column, value.replace('"', '""'))


def select(conditions: Sequence[Condition], table: pa.Table) -> np.ndarray:
    keep = np.ones(table.num_rows, bool)
    for condition in conditions:
        keep &= condition.holds(table[condition.column])
    return keep


def review(conditions: Sequence[Condition], table: pa.Table, where: object) -> list[str]:
    """Refuses conditions that leave nothing, and warns of values that never occur: both are usually typing slips."""
    warnings = []
    for condition in conditions:
        present = {value or "" for value in pc.unique(table[condition.column]).to_pylist()}
        warnings += condition.warn_if_absent(present, where)
    if conditions and not select(conditions, table).any():
        cause = f"No row of {where} meets {short_list(conditions)}."
        raise InputError(" ".join([cause, *warnings, "Correct --where."]))
    return warnings


def rows_meeting(texts: Sequence[str], dataset: Dataset[Any]) -> tuple[np.ndarray, list[str]]:
    """Whether each row of a dataset meets all the conditions, and the warnings about them."""
    if not (where := parse(texts, dataset.column)):
        return np.ones(dataset.manifest.n_rows, bool), []
    table = dataset.categories([condition.column for condition in where])
    return select(where, table), review(where, table, dataset)

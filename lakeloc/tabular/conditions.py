"""`--where` conditions: `COL=A,B` and `COL!=A,B` on metadata as text, and `COL<5` and the like on numbers."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import Dataset, column_key
from lakeloc.tabular.text import NUMBER, as_numbers

COMPARISONS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
MOST_PIECES_OF_A_VALUE = 6  # between its commas


@dataclass(frozen=True)
class Condition:
    """A condition that a column's text is one of some values or, if negated, none of them."""

    column: str
    negated: bool
    values: tuple[str, ...]

    def __str__(self) -> str:
        operator = "!=" if self.negated else "="
        return f"{self.column}{operator}{','.join(self.values)}"

    def _accepted_texts(self) -> Iterator[tuple[range, str]]:
        """Yields each text that the condition names, with the positions of the values that it is made of.

        Neighbours also count joined, since cell types such as `CD4-positive, alpha-beta T cell` hold commas.
        """
        n_values = len(self.values)
        for start in range(n_values):
            last_stop = min(start + MOST_PIECES_OF_A_VALUE, n_values)
            for stop in range(start + 1, last_stop + 1):
                positions = range(start, stop)
                text = ",".join(self.values[start:stop]).strip()
                for form in ("NFC", "NFD"):
                    yield positions, normalize(form, text)
                yield positions, text
                if text.lower() in ("true", "false"):
                    for spelling in (text.lower(), text.upper(), text.title()):
                        yield positions, spelling

    def accepted_texts(self) -> set[str]:
        """Returns every text that the condition names."""
        return {text for _, text in self._accepted_texts()}

    def mask(self, column: pa.ChunkedArray) -> np.ndarray:
        """Returns whether each value of the column meets the condition."""
        accepted = pa.array(self.accepted_texts())
        texts = column.cast(pa.string()).fill_null("")
        is_named = pc.is_in(texts, accepted).to_numpy()
        return is_named != self.negated

    def absent_values(self, present: set[str]) -> list[str]:
        """Returns the condition's values that are not among those present. Any column may lack true, false or none."""
        present_positions: set[int] = set()
        for positions, text in self._accepted_texts():
            if text in present or (self.negated and text in ("", "true", "false")):
                present_positions.update(positions)
        return [value for position, value in enumerate(self.values) if position not in present_positions]

    def warn_if_absent(self, present: set[str], source: object, *, is_whole: bool = False) -> list[str]:
        """Refuses a mistyped value, and returns a warning of one that this source only happens to lack.

        If the source `is_whole`, no other could have the value, so any that it lacks is mistyped.
        """
        absent = [value.strip() for value in self.absent_values(present)]
        if not absent:
            return []
        meant = []
        for value in sorted(present):
            if any(_is_slip(text, value) for text in absent):
                meant.append(value)
        nearest_first = dict.fromkeys([*meant, *_similar(absent[0], present), *sorted(present - {""})])
        cause = f"{self.column} is never {short_list(absent)} in {source}; it has {short_list(nearest_first)}."
        if meant or is_whole:
            raise InputError(f"{cause} Correct --where.")
        return [cause]


def _is_slip(typed: str, value: str) -> bool:
    """Returns whether a text is a value but for case, punctuation or one letter in many. P7 is no slip for P8."""
    first, second = (column_key(normalize("NFKC", text)) for text in (typed, value))
    has_same_digits = re.findall(r"\d", first) == re.findall(r"\d", second)
    return has_same_digits and SequenceMatcher(None, first, second).ratio() > 0.9


def _similar(text: str, values: set[str]) -> list[str]:
    """Returns the values that a mistyped one may mean, if there are too many to list them all."""
    by_key = {value.casefold(): value for value in sorted(values)}
    return [by_key[key] for key in get_close_matches(text.casefold(), by_key)] if len(values) > 8 else []


@dataclass(frozen=True)
class NumericCondition(Condition):
    """A comparison with a number, which a row whose value is missing, or is no number, does not meet."""

    operator: str

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{self.values[0]}"

    def mask(self, column: pa.ChunkedArray) -> np.ndarray:
        compare = COMPARISONS[self.operator]
        threshold = float(self.values[0])
        return compare(as_numbers(column), threshold).fill_null(False).to_numpy()

    def absent_values(self, present: set[str]) -> list[str]:
        return []

    def warn_if_absent(self, present: set[str], source: object, *, is_whole: bool = False) -> list[str]:
        """Returns a warning if the column holds values that are no numbers."""
        non_numbers = sorted(value for value in present if value and not re.fullmatch(NUMBER, value))
        if not non_numbers:
            return []
        examples = short_list(non_numbers)
        return [f"{self.column} is not always a number in {source} ({examples}); such rows are left out."]


def parse(texts: Sequence[str], find_column: Callable[[str, str], str]) -> list[Condition]:
    """Parses `--where` conditions. `find_column(name, flag)` gives the data's spelling of a column, or refuses it."""
    return [_parse_one(text, find_column) for text in texts]


def _parse_one(text: str, find_column: Callable[[str, str], str]) -> Condition:
    comparison = re.fullmatch(rf"([^=<>]+?)\s*([<>]=?)\s*({NUMBER})", text.strip())
    if comparison:
        name, operator, number = comparison.group(1, 2, 3)
        return NumericCondition(find_column(name, "--where"), negated=False, values=(number,), operator=operator)

    equality = re.fullmatch(r"([^=]+?)\s*(!=|==?)\s*(.*)", text.strip())
    if not equality or equality[1].endswith(("<", ">")):
        raise InputError(f"--where {text!r} is not a condition. Write COLUMN=A,B, COLUMN!=A,B or COLUMN<5.")
    name, operator, value_list = equality.groups()
    values = next(csv.reader([value_list]), None) or [""]
    return Condition(find_column(name, "--where"), negated=operator == "!=", values=tuple(values))


def equals(column: str, *values: str) -> str:
    """Returns the text of the condition for exactly these values, whatever characters they hold."""
    escaped = (value.replace('"', '""') for value in values)
    return f"{column}=" + ",".join(f'"{value}"' for value in escaped)


def row_mask(conditions: Sequence[Condition], table: pa.Table) -> np.ndarray:
    """Returns whether each row of a table meets all the conditions."""
    mask = np.ones(table.num_rows, bool)
    for condition in conditions:
        mask &= condition.mask(table[condition.column])
    return mask


def _present(column: pa.ChunkedArray) -> set[str]:
    return {value or "" for value in pc.unique(column).to_pylist()}


def check_conditions(
    conditions: Sequence[Condition], table: pa.Table, source: object, *, is_whole: bool = True
) -> list[str]:
    """Refuses conditions that leave no row or have a mistyped value, and returns the warnings about the others.

    `source` is what the messages call the table. It is not whole if the same job may be run on other files.
    """
    warnings = []
    for condition in conditions:
        warnings += condition.warn_if_absent(_present(table[condition.column]), source, is_whole=is_whole)
    if conditions:
        require_rows(row_mask(conditions, table), conditions, source, warnings)
    return warnings


def require_rows(mask: np.ndarray, conditions: Sequence[Condition], source: object, warnings: list[str]) -> None:
    """Refuses conditions that leave no row."""
    if not mask.any():
        cause = f"No row of {source} meets {short_list(conditions)}."
        raise InputError(" ".join([cause, *warnings, "Correct --where."]))


def rows_meeting(texts: Sequence[str], dataset: Dataset[Any]) -> tuple[np.ndarray, list[str]]:
    """Returns whether each row of a dataset meets all the conditions, and the warnings about them."""
    conditions = parse(texts, dataset.column_or_computed)
    if not conditions:
        return np.ones(dataset.manifest.n_rows, bool), []
    table = dataset.categories([condition.column for condition in conditions])
    return row_mask(conditions, table), check_conditions(conditions, table, dataset)


def without_lost_values(texts: Sequence[str], dataset: Dataset[Any]) -> list[str]:
    """Returns an earlier job's conditions without the values that have been dropped from its dataset since."""
    kept = []
    for text, condition in zip(texts, parse(texts, dataset.column_or_computed), strict=True):
        lost = condition.absent_values(_present(dataset.categories([condition.column]).column(0)))
        left = [value for value in condition.values if value not in lost]
        if lost and left:
            kept.append(equals(condition.column + "!" * condition.negated, *left))
        elif not lost or not condition.negated:
            kept.append(text)
    return kept

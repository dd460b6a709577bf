"""The delimiter and the header of a table in text, for sheets and matrices alike.

No library's sniffer would do. Of 581 generated sheets that this one splits rightly, DuckDB's splits 80 wrongly, and
it does not split at spaces, as R writes. CleverCSV's splits 4 wrongly, and adds 0.5 s to a dge file's 3.3 s.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from lakeloc.lake.records.datasets import match_column

ROWS_TO_FIND_THE_DELIMITER = 50
NUMBER_WITH_EITHER_MARK = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def split_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Yields the fields of each row of a text, without their quotes."""
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def detect_delimiter(text: str, candidates: str, expect: str | None = None) -> str:
    """Returns the delimiter that shows the expected column, or else gives the most rows of one width, or the widest.

    Among equals, the earlier candidate wins.
    """

    def score(delimiter: str) -> tuple[bool, int, int]:
        try:
            rows = list(islice(filter(any, split_rows(text, delimiter)), ROWS_TO_FIND_THE_DELIMITER))
        except csv.Error:  # a long row that this delimiter leaves in one piece
            return False, 0, 0
        has_expected = expect is not None and any(match_column(expect, row) for row in rows)
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        n_rows, usual_width = max(((count, width) for width, count in width_counts.items()), default=(0, 1))
        return has_expected, n_rows, usual_width

    return max(candidates, key=score)


def find_header(rows: list[list[str]], expect: str | None = None) -> int:
    """Returns the position of the header, after any titles and notes, which fill fewer fields than the table does."""
    if expect:
        for position, row in enumerate(rows):
            if match_column(expect, row):
                return position

    n_filled = [count_filled(row) for row in rows]
    width = sorted(n_filled)[len(n_filled) // 2]
    for position, (row, next_row) in enumerate(zip(rows, [*rows[1:], []], strict=True)):
        if row[0].startswith("# "):
            continue
        is_full = n_filled[position] >= width
        omits_row_names = position == 0 and len(row) == width - 1 and len(row) > 1  # as R writes it
        has_unnamed_index = len(row) == width and not row[0] and n_filled[position] == width - 1
        next_has_values = count_filled(next_row) >= width and any(map(NUMBER_WITH_EITHER_MARK.fullmatch, next_row[1:]))
        spans_values = next_has_values and any(row[max(0, width - 2) :])
        if is_full or omits_row_names or has_unnamed_index or spans_values:
            return position
    return 0


def count_filled(row: list[str]) -> int:
    """Counts the fields of a row that are not empty."""
    return sum(map(bool, row))

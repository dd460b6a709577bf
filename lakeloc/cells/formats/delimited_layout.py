"""How a matrix in a text file is laid out: its delimiter, its header, and which of its columns hold values."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lakeloc.errors import InputError
from lakeloc.lake.records.datasets import column_key
from lakeloc.tabular.layout import NUMBER_WITH_EITHER_MARK, detect_delimiter, find_header, split_rows
from lakeloc.tabular.streams import open_limited

DELIMITERS = "\t;,| "  # a comma may mark decimals, so it comes after the semicolon
LINES_TO_JUDGE = 12
MOST_COLUMNS = 5_000_000
MOST_EMPTY_LINES = 2_000_000
ANNOTATIONS = ("chr", "start", "end", "strand", "length", "genelength", "entrezid")  # numbers, but no cells
FIELD_AND_CELL = ("fov", "cell_ID")  # together they name a cell of CosMx
NOT_FINITE = re.compile(r"[Nn]a[Nn]|-?[Ii]nf")

NumberedLine = tuple[int, str]
"""A line of the file, with its number from 1."""


@dataclass(frozen=True)
class TextLayout:
    """Where the names and the values stand in a text matrix."""

    delimiter: str
    first_line: int
    """The line number of the first row of values."""
    header: list[str]
    """The names of the columns of values."""
    leading: list[str]
    """The headers of the columns of names that each row starts with."""
    trailing: list[str]
    """The headers of the columns of text that follow the values."""

    @property
    def is_cosmx(self) -> bool:
        """Whether the rows are cells that their field of view and their number in it name."""
        return set(FIELD_AND_CELL) <= set(self.leading)


def content_lines(path: Path) -> Iterator[NumberedLine]:
    """Yields the lines of a file that are neither empty nor comments."""
    last_with_content = 0
    with io.TextIOWrapper(open_limited(path), "utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            if line.strip(f'{DELIMITERS}"\n') and not line.startswith(("# ", "##", "```")):
                last_with_content = number
                yield number, line.rstrip("\n")
            elif number - last_with_content > MOST_EMPTY_LINES:
                raise InputError(f"it has over {MOST_EMPTY_LINES:,} empty lines in a row. Remove them.")


def split_fields(line: str, delimiter: str) -> list[str]:
    """Returns a line's fields, unquoted and stripped, without the empty ones at its end."""
    fields = [field.strip() for field in next(split_rows(line, delimiter), [])]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def is_number(field: str) -> bool:
    """Returns whether a field is a number. NaN and infinity count, and are refused with the other bad values."""
    return bool(NUMBER_WITH_EITHER_MARK.fullmatch(field) or NOT_FINITE.fullmatch(field))


def detect_layout(path: Path) -> TextLayout:
    """Returns the layout of a text matrix, as judged from its first lines."""
    lines = list(islice(content_lines(path), LINES_TO_JUDGE))
    if len(lines) < 2:
        raise InputError("it has no rows of values. Give a matrix with the genes' and the cells' names.")
    if any(line.count(delimiter) > MOST_COLUMNS for _, line in lines for delimiter in DELIMITERS):
        raise InputError(f"it is over the limit of {MOST_COLUMNS:,} columns for text. Save it as h5ad.")

    line_numbers = [number for number, _ in lines]
    texts = [text for _, text in lines]
    delimiter = detect_delimiter("\n".join(texts), DELIMITERS)
    rows = [split_fields(text, delimiter) for text in texts]
    if not any(is_number(field) for fields in rows[1:] for field in fields[1:]):
        raise InputError("its rows hold no numbers. A matrix has names in its first columns, and numbers after them.")

    width = max(map(len, rows[1:]))
    if len(rows[0]) > width and all(text.count(delimiter) + 1 >= len(rows[0]) for text in texts):
        width = len(rows[0])  # the last annotation is empty in these rows

    header_position = find_header(rows)
    header = rows[header_position]
    body = rows[header_position + 1 :]
    if not body or len(header) > width:
        raise InputError(f"its header has {len(header):,} fields and its rows {width:,}. Save it again.")
    header = [""] * (width - len(header)) + header

    start, stop = _value_columns(header, body)
    return TextLayout(
        delimiter=delimiter,
        first_line=line_numbers[header_position + 1],
        header=header[start:stop],
        leading=header[:start],
        trailing=header[stop:],
    )


def _value_columns(header: list[str], body: list[list[str]]) -> tuple[int, int]:
    """Returns the start and the stop of the columns of values, which lie between columns of names and annotations."""

    def holds_values(column: int) -> bool:
        if column_key(header[column]) in ANNOTATIONS or header[column] in FIELD_AND_CELL:
            return False
        return any(is_number(fields[column]) for fields in body if len(fields) > column)

    width = len(header)
    start = next((column for column in range(1, width) if holds_values(column)), width)
    stop = next((column + 1 for column in reversed(range(start, width)) if holds_values(column)), width)
    return start, stop

"""A matrix as text, in either orientation, as R, pandas and spreadsheets write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import digits

import numpy as np
import pandas as pd

from lakeloc.cells.formats.delimited_layout import (
    FIELD_AND_CELL,
    NumberedLine,
    TextLayout,
    content_lines,
    detect_layout,
    is_number,
    split_fields,
)
from lakeloc.cells.formats.expression import Expression, Slot, check_size
from lakeloc.cells.formats.gene_names import recognised_fraction
from lakeloc.cells.formats.sparse_text import parse_sparse_counts
from lakeloc.cells.store.matrices import Entries, Transposed
from lakeloc.errors import InputError, short_list
from lakeloc.tabular.layout import MAYBE_THOUSANDS

CHARACTERS_AT_ONCE = 8_000_000
RECOGNISED_AS_GENES = 0.25  # up to 16% of plate-well names are also genes, and 53% or more of real gene lists
QUOTED = re.compile(r'"([^"]*)"')
TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(path: Path, scratch: Path, genes_in: str | None) -> Expression:
    """Returns the expression in a text file. Unless `genes_in` says so, the names tell whether rows are genes."""
    layout = detect_layout(path)
    row_names: list[list[str]] = []
    if layout.is_cosmx:
        genes_in = "columns"

    # The rows' names are known only after a pass through the file. That pass takes them for genes, as is usual.
    if genes_in != "columns":
        matrix = Transposed(_read_entries(path, layout, row_names), scratch / "by-column")
    genes_in = genes_in or _detect_orientation(row_names, layout.header)
    if genes_in == "columns":
        row_names.clear()
        swapped = ((rows, columns, values) for columns, rows, values in _read_entries(path, layout, row_names))
        matrix = Transposed(swapped, scratch / "by-row")

    row_table = _cosmx_cells(row_names, layout) if layout.is_cosmx else _row_table(row_names, layout)
    column_table = pd.DataFrame(index=layout.header)
    var = row_table if genes_in == "rows" else column_table
    obs = column_table if genes_in == "rows" else row_table

    first_names = row_table.index
    if layout.trailing and first_names.nunique() < 0.9 * len(first_names) and all(map(is_number, first_names)):
        raise InputError(f"its first column holds values ({short_list(first_names, 3)}). Move the names there.")
    for name in (row_names[-1][0], layout.header[-1]):
        if name.casefold() in TOTALS:
            raise InputError(f"its last row or column, {name}, is neither a gene nor a cell. Remove it.")
    check_size(len(obs), len(var))

    slot = Slot("X", var, lambda: matrix.with_shape(len(obs), len(var)))
    return Expression(f"text with genes in {genes_in}", len(obs), [slot], lambda start, stop: obs[start:stop].copy())


def _row_table(row_names: list[list[str]], layout: TextLayout) -> pd.DataFrame:
    """Returns the names and annotations of the rows as a table, indexed by the first name."""
    name_headers = [f"name_{number}" for number in range(len(layout.leading))]
    table = pd.DataFrame(row_names, columns=name_headers + layout.trailing)
    table = table.set_index("name_0").rename_axis(None)
    return table.loc[:, ~table.columns.duplicated()]


def _cosmx_cells(row_names: list[list[str]], layout: TextLayout) -> pd.DataFrame:
    """Returns the fields and the numbers of CosMx's cells, indexed by AtoMx's `cell`, or else by both: `1_44`."""
    table = pd.DataFrame(row_names, columns=layout.leading + layout.trailing)
    fields, numbers = (table[name] for name in FIELD_AND_CELL)
    ids = table.pop("cell") if "cell" in table else fields + "_" + numbers
    return table.astype(dict.fromkeys(FIELD_AND_CELL, int)).set_axis(ids.to_numpy())


def _detect_orientation(row_names: list[list[str]], header: list[str]) -> str:
    """Returns "rows" or "columns", whichever is clearly named after genes."""
    in_rows = max(map(recognised_fraction, zip(*row_names, strict=True)))
    in_columns = recognised_fraction(header)
    lower, higher = sorted((in_rows, in_columns))
    if higher < RECOGNISED_AS_GENES or lower > higher / 2:
        row_examples = short_list((names[0] for names in row_names), 3)
        raise InputError(
            f"it is not clear whether the rows ({row_examples}) or the columns "
            f"({short_list(header, 3)}) are genes. Name the genes by symbol or Ensembl id, or add --set genes_in=rows "
            "or --set genes_in=columns."
        )
    return "rows" if in_rows > in_columns else "columns"


def _read_entries(path: Path, layout: TextLayout, row_names: list[list[str]]) -> Iterator[Entries]:
    """Yields the columns, rows and values of the non-zeros in batches, and fills `row_names` on the way."""
    names_pattern = _names_pattern(layout)
    marks = _DecimalMarks(layout.delimiter)
    batch: list[NumberedLine] = []

    def flush() -> Entries:
        columns, rows, values = _parse_entries(batch, layout)
        first_row = len(row_names) - len(batch)
        batch.clear()
        return columns, first_row + rows, values

    for number, line in content_lines(path):
        if number < layout.first_line:
            continue
        match = names_pattern.match(line)
        if match is None:
            raise InputError(f"line {number:,} holds no values: {line[:40]!r}. Remove it, or copy the file again.")

        groups = match.groups("")
        names = [(quoted or bare).strip() for quoted, bare in zip(groups[::2], groups[1::2], strict=True)]
        if layout.is_cosmx and names[layout.leading.index("cell_ID")] == "0":  # what lies outside a field's cells
            continue
        values, annotations = _split_off_annotations(line[match.end() :], layout)
        row_names.append(names + annotations)
        marks.observe(number, values)
        batch.append((number, values))
        if len(batch) * len(line) > CHARACTERS_AT_ONCE:
            yield flush()
    if batch:
        yield flush()
    marks.refuse_if_in_doubt()


class _DecimalMarks:
    """Tells whether a file's commas mark decimals: `0,5` anywhere proves it, and `12,345` does not.

    Spreadsheets that write semicolons put points between thousands, so there the points need that proof too.
    """

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.unproven = [",", "."] if delimiter == ";" else [","]
        self.first_doubts: dict[str, NumberedLine] = {}

    def observe(self, number: int, values: str) -> None:
        """Takes note of the marks in the values of one line."""
        for mark in list(self.unproven):
            if ('"' if mark == self.delimiter else mark) not in values:
                continue
            marked = [field for field in split_fields(values, self.delimiter) if mark in field]
            if not all(map(MAYBE_THOUSANDS.fullmatch, marked)):
                self.unproven.remove(mark)
            elif marked:
                self.first_doubts.setdefault(mark, (number, marked[0]))

    def refuse_if_in_doubt(self) -> None:
        """Refuses the file if every value with one of the marks could be read in two ways."""
        for mark in self.unproven:
            if mark in self.first_doubts:
                number, value = self.first_doubts[mark]
                raise InputError(
                    f"line {number:,} holds {value}, in which {mark!r} may mark thousands or decimals. Save the file "
                    "without separators of thousands, or with commas between values and points before decimals."
                )


def _names_pattern(layout: TextLayout) -> re.Pattern[str]:
    """Returns the pattern of the names that start a row. Each has two groups: its text in quotes, or bare."""
    separator = " +" if layout.delimiter == " " else re.escape(layout.delimiter)
    one_name = rf' *(?:"((?:[^"]|"")*)" *?|([^{layout.delimiter}]*)){separator}'
    return re.compile(one_name * len(layout.leading))


def _split_off_annotations(text: str, layout: TextLayout) -> tuple[str, list[str]]:
    """Splits what follows a row's names into the text of its values, and its annotations."""
    annotations: list[str] = []
    if layout.trailing:
        fields = split_fields(text, layout.delimiter)
        n_values = len(layout.header)
        padded = fields[n_values:] + [""] * len(layout.trailing)
        annotations = padded[: len(layout.trailing)]
        text = layout.delimiter.join(f'"{field}"' if "," in field else field for field in fields[:n_values])
    return text.rstrip(f"{layout.delimiter} "), annotations


def _parse_entries(batch: list[NumberedLine], layout: TextLayout) -> Entries:
    """Returns the columns, the rows and the values of the non-zeros in some lines."""
    if entries := parse_sparse_counts([line for _, line in batch], layout.delimiter, len(layout.header)):
        return entries
    values = _parse_batch(batch, layout)
    rows, columns = np.nonzero(values)
    return columns, rows, values[rows, columns]


def _parse_batch(batch: list[NumberedLine], layout: TextLayout) -> np.ndarray:
    """Returns the values of some lines as a dense array, or says which line is at fault."""
    try:
        return _parse_numbers([line or "?" for _, line in batch], layout)  # numpy would skip an empty line
    except ValueError:
        for number, line in batch:
            if fault := _describe_fault(number, line, layout):
                raise InputError(fault) from None
        raise


def _parse_numbers(lines: list[str], layout: TextLayout) -> np.ndarray:
    """Parses lines of numbers into float32. Raises ValueError unless each has one for every name in the header."""
    if layout.delimiter == ",":  # a decimal comma can then only stand within quotes
        lines = [QUOTED.sub(lambda match: match[1].replace(",", "."), line) for line in lines]
    else:
        lines = [line.replace(",", ".") for line in lines]

    count_characters = f"{digits}{layout.delimiter}".encode()
    has_only_counts = not any(line.encode().translate(None, count_characters) for line in lines)
    dtype = np.int64 if has_only_counts else np.float32  # numpy parses integers seven times as fast
    delimiter = None if layout.delimiter == " " else layout.delimiter
    values = np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=2)
    if values.shape != (len(lines), len(layout.header)):
        raise ValueError("ragged")
    return values.astype(np.float32, copy=False)


def _describe_fault(number: int, line: str, layout: TextLayout) -> str | None:
    """Returns the message for a line of values that holds something other than numbers, or not the right count."""
    fields = split_fields(line, layout.delimiter)
    for field in fields:
        if not is_number(field):
            return f"line {number:,} holds {field!r} where a number belongs. Write plain numbers, and 0 for none."
    if len(fields) != len(layout.header):
        cause = f"line {number:,} has {len(fields):,} values, and the header {len(layout.header):,} names."
        return f"{cause} The file may be truncated: copy or save it again."
    return None

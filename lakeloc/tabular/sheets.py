"""Label tables, sample sheets and manifests as spreadsheets save them. Every value is read as text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import pandas as pd

from lakeloc import console, storage
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import column_key, match_column
from lakeloc.tabular.errors import errors_naming
from lakeloc.tabular.layout import (
    MAYBE_THOUSANDS,
    NUMBER_WITH_EITHER_MARK,
    count_filled,
    detect_delimiter,
    find_header,
    split_rows,
)
from lakeloc.tabular.streams import limit_lines

DELIMITERS = "\t,;|"
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".csv.gz", ".tsv.gz", ".txt.gz")
MISSING = {"", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "<NA>"}
MOST_BYTES = 4 * 2**30
ROWS_TO_FIND_THE_HEADER = 30
OLD_NAME_HEADERS = ("from", "old", "oldname", "oldlabel", "original", "originallabel", "source", "sourcelabel")
NEW_NAME_HEADERS = ("to", "new", "newname", "newlabel", "target", "targetlabel", "mapped", "mappedlabel", "mergedinto")

NumberedRow = tuple[int, list[str]]
"""A row's line number, from 1, and its fields."""


@dataclass(frozen=True)
class Sheet:
    """A user's table under its header."""

    url: str
    rows: pd.DataFrame
    """Text or None, indexed by line number."""
    keys: pd.DataFrame
    """The same rows as they were written, to join on. Here `NA` is a name, as it may be of a donor or a region."""

    def find_column(self, *names: str) -> str | None:
        """Returns the column for the first of these names that the sheet has, in any spelling."""
        for name in names:
            if column := match_column(name, self.rows.columns):
                return column
        return None

    def required_column(self, name: str) -> pd.Series:
        """Returns a required column, and refuses the sheet if it lacks the column or any value in it."""
        column = self.find_column(name)
        if column is None:
            raise InputError(f"{self.url} has no column {name!r}, only {', '.join(self.rows.columns)}. Add one.")
        is_empty = self.keys[column].isna()
        if is_empty.any():
            raise InputError(f"{self.url}, line {is_empty.idxmax()}: {name} is empty. Fill it in, or remove the row.")
        return self.keys[column]


def strip_code_fence(text: str) -> str:
    """Returns a text without the two lines of backticks that a copy from a chat or a web page may put around it."""
    if not text[:100].lstrip().startswith("```"):
        return text
    return re.sub(r"\A\s*```\w*|```\s*\Z", "", text)


def collapse_whitespace(text: str) -> str:
    """Returns a text without stray spaces and line breaks."""
    return " ".join(text.replace("\0", " ").split())


def read_sheet(url: str, *, expect: str | None = None, is_published: bool = False) -> Sheet:
    """Reads a table from a text file or a workbook, and finds its header.

    `expect` names a column that helps to find the table. An atlas's published table is not the user's to save again,
    so a stray byte in it becomes a mark.
    """
    rows, delimiter = _read_rows_and_delimiter(url, expect, is_published)
    header_position = find_header([row for _, row in rows[:ROWS_TO_FIND_THE_HEADER]], expect)
    _, header = rows[header_position]
    body = [(line, row) for line, row in rows[header_position + 1 :] if row != header]  # pasted tables repeat it

    is_one_short = all(len(row) == len(header) + 1 for _, row in body)
    if is_one_short and any(row[-1] for _, row in body):
        header = ["", *header]  # R writes no name above its row names
    _check_against_header(url, header, body)

    keys = _as_frame(header, body)
    if keys.empty:
        raise InputError(f"{url} has a header and no rows. Add them.")
    values = keys.where(keys != "NA", None).dropna(how="all")
    for name in values:
        values[name] = _with_decimal_points(values[name], url, has_semicolons=delimiter == ";")
    return Sheet(url, values, keys.loc[values.index])


def _with_decimal_points(column: pd.Series, url: str, has_semicolons: bool) -> pd.Series:
    """Returns a column of numbers with decimal commas as one with points. Where that is in doubt, the text stays."""
    texts = column.dropna()
    if texts.empty or not NUMBER_WITH_EITHER_MARK.fullmatch(texts.iloc[0]):
        return column
    with_comma = texts[texts.str.contains(",", regex=False)]
    with_point = texts[texts.str.contains(".", regex=False)]

    if has_semicolons and len(with_point) and with_point.str.fullmatch(MAYBE_THOUSANDS).all():
        line, text = next(with_point.items())
        cause = f"{url}, line {line}: the point in {text}, under {column.name}, is taken to mark decimals."
        console.warn(f"{cause} If it marks thousands, write {text.replace('.', '')}.")
    if with_comma.empty or len(with_point) or not texts.str.fullmatch(NUMBER_WITH_EITHER_MARK).all():
        return column

    if all(MAYBE_THOUSANDS.fullmatch(text) or _may_be_a_list(text, has_semicolons) for text in with_comma):
        line, text = next(with_comma.items())
        console.warn(
            f"{url}, line {line}: the comma in {text} may mark decimals or thousands, or divide a list, so the column "
            f"{column.name} is read as text. To make it a number, write it with a point, or without the comma."
        )
        return column
    return column.map(lambda text: text.replace(",", "."), na_action="ignore")


def _may_be_a_list(text: str, has_semicolons: bool) -> bool:
    """Returns whether a text could be two whole numbers in order, such as the lanes 1,2.

    Spreadsheets write semicolons where the comma marks decimals, so there only neighbouring numbers leave a doubt.
    """
    pair = re.fullmatch(r"([1-9]\d*),([1-9]\d*)", text)
    if not pair:
        return False
    first, second = map(int, pair.groups())
    return second == first + 1 if has_semicolons else second > first


def _pad(row: list[str], width: int) -> list[str]:
    """Returns a row with empty fields added, so that it has at least this width."""
    return row + [""] * (width - len(row))


def _check_against_header(url: str, header: list[str], body: list[NumberedRow]) -> None:
    """Refuses a row with values beyond the header's end, and a header that names a column twice."""
    for line, row in body:
        if any(row[len(header) :]):
            remedy = "Put quotes around values that hold the delimiter."
            raise InputError(f"{url}, line {line}: {len(row)} fields, but the header has {len(header)}. {remedy}")

    names = [name for name in header if name]
    key_counts = Counter(map(column_key, names))
    for name in names:
        if key_counts[column_key(name)] > 1:
            raise InputError(f"{url} has more than one column {name!r}. Rename or remove one.")


def _as_frame(header: list[str], body: list[NumberedRow]) -> pd.DataFrame:
    """Returns the rows with None for missing values but `NA`. A nameless column is `unnamed_N`, or goes if empty."""
    width = len(header)
    values = []
    for _, row in body:
        fields = _pad(row, width)[:width]
        values.append([None if field in MISSING and field != "NA" else field for field in fields])

    lines = [line for line, _ in body]
    names = [name or f"unnamed_{position}" for position, name in enumerate(header)]
    frame = pd.DataFrame(values, lines, names, dtype=object)

    is_used = [bool(name) or frame.iloc[:, position].notna().any() for position, name in enumerate(header)]
    return frame.loc[:, is_used]


def read_map(url: str) -> dict[str, str]:
    """Reads a table of old and new names: two columns, or more under a header that names the two.

    Any other header is one more pair, which never occurs.
    """
    rows = []
    for line, row in read_rows(url):
        rows.append((line, [normalize("NFC", value) for value in row]))
    rows = _old_and_new_columns(rows)
    widest_after_first = max((count_filled(row) for _, row in rows[1:]), default=0)

    mapping: dict[str, str] = {}
    for line, row in rows:
        values = [value for value in row if value]
        if len(values) > 2 and (mapping or widest_after_first > 2):
            remedy = "Keep two columns, the old name and then the new; or head those two `from` and `to`."
            raise InputError(f"{url}, line {line}: {len(values)} values. {remedy}")
        if len(values) != 2:
            continue
        old, new = values
        if mapping.get(old, new) != new:
            raise InputError(f"{url}, line {line}: {old!r} already becomes {mapping[old]!r}. Keep one row.")
        mapping[old] = new

    if not mapping:
        raise InputError(f"{url} has no row with two values. Give two columns: the old name, then the new.")
    return mapping


def _old_and_new_columns(rows: list[NumberedRow]) -> list[NumberedRow]:
    """Returns only the columns of old and new names if a header names the two, or else the rows as they are."""
    for position, (_, header) in enumerate(rows[:ROWS_TO_FIND_THE_HEADER]):
        keys = [column_key(name) for name in header]
        old = _first_position(OLD_NAME_HEADERS, keys)
        new = _first_position(NEW_NAME_HEADERS, keys)
        if old is not None and new is not None:
            padded = ((line, _pad(row, len(header))) for line, row in rows[position + 1 :])
            return [(line, [row[old], row[new]]) for line, row in padded]
    return rows


def _first_position(wanted: tuple[str, ...], keys: list[str]) -> int | None:
    """Returns the position among the keys of the first wanted one that is there."""
    return next((keys.index(key) for key in wanted if key in keys), None)


def warn_if_map_unused(url: str | None, mapping: dict[str, str], used: bool) -> list[str]:
    """Returns a warning for a map that changed nothing: its columns may be the wrong way round."""
    if used or not mapping:
        return []
    cause = f"{url} renames nothing: no name is in its first column ({short_list(mapping, 3)})."
    return [f"{cause} Put the old names first."]


def read_rows(url: str) -> list[NumberedRow]:
    """Reads the rows of a text file or a workbook that hold anything, with their line numbers."""
    return _read_rows_and_delimiter(url, expect=None, is_published=False)[0]


def _read_rows_and_delimiter(url: str, expect: str | None, is_published: bool) -> tuple[list[NumberedRow], str | None]:
    delimiter = None
    with errors_naming(url):
        _check_size(sum(file.size for file in storage.files(url)))
        content = storage.read(url)
        if url.lower().endswith((".xlsx", ".xlsm")):
            rows = _workbook_rows(url, content, expect, is_published)
        elif url.lower().endswith((".xls", ".ods", ".numbers")):
            raise InputError(f"{url}: this kind of spreadsheet is not read. Save it as .xlsx or CSV.")
        else:
            text = _decode_text(url, content, "replace" if is_published else "strict")
            rows, delimiter = _text_rows(url, text, expect)
    if not rows:
        raise InputError(f"{url} is empty. Give a table with a row for each entry.")
    return rows, delimiter


def _check_size(n_bytes: int) -> None:
    if n_bytes > MOST_BYTES:
        raise InputError(f"it is over the limit of {MOST_BYTES >> 30} GiB for a table. Split it by sample.")


def _decode_text(url: str, content: bytes, errors: str) -> str:
    """Returns the text of a plain or gzipped file. Its bytes are first only counted, so a refusal takes no memory."""
    n_bytes = 0
    with limit_lines(io.BytesIO(content), url) as file:
        while chunk := file.read(1 << 20):
            n_bytes += len(chunk)
            _check_size(n_bytes)
    return limit_lines(io.BytesIO(content), url).read().decode("utf-8-sig", errors)


def _text_rows(url: str, text: str, expect: str | None) -> tuple[list[NumberedRow], str]:
    """Returns the rows of a delimited text that hold anything, without stray spaces; and its delimiter."""
    text = strip_code_fence(text)
    declaration = re.match(r'"?sep=(.)"?\s*[\r\n]', text)  # Excel's own hint
    delimiter = declaration[1] if declaration else detect_delimiter(text[:65536], DELIMITERS, expect)

    rows = []
    try:
        for line, row in enumerate(split_rows(text, delimiter), start=1):
            if any(value.count("\n") + value.count("\r") > 4 for value in row):
                raise csv.Error(f"line {line} opens a quote that is not closed")
            if declaration and line == 1:
                continue
            values = [collapse_whitespace(value) for value in row]
            if any(values):
                rows.append((line, values))
    except csv.Error as error:
        raise InputError(f"{url} is not a readable table: {error}. Save it again as CSV.") from None
    return rows, delimiter


def _visible_sheets(content: bytes, is_published: bool) -> Iterator[tuple[str, Iterable[Any]]]:
    """Yields the title and the rows of each visible sheet of a workbook.

    calamine reads an atlas's 600,000 rows several times as fast, but one stray cell far out takes all its memory.
    """
    if is_published:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for sheet in workbook.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                yield sheet.name, workbook.get_sheet_by_name(sheet.name).iter_rows()
        return

    import openpyxl

    for worksheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        worksheet.reset_dimensions()  # some writers record them wrongly
        if worksheet.sheet_state == "visible":
            yield worksheet.title, worksheet.values


def _workbook_rows(url: str, content: bytes, expect: str | None, is_published: bool) -> list[NumberedRow]:
    """Returns the rows of the one visible sheet of an Excel workbook that holds a table."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    _check_size(sum(member.file_size for member in members))

    tables = {title: _worksheet_rows(values) for title, values in _visible_sheets(content, is_published)}
    tables = {title: rows for title, rows in tables.items() if rows}
    titles = [title for title, rows in tables.items() if _holds_a_table(rows, expect)] or list(tables)
    if len(titles) > 1:
        raise InputError(f"{url} has several sheets with a table ({', '.join(titles)}). Save the right one alone.")
    return tables[titles[0]] if titles else []


def _worksheet_rows(worksheet: Iterable[Any]) -> list[NumberedRow]:
    """Returns the rows of one worksheet that hold anything, as text and of one width."""
    rows = []
    for line, values in enumerate(worksheet, start=1):
        row = [_cell_as_text(value) for value in values]
        if any(row):
            rows.append((line, row))

    width = max((len(row) for _, row in rows), default=0)
    return [(line, _pad(row, width)) for line, row in rows]


def _cell_as_text(value: object) -> str:
    """Returns a workbook's value as text. Booleans read true and false, and whole numbers have no decimal point."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return collapse_whitespace(str(value))


def _holds_a_table(rows: list[NumberedRow], expect: str | None) -> bool:
    """Returns whether one of the first rows names the expected column or, if none is expected, has several values."""
    first_rows = [row for _, row in rows[:ROWS_TO_FIND_THE_HEADER]]
    if expect:
        return any(match_column(expect, row) for row in first_rows)
    return any(count_filled(row) > 1 for row in first_rows)

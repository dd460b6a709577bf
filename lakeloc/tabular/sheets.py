"""Label tables, sample sheets and manifests as spreadsheets save them. Every value stays text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from unicodedata import normalize

import pandas as pd

from lakeloc.contracts import InputError, short_list
from lakeloc.lake import storage
from lakeloc.lake.datasets import column_key, match_column
from lakeloc.tabular.errors import errors_naming
from lakeloc.tabular.streams import limited

DELIMITERS = "\t,;|"
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".csv.gz", ".tsv.gz", ".txt.gz")
MISSING = {"", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "<NA>"}
MOST_BYTES = 4 * 2**30
OLD_NAMES = ("from", "old", "oldname", "oldlabel", "original", "originallabel", "source", "sourcelabel")
NEW_NAMES = ("to", "new", "newname", "newlabel", "target", "targetlabel", "mapped", "mappedlabel", "mergedinto")


@dataclass(frozen=True)
class Sheet:
    url: str
    rows: pd.DataFrame
    """Text or None, indexed by line number."""

    def find(self, *names: str) -> str | None:
        return next(filter(None, (match_column(name, self.rows.columns) for name in names)), None)

    def filled(self, name: str) -> pd.Series:
        """A column that every row must have."""
        if (column := self.find(name)) is None:
            raise InputError(f"{self.url} has no column {name!r}, only {', '.join(self.rows.columns)}. Add one.")
        if (empty := self.rows[column].isna()).any():
            raise InputError(f"{self.url}, line {empty.idxmax()}: {name} is empty. Fill it in, or remove the row.")
        return self.rows[column]


def without_fence(text: str) -> str:
    """Text that was copied from a chat or a web page may come between two lines of backticks."""
    return re.sub(r"\A\s*```\w*|```\s*\Z", "", text) if text[:100].lstrip().startswith("```") else text


def tidy(text: str) -> str:
    """Without stray spaces and line breaks."""
    return " ".join(text.replace("\0", " ").split())


def read_rows(url: str, *, expect: str | None = None, errors: str = "strict") -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers. `expect` names a column that helps to find the table."""
    with errors_naming(url):
        _check_size(sum(file.size for file in storage.files(url)))
        content = storage.read(url)
        if url.lower().endswith((".xlsx", ".xlsm")):
            rows = _workbook_rows(url, content, expect)
        elif url.lower().endswith((".xls", ".ods", ".numbers")):
            raise InputError(f"{url}: this kind of spreadsheet is not read. Save it as .xlsx or CSV.")
        else:
            with limited(io.BytesIO(content), url) as file:  # first only counted, so that a refusal takes no memory
                for n_bytes in accumulate(map(len, iter(lambda: file.read(1 << 20), b""))):
                    _check_size(n_bytes)
            rows = _text_rows(url, limited(io.BytesIO(content), url).read().decode("utf-8-sig", errors), expect)
    if not rows:
        raise InputError(f"{url} is empty. Give a table with a row for each entry.")
    return rows


def _check_size(n_bytes: int) -> None:
    if n_bytes > MOST_BYTES:
        raise InputError(f"it is over the limit of {MOST_BYTES >> 30} GiB for a table. Split it by sample.")


def read_sheet(url: str, *, expect: str | None = None, errors: str = "strict") -> Sheet:
    rows = read_rows(url, expect=expect, errors=errors)
    start = _header_position([row for _, row in rows[:30]], expect)
    header = rows[start][1]
    body = [(line, row) for line, row in rows[start + 1 :] if row != header]  # pasted tables repeat their header
    if body and all(len(row) == len(header) + 1 for _, row in body) and any(row[-1] for _, row in body):
        header = ["", *header]  # R writes no name above its row names
    for line, row in body:
        if any(row[len(header) :]):
            remedy = "Put quotes around values that hold the delimiter."
            raise InputError(f"{url}, line {line}: {len(row)} fields, but the header has {len(header)}. {remedy}")
    named = Counter(column_key(name) for name in header if name)
    if repeated := [name for name in header if name and named[column_key(name)] > 1]:
        raise InputError(f"{url} has more than one column {repeated[0]!r}. Rename or remove one.")
    padded = ((row + [""] * len(header))[: len(header)] for _, row in body)
    values = [[None if value in MISSING else value for value in row] for row in padded]
    names = [name or f"unnamed_{position}" for position, name in enumerate(header)]
    frame = pd.DataFrame(values, [line for line, _ in body], names, dtype=object)
    frame = frame.loc[:, [bool(name) or frame.iloc[:, position].notna().any() for position, name in enumerate(header)]]
    if frame.empty:
        raise InputError(f"{url} has a header and no rows. Add them.")
    return Sheet(url, frame.dropna(how="all"))


def read_map(url: str) -> dict[str, str]:
    """Two columns, or more under a header that names the two. Any other header is one more pair, which never occurs."""
    mapping: dict[str, str] = {}
    rows = [(line, [normalize("NFC", value) for value in row]) for line, row in read_rows(url)]
    for start, (_, row) in enumerate(rows[:30]):
        keys = list(map(column_key, row))
        old, new = (next((keys.index(key) for key in names if key in keys), None) for names in (OLD_NAMES, NEW_NAMES))
        if old is not None and new is not None:
            padded = ((line, each + [""] * len(row)) for line, each in rows[start + 1 :])
            rows = [(line, [each[old], each[new]]) for line, each in padded]
            break
    widest = max((sum(map(bool, row)) for _, row in rows[1:]), default=0)
    for line, row in rows:
        values = [value for value in row if value]
        if len(values) > 2 and (mapping or widest > 2):
            remedy = "Keep two columns, the old name and then the new; or head those two `from` and `to`."
            raise InputError(f"{url}, line {line}: {len(values)} values. {remedy}")
        if len(values) == 2 and mapping.setdefault(values[0], values[1]) != values[1]:
            raise InputError(f"{url}, line {line}: {values[0]!r} already becomes {mapping[values[0]]!r}. Keep one row.")
    if not mapping:
        raise InputError(f"{url} has no row with two values. Give two columns: the old name, then the new.")
    return mapping


def unused_map(url: str | None, mapping: dict[str, str], used: bool) -> list[str]:
    """A warning for a map that changed nothing: its columns may be the wrong way round."""
    if used or not mapping:
        return []
    cause = f"{url} renames nothing: no name is in its first column ({short_list(mapping, 3)})."
    return [f"{cause} Put the old names first."]


def _header_position(rows: list[list[str]], expect: str | None) -> int:
    """Passes over titles and notes, which fill fewer cells than the table does."""
    named = [position for position, row in enumerate(rows) if expect and match_column(expect, row)]
    if named:
        return named[0]
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for position, row in enumerate(rows):
        r_style = len(row) == usual - 1 and position == 0 and len(row) > 1
        indexed = len(row) == usual and not row[0] and filled[position] == usual - 1
        if (filled[position] >= usual or r_style or indexed) and not row[0].startswith("# "):
            return position
    return 0


def _text_rows(url: str, text: str, expect: str | None) -> list[tuple[int, list[str]]]:
    text = without_fence(text)
    declared = re.match(r'"?sep=(.)"?\s*[\r\n]', text)  # Excel's own hint

    def reader(content: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)

    def fit(delimiter: str) -> tuple[bool, int, int]:
        rows = [row for row in reader(text[:65536], delimiter) if any(row)][:50]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        has_expected = expect is not None and any(match_column(expect, map(tidy, row)) for row in rows)
        return has_expected, count, width

    rows = []
    try:
        for line, row in enumerate(reader(text, declared[1] if declared else max(DELIMITERS, key=fit)), start=1):
            if any(value.count("\n") + value.count("\r") > 4 for value in row):
                raise csv.Error(f"line {line} opens a quote that is not closed")
            if any(values := [tidy(value) for value in row]) and not (declared and line == 1):
                rows.append((line, values))
    except csv.Error as error:
        raise InputError(f"{url} is not a readable table: {error}. Save it again as CSV.") from None
    return rows


def _workbook_rows(url: str, content: bytes, expect: str | None) -> list[tuple[int, list[str]]]:
    import openpyxl

    def as_text(value: object) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return "" if value is None else str(value).lower() if isinstance(value, bool) else tidy(str(value))

    _check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    tables = {}
    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # some writers record them wrongly
        rows = [(line, list(map(as_text, row))) for line, row in enumerate(sheet.values, start=1)]
        if sheet.sheet_state == "visible" and (rows := [(line, row) for line, row in rows if any(row)]):
            width = max(len(row) for _, row in rows)
            tables[sheet.title] = [(line, row + [""] * (width - len(row))) for line, row in rows]
    fitting = [
        title
        for title, rows in tables.items()
        if any(match_column(expect, row) if expect else sum(map(bool, row)) > 1 for _, row in rows[:30])
    ] or list(tables)
    if len(fitting) > 1:
        raise InputError(f"{url} has several sheets with a table ({', '.join(fitting)}). Save the right one alone.")
    return tables[fitting[0]] if fitting else []

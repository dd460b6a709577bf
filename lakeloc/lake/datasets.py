"""What the datasets of all families share: ordered parts, each with an index that holds its metadata as text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from lakeloc.contracts import InputError, short_list
from lakeloc.lake.checksums import read_checked
from lakeloc.lake.parquet import parse_parquet
from lakeloc.lake.records import DatasetManifest, Part
from lakeloc.lake.root import Lake
from lakeloc.lake.versions import DATASET, Version, require

M = TypeVar("M", bound=DatasetManifest)
P = TypeVar("P", bound=Part)
PARTS_SAMPLED = 40
LABEL = "lakeloc:label"
"""The index column with each row's truth. Lakeloc's own columns have this prefix, to keep clear of users'."""


def column_key(name: str) -> str:
    """What is left of a header once letter case, spaces and punctuation are ignored."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def match_column(wanted: str, columns: Iterable[str]) -> str | None:
    columns = list(columns)
    alike = (name for name in columns if column_key(name) == column_key(wanted))
    return wanted if wanted in columns else next(alike, None)


def require_column(wanted: str, columns: Sequence[str], where: str, flag: str) -> str:
    if (column := match_column(wanted, columns)) is None:
        raise InputError(f"{where} has no column {wanted!r}. Give {flag} one of: {short_list(columns, 30)}.")
    return column


def require_columns(wanted: str, columns: Sequence[str], where: str, flag: str) -> list[str]:
    """One column, or several with commas between them."""
    names = [wanted] if wanted in columns else list(filter(None, map(str.strip, wanted.split(",")))) or [wanted]
    return list(dict.fromkeys(require_column(name, columns, where, flag) for name in names))


@dataclass(frozen=True)
class PartRows(Generic[P]):
    """The chosen rows of one part: the unit of work."""

    part: P
    first_row: int
    """Where the part starts in its dataset."""
    rows: np.ndarray
    codes: np.ndarray
    """A number for each of the rows: its label in training, and its split in annotation."""

    def index(self, lake: Lake, columns: Sequence[str]) -> pa.Table:
        return read_index(lake, self.part, columns).take(self.rows)


def rows_by_part(parts: Sequence[P], codes: np.ndarray) -> list[PartRows[P]]:
    """`codes` has a number for each row of the dataset, which is -1 if the row is not chosen."""
    chosen, start = [], 0
    every_row = np.arange(max((part.n_rows for part in parts), default=0), dtype=np.int32)
    for part in parts:
        own = codes[start : start + part.n_rows]
        if part.n_rows and own.min() >= 0:  # views, so that whole parts take no memory for each row
            chosen.append(PartRows(part, start, every_row[: part.n_rows], own))
        elif len(rows := np.flatnonzero(own >= 0).astype(np.int32)):
            chosen.append(PartRows(part, start, rows, own[rows]))
        start += part.n_rows
    return chosen


def read_index(lake: Lake, part: Part, columns: Sequence[str]) -> pa.Table:
    """Columns of one part's index. One that the part's file never had is null."""
    columns = list(dict.fromkeys(columns))
    stored = parse_parquet(read_checked(url := lake.url(part.index), part.checksums.get(part.index)), url, columns)
    absent = (name for name in columns if name not in stored.column_names)
    filled = {name: pa.repeat(pa.scalar(part.constants.get(name), pa.string()), part.n_rows) for name in absent}
    return pa.table({name: filled[name] if name in filled else stored[name] for name in columns})


@dataclass(frozen=True)
class Dataset(Version[M]):
    lake: Lake

    @staticmethod
    def open(lake: Lake, reference: str) -> "Dataset[DatasetManifest]":
        version = require(lake, DATASET, reference)
        return Dataset(version.name, version.number, version.manifest, lake)

    def column(self, wanted: str, flag: str) -> str:
        return require_column(wanted, self.manifest.columns, f"The dataset {self}", flag)

    def columns(self, wanted: str, flag: str) -> list[str]:
        return require_columns(wanted, self.manifest.columns, f"The dataset {self}", flag)

    def codes(self, rows: np.ndarray | slice, values: np.ndarray | int = 0) -> np.ndarray:
        """For `rows_by_part`: the values in those rows, and -1 in all others."""
        codes = np.full(self.manifest.n_rows, -1, np.int16)
        codes[rows] = values
        return codes

    def sample(self, most: int, rows: np.ndarray | None = None) -> list[PartRows[Any]]:
        """Some of these rows, or of all, from parts all over the dataset. Reading every part would take long."""
        rng, parts = np.random.default_rng(0), self.manifest.parts
        chosen = rows_by_part(parts, self.codes(slice(None) if rows is None else rows))
        chosen = [chosen[number] for number in np.sort(rng.permutation(len(chosen))[:PARTS_SAMPLED])]
        rows = np.concatenate([each.first_row + each.rows.astype(np.int64) for each in chosen])
        return rows_by_part(parts, self.codes(rng.permutation(rows)[:most]))

    def categories(self, columns: Sequence[str]) -> pa.Table:
        """Text columns of the whole dataset, dictionary-encoded: four bytes a row each."""
        parts = (read_index(self.lake, part, columns) for part in self.manifest.parts)
        encoded = (pa.table({name: part[name].dictionary_encode() for name in part.column_names}) for part in parts)
        return pa.concat_tables(encoded).combine_chunks()

"""What the datasets of all families share: ordered parts, each with an index that holds its metadata as text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.manifests import DatasetManifest, Part
from lakeloc.lake.records.versions import DATASET, Version, require
from lakeloc.lake.root import Lake
from lakeloc.storage.checksums import read_checked
from lakeloc.storage.parquet import parse_parquet

M = TypeVar("M", bound=DatasetManifest)
P = TypeVar("P", bound=Part)
PARTS_SAMPLED = 40
LABEL = "lakeloc:label"
"""The index column with each row's truth. Lakeloc's own columns have this prefix, to keep clear of users'."""
COMPUTED = "lakeloc:computed:"
"""The prefix of an index column that an ingest computed. It stands in for a column of that name that a file lacks."""


@cache
def column_key(name: str) -> str:
    """Returns what is left of a header once letter case, spaces and punctuation are ignored."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def match_column(wanted: str, columns: Iterable[str]) -> str | None:
    """Returns the column of that name, or else the first that differs only in case, spaces or punctuation."""
    columns = list(columns)
    if wanted in columns:
        return wanted
    key = column_key(wanted)
    return next((name for name in columns if column_key(name) == key), None)


def require_column(wanted: str, columns: Sequence[str], where: str, flag: str) -> str:
    """Returns the matching column, or raises an error that names the table (`where`) and the option (`flag`)."""
    column = match_column(wanted, columns)
    if column is None:
        raise InputError(f"{where} has no column {wanted!r}. Give {flag} one of: {short_list(columns, 30)}.")
    return column


def require_columns(wanted: str, columns: Sequence[str], where: str, flag: str) -> list[str]:
    """Returns the columns that `wanted` names: one, or several with commas between them."""
    if wanted in columns:
        return [wanted]
    names = [name.strip() for name in wanted.split(",") if name.strip()]
    matches = [require_column(name, columns, where, flag) for name in names or [wanted]]
    return list(dict.fromkeys(matches))


@dataclass(frozen=True)
class PartRows(Generic[P]):
    """The chosen rows of one part: the unit of work."""

    part: P
    first_row: int
    """The row of the dataset at which the part starts."""
    rows: np.ndarray
    codes: np.ndarray
    """A number for each of the rows: its label in training, and its split in annotation."""

    def index(self, lake: Lake, columns: Sequence[str]) -> pa.Table:
        """Reads these columns of metadata for the chosen rows."""
        return read_index(lake, self.part, columns).take(self.rows)

    def subset(self, mask: np.ndarray) -> "PartRows[P]":
        """Returns the rows that a mask keeps."""
        return self if mask.all() else replace(self, rows=self.rows[mask], codes=self.codes[mask])


def dataset_rows(chosen_rows: Iterable[PartRows[P]]) -> np.ndarray:
    """Returns the chosen rows of some parts as rows of their dataset."""
    return np.concatenate([chosen.first_row + chosen.rows.astype(np.int64) for chosen in chosen_rows])


def split_by_part(
    chosen_rows: Sequence[PartRows[P]], positions: np.ndarray
) -> Iterator[tuple[PartRows[P], np.ndarray]]:
    """Shares out ascending positions among the chosen rows of some parts, as positions within each part's."""
    start = 0
    for chosen in chosen_rows:
        first, last = np.searchsorted(positions, [start, start + len(chosen.rows)])
        if first < last:
            yield chosen, positions[first:last] - start
        start += len(chosen.rows)


def rows_by_part(parts: Sequence[P], codes: np.ndarray) -> list[PartRows[P]]:
    """Groups the chosen rows by part. `codes` has a number for each row of the dataset: -1 if it is not chosen."""
    largest_part = max((part.n_rows for part in parts), default=0)
    every_row = np.arange(largest_part, dtype=np.int32)

    chosen = []
    start = 0
    for part in parts:
        part_codes = codes[start : start + part.n_rows]
        if part.n_rows and part_codes.min() >= 0:  # views, so that whole parts take no memory for each row
            chosen.append(PartRows(part, start, every_row[: part.n_rows], part_codes))
        else:
            rows = np.flatnonzero(part_codes >= 0).astype(np.int32)
            if len(rows):
                chosen.append(PartRows(part, start, rows, part_codes[rows]))
        start += part.n_rows
    return chosen


def read_index(lake: Lake, part: Part, columns: Sequence[str]) -> pa.Table:
    """Reads columns of one part's index. A column that its file never had holds the part's constant, or null."""
    columns = list(dict.fromkeys(columns))
    url = lake.url(part.index)
    content = read_checked(url, part.checksums.get(part.index))
    stand_ins = [*part.copied_columns.values(), *(COMPUTED + name for name in columns)]
    stored = parse_parquet(content, url, list({*columns, *stand_ins}))

    stored_names = set(stored.column_names)
    index = {}
    for name in columns:
        if name in stored_names:
            index[name] = stored[name]
        elif name in part.copied_columns:
            index[name] = stored[part.copied_columns[name]].fill_null(part.constants.get(name))
        elif COMPUTED + name in stored_names:
            index[name] = stored[COMPUTED + name].cast(pa.string())
        else:
            constant = pa.scalar(part.constants.get(name), pa.string())
            index[name] = pa.repeat(constant, part.n_rows)
    return pa.table(index)


def _dictionary_encoded(table: pa.Table) -> pa.Table:
    return pa.table({name: table[name].dictionary_encode() for name in table.column_names})


@dataclass(frozen=True)
class Dataset(Version[M]):
    """One version of a dataset, with the lake from which it is read."""

    lake: Lake

    @staticmethod
    def open(lake: Lake, reference: str) -> "Dataset[DatasetManifest]":
        """Opens the version `NAME@vN`, or the newest one for a bare name."""
        version = require(lake, DATASET, reference)
        return Dataset(version.name, version.number, version.manifest, lake)

    def column(self, wanted: str, flag: str) -> str:
        """Returns the dataset's name for the column that a user gave to the option `flag`."""
        return require_column(wanted, self.manifest.columns, f"The dataset {self}", flag)

    def column_or_computed(self, wanted: str, flag: str) -> str:
        """Returns the name of a column that a user gave to `flag`: the dataset's own, or one that was computed."""
        columns = [*self.manifest.columns, *self.manifest.computed_columns()]
        return require_column(wanted, columns, f"The dataset {self}", flag)

    def columns(self, wanted: str, flag: str) -> list[str]:
        """Returns the dataset's names for the columns that a user gave to `flag`, with commas between them."""
        return require_columns(wanted, self.manifest.columns, f"The dataset {self}", flag)

    def codes(self, rows: np.ndarray | slice, values: np.ndarray | int = 0) -> np.ndarray:
        """Returns a code for each row, as `rows_by_part` takes them: the values in those rows, and -1 in all others."""
        codes = np.full(self.manifest.n_rows, -1, np.int16)
        codes[rows] = values
        return codes

    def sample(
        self, most: int, rows: np.ndarray | None = None, keep: Callable[[list[Any]], list[Any]] = list
    ) -> list[PartRows[Any]]:
        """Draws at most `most` of these rows, or of all.

        They come from some parts all over the dataset, since reading every part would take long. `keep` may narrow
        down those parts' rows first.
        """
        rng = np.random.default_rng(0)
        parts = self.manifest.parts
        candidates = rows_by_part(parts, self.codes(slice(None) if rows is None else rows))

        positions = np.sort(rng.permutation(len(candidates))[:PARTS_SAMPLED])
        sampled_parts = [candidates[position] for position in positions]

        sampled_rows = rng.permutation(dataset_rows(keep(sampled_parts) or sampled_parts))[:most]
        return rows_by_part(parts, self.codes(sampled_rows))

    def categories(self, columns: Sequence[str]) -> pa.Table:
        """Reads text columns of the whole dataset, dictionary-encoded: four bytes a row each."""
        indexes = (read_index(self.lake, part, columns) for part in self.manifest.parts)
        return pa.concat_tables(map(_dictionary_encoded, indexes)).combine_chunks()

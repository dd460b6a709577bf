"""What datasets of both families share: ordered parts, each with an index that holds its metadata as text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.contracts import InputError, some
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.lake.versions import Version, require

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
        raise InputError(f"{where} has no column {wanted!r}. Give {flag} one of: {some(columns, 30)}.")
    return column


@dataclass(frozen=True)
class Piece:
    """The chosen rows of one part: the unit of work."""

    part: dict[str, Any]
    first_row: int
    tags: np.ndarray
    """For each row of the part, a number that travels with it (its label or its split), or -1 if it is not chosen."""

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.tags >= 0)

    def index(self, lake: Lake, columns: Sequence[str]) -> pa.Table:
        return read_index(lake, self.part, columns).take(self.rows)


def read_index(lake: Lake, part: dict[str, Any], columns: Sequence[str]) -> pa.Table:
    """Columns of one part's index. One that the part's file never had is null."""
    columns = list(dict.fromkeys(columns))
    stored = read_parquet(lake.url(part["index"]), columns)
    absent = pa.nulls(part["n_rows"], pa.string())
    return pa.table({name: stored[name] if name in stored.column_names else absent for name in columns})


@dataclass(frozen=True)
class Dataset:
    lake: Lake
    version: Version

    @classmethod
    def open(cls, lake: Lake, reference: str) -> "Dataset":
        return cls(lake, require(lake, "dataset", reference))

    def __str__(self) -> str:
        return str(self.version)

    @property
    def manifest(self) -> dict[str, Any]:
        return self.version.manifest

    @property
    def family(self) -> str:
        return self.manifest["family"]

    @property
    def parts(self) -> list[dict[str, Any]]:
        return self.manifest["parts"]

    @cached_property
    def offsets(self) -> list[int]:
        """Each part's first row, then the number of rows."""
        return [0, *accumulate(part["n_rows"] for part in self.parts)]

    def column(self, wanted: str, flag: str) -> str:
        return require_column(wanted, self.manifest["columns"], f"The dataset {self}", flag)

    def pieces(self, tags: np.ndarray) -> list[Piece]:
        """The parts in which any row has a tag."""
        spans = zip(self.parts, self.offsets, self.offsets[1:], strict=False)
        return [Piece(part, start, tags[start:stop]) for part, start, stop in spans if tags[start:stop].max() >= 0]

    def categories(self, columns: Sequence[str]) -> pa.Table:
        """Text columns of the whole dataset, dictionary-encoded: four bytes a row each."""
        parts = (read_index(self.lake, part, columns) for part in self.parts)
        return pa.concat_tables(
            pa.table({name: part[name].dictionary_encode() for name in part.column_names}) for part in parts
        ).combine_chunks()

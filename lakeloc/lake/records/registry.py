"""What the lake has been told of each family: the classes of its records, its tables, and the models that ship.

The lake never imports a family. `lakeloc.families` hands each one's formats to `register`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.lake.formats import Record
from lakeloc.lake.records.schemas import COMMON_RESULTS, RUNS, Table, runs_with

Upgrade = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class FamilyFormats:
    """How one family's datasets, models and results are stored."""

    name: str
    manifest: type[Record]
    card: type[Record]
    predictions: Table
    """The table with a row for each row of a dataset. It has the column `is_unknown`."""
    call_column: str
    """The column of that table with the answer: a label, or a list of them."""
    headline: tuple[str, str | None]
    """The level and the branch of the metrics that stand for a model."""
    quality_column: str | None = None
    """A column that says what is wrong with a row that has no answer, and so does not count."""
    upgrader: Callable[[Any, str], Upgrade] = lambda lake, dataset: lambda rows: rows
    """Returns the function that fills today's columns in older predictions of a dataset's version."""
    other_tables: Sequence[Table] = ()
    run_counts: Sequence[str] = ()
    """The family's own columns of `runs`, which its annotations fill in through their `RunFacts`."""
    views: Mapping[str, str] = field(default_factory=dict)
    """SQL that `lakeloc query` knows by name."""
    predicates: Mapping[str, Callable[[Any, Any], pa.Array]] = field(default_factory=dict)
    """Functions that `lakeloc query` knows by name. Each tests the rows of two columns of text."""
    conditions: Mapping[str, Callable[[Any, Any], tuple[Any, pa.Array]]] = field(default_factory=dict)
    """The columns of `--where` that take more than reading. Each gives a result's condition, and the values to test."""
    ready_made: Path | None = None
    """A folder of exported models that ship with lakeloc."""
    catalogues: Sequence[str] = ()
    """The schemes of the addresses in public catalogues, of data or of models, that the family looks up."""
    convert_model: Callable[[str], Mapping[str, bytes] | None] = lambda url: None
    """Returns the files of a lakeloc model for the address of another tool's model, and None for any other address."""


REGISTERED: dict[str, FamilyFormats] = {}


def register(formats: FamilyFormats) -> None:
    REGISTERED[formats.name] = formats
    storage.CATALOGUE_SCHEMES.update(formats.catalogues)


def formats_of(family: str) -> FamilyFormats:
    """Returns a family's formats, and refuses a family that only a later release has."""
    if family not in REGISTERED:
        raise InputError(f"This lakeloc knows nothing of {family}, which a later release has stored. Upgrade lakeloc.")
    return REGISTERED[family]


def all_formats() -> list[FamilyFormats]:
    return list(REGISTERED.values())


def result_tables() -> dict[str, Table]:
    """Returns every table but `runs`, by name: those that have a current file and a history."""
    tables: list[Table] = []
    for formats in all_formats():
        tables += [formats.predictions, *formats.other_tables]
    tables += COMMON_RESULTS
    return {table.name: table for table in tables}


def all_tables() -> dict[str, Table]:
    """Returns the tables of results and `runs`, by name."""
    counts = [name for formats in all_formats() for name in formats.run_counts]
    return result_tables() | {RUNS: runs_with(counts)}

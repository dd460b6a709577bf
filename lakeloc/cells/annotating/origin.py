"""Settling which tissue a query is from: as the user says, as its metadata says, or as its cells show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.sampling import SampledCells
from lakeloc.cells.annotating.survey import Survey
from lakeloc.cells.annotating.tissue import TISSUE_COLUMN, Origin
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.errors import short_list
from lakeloc.lake.datasets import Dataset, match_column
from lakeloc.lake.models import StoredModel


@dataclass(frozen=True)
class StatedTissues:
    """What is known of a query's tissues before any cell is looked at."""

    table: TissueTable
    given: str | None = None
    """The tissue that the user gave for all the cells."""
    column: str | None = None
    """The column of the metadata that names a tissue for some cells."""
    in_column: tuple[str, ...] = ()
    is_complete: bool = False
    """Whether that column names a tissue for every cell."""

    @classmethod
    def of_dataset(
        cls, dataset: Dataset[CellManifest], is_wanted: np.ndarray, options: CellAnnotateOptions
    ) -> "StatedTissues":
        """Reads the tissue from the job, or else from the metadata of the wanted rows."""
        table = TissueTable.read(options.tissue_table and dataset.lake.resolve(options.tissue_table))
        if options.tissue:
            return cls(table, table.names.require(options.tissue))
        column = match_column(TISSUE_COLUMN, dataset.manifest.columns)
        if not column:
            return cls(table)
        values = dataset.categories([column])[column].filter(is_wanted).unique()
        tissues = {table.names.find(value) for value in values.to_pylist()}
        named = tuple(sorted(tissue for tissue in tissues if tissue))
        return cls(table, None, column, named, None not in tissues) if named else cls(table)

    @property
    def origin(self) -> Origin:
        """The tissue that the user gave, or else those in the metadata if every cell has one."""
        if self.given:
            return Origin((self.given,))
        return Origin(self.in_column, len(self.in_column) > 1) if self.is_complete else Origin()


@dataclass(frozen=True)
class SettledTissue:
    """The tissues with which a model will label a query."""

    origin: Origin
    """Of the cells for which the column names none."""
    column: str | None
    sentence: str
    """What a run, its report and its methods say of this. It is empty if tissues played no part."""


def settle_tissue(
    model: StoredModel[CellCard], stated: StatedTissues, sample: Callable[[], Sequence[SampledCells]]
) -> SettledTissue:
    """Any model keeps to a tissue that the user gives. An atlas also reads the metadata, or else infers one."""
    if stated.given:
        return SettledTissue(stated.origin, None, f"The tissue was given as {stated.given}.")
    if not model.card.needs_a_tissue:
        return SettledTissue(Origin(), None, "")

    from_column = f"The column {stated.column} gave the tissue: {short_list(stated.in_column)}."
    if stated.is_complete:
        return SettledTissue(Origin(), stated.column, from_column)

    origin = Survey.of(model, sample()).origin(stated.table)
    subject = "For the other cells, the tissue" if stated.column else "The tissue"
    if origin.tissues:
        sentence = f"{subject} was inferred from the cells as {origin}."
    else:
        sentence = f"{subject} was not clear from the cells, so no organ's own types were named."
    return SettledTissue(origin, stated.column, f"{from_column} {sentence}" if stated.column else sentence)

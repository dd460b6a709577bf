"""Finding which tissue a query is from: as the user says, as its metadata says, or as its cells show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.sampling import SampledCells
from lakeloc.cells.annotating.survey import Survey
from lakeloc.cells.annotating.tissue import TISSUE_COLUMN, Tissues
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.errors import short_list
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, match_column


@dataclass(frozen=True)
class KnownTissues:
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
    ) -> "KnownTissues":
        """Reads the tissue from the job, or else from the metadata of the wanted rows."""
        table = TissueTable.read(options.tissue_table and dataset.lake.resolve(options.tissue_table))
        if options.tissue:
            return cls(table, table.names.require(options.tissue))
        column = match_column(TISSUE_COLUMN, dataset.manifest.columns)
        if not column:
            return cls(table)
        values = dataset.categories([column])[column].filter(is_wanted).unique()
        found = {table.names.find(value) for value in values.to_pylist()}
        named = tuple(sorted(tissue for tissue in found if tissue))
        return cls(table, None, column, named, None not in found) if named else cls(table)

    @property
    def tissues(self) -> Tissues:
        """The tissue that the user gave, or else those in the metadata if every cell has one."""
        if self.given:
            return Tissues((self.given,))
        return Tissues(self.in_column, len(self.in_column) > 1) if self.is_complete else Tissues()


@dataclass(frozen=True)
class TissueChoice:
    """The tissues with which a model will label a query."""

    tissues: Tissues
    """Of the cells for which the column names none."""
    column: str | None
    sentence: str
    """What a run, its report and its methods say of this. It is empty if tissues played no part."""


def choose_tissue(
    model: StoredModel[CellCard], known: KnownTissues, sample: Callable[[], Sequence[SampledCells]]
) -> TissueChoice:
    """Any model keeps to a tissue that the user gives. An atlas also reads the metadata, or else infers one."""
    if known.given:
        return TissueChoice(known.tissues, None, f"The tissue was given as {known.given}.")
    if not model.card.needs_a_tissue:
        return TissueChoice(Tissues(), None, "")

    from_column = f"The column {known.column} gave the tissue: {short_list(known.in_column)}."
    if known.is_complete:
        return TissueChoice(Tissues(), known.column, from_column)

    tissues = Survey.of(model, sample()).tissues(known.table)
    subject = "For the other cells, the tissue" if known.column else "The tissue"
    if tissues.names:
        sentence = f"{subject} was inferred from the cells as {tissues}."
    else:
        sentence = f"{subject} was not clear from the cells, so no organ's own types were named."
    return TissueChoice(tissues, known.column, f"{from_column} {sentence}" if known.column else sentence)

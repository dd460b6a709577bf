"""The keys of an ingest of cells."""

from typing import Annotated, Literal

from lakeloc.spec import Ingest, Positive, TablePath
from lakeloc.spec.paths import NAME_OR_FOLDER

ValueKind = Literal["counts", "cpm", "tpm", "linear", "log", "log1p", "log2", "log10"]
CensusKey = Annotated[str | None, NAME_OR_FOLDER]
"""A release of the CELLxGENE Census, or the address of a copy."""


class IngestCells(Ingest):
    """A job that ingests cells. docs/jobs.md explains each key."""

    kind: Literal["ingest-cells"] = "ingest-cells"
    samples: TablePath = None
    labels_by: Literal["id", "position"] = "id"
    require_labels: bool | None = None
    """Refuse a sample that matches no row of its table of labels. A training's ingest does so unless told otherwise."""
    label_column: str | None = None
    layer: str | None = None
    values: ValueKind | None = None
    genome: str | None = None
    genes_in: Literal["rows", "columns"] | None = None
    gene_map: TablePath = None
    profiles: bool = False
    link: bool = False
    """Leave the values in the files, and store only where they lie."""
    tissue: str | None = None
    """The tissue of all the cells. It becomes the column `tissue`."""
    tissue_column: str | None = None
    """Another column that names each cell's tissue. It is copied to the column `tissue`."""
    part_cells: Positive | None = None
    census: CensusKey = None
    census_tissue: str | None = None
    cells_per_type: Positive | None = None
    """Take a sample of the Census's healthy, labelled cells, with at most so many of a type from each dataset."""

    NO_EFFECT_ON_RESULT = (*Ingest.NO_EFFECT_ON_RESULT, "require_labels")

    def tables(self) -> list[str]:
        """Returns the paths of the job's tables. The sample sheet comes first, since a dataset is named after it."""
        return sorted(super().tables(), key=lambda path: path != self.samples)

"""What the lake records of a dataset of cells, of a model of them, and of its predictions."""

from collections.abc import Sequence

from lakeloc.cells.model.settings import CellSettings
from lakeloc.lake.records import DatasetManifest, Fields, ModelCard, Part
from lakeloc.lake.schemas import FLAG, REAL, TEXT, TEXT_MAP, WHOLE, result_table

CELL_ID, ONTOLOGY_ID, EMPTY = "lakeloc:cell_id", "lakeloc:label_id", "lakeloc:empty"
"""Columns of a part's index."""
PREDICTIONS = result_table(
    "cell_predictions", row=WHOLE, cell_id=TEXT, source=TEXT, split=TEXT, cell_type=TEXT, cell_type_id=TEXT,
    confidence=REAL, is_unknown=FLAG, second_type=TEXT, second_confidence=REAL, voted_type=TEXT, true_type=TEXT,
    obs=TEXT_MAP,
)  # fmt: skip
MARKERS = result_table("markers", label=TEXT, gene=TEXT, rank=WHOLE, score=REAL)


class CellPart(Part):
    n_genes: int
    log_base: float | None
    source: str
    genes: str
    """The path of its list of genes, which the parts of one file share."""


class FileFacts(Fields):
    source: str
    format: str
    n_cells: int
    n_empty: int
    n_genes: int
    slot: str
    values: str
    id_type: str
    species: str | None
    label_column: str | None
    labels: dict[str, int]
    notes: list[str]

    def __str__(self) -> str:
        return "; ".join([
            f"{self.source}: {self.format}, {self.n_cells:,} cells × {self.n_genes:,} genes",
            f"{self.values} values in {self.slot}",
            f"{self.id_type}, {self.species or 'species not recognised'}",
            f"{len(self.labels):,} types in {self.label_column}" if self.labels else "no labels",
            *([f"{self.n_empty:,} empty barcodes"] if self.n_empty else []),
            *self.notes,
        ])  # fmt: skip


class CellManifest(DatasetManifest):
    parts: Sequence[CellPart]
    files: list[FileFacts]
    ontology_ids: dict[str, str]
    map_columns: list[str]
    """The columns with few enough values to be published in `obs`."""

    def origin(self) -> list[str]:
        return [f"{f.source}: {f.values} values in {f.slot}, {f.n_genes:,} genes" for f in self.files[:20]]


class Calibration(Fields):
    """For each share of the model's genes that a query may have."""

    gene_shares: list[float]
    temperatures: list[float]
    unknown_below: list[float]


class CellCard(ModelCard):
    settings: CellSettings
    label_ids: dict[str, str]
    genes: list[str]
    aliases: list[str]
    species: str | None
    calibration: Calibration

    def details(self) -> dict[str, str]:
        pairs = zip(self.calibration.unknown_below[::-1], self.calibration.gene_shares[::-1], strict=True)
        limits = ", ".join(f"{limit:.2f} with {share:.0%}" for limit, share in pairs)
        genes = f"{len(self.genes):,} ({self.species or 'species not recognised'})"
        return {"genes": genes, "unknown": f"below a confidence of {limits} of its genes"}

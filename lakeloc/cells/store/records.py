"""What the lake records of a dataset of cells, of a model of them, and of its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from lakeloc.cells.model.settings import CellSettings
from lakeloc.cells.store import ontology
from lakeloc.cells.store.type_tree import TypeTree
from lakeloc.lake.records import STUDY, DatasetManifest, Fields, ModelCard, Part
from lakeloc.lake.schemas import FLAG, REAL, TEXT, TEXT_MAP, TEXTS, WHOLE, result_table

CELL_ID, ONTOLOGY_ID, EMPTY = "lakeloc:cell_id", "lakeloc:label_id", "lakeloc:empty"
"""Columns of a part's index."""
PREDICTIONS = result_table(
    "cell_predictions", row=WHOLE, cell_id=TEXT, source=TEXT, split=TEXT, cell_type=TEXT, cell_type_id=TEXT,
    confidence=REAL, is_unknown=FLAG, second_type=TEXT, second_confidence=REAL, voted_type=TEXT, true_type=TEXT,
    obs=TEXT_MAP,
)  # fmt: skip
RESOLVED = {"resolved_type": TEXT, "resolved_type_id": TEXT, "resolved_confidence": REAL, "lineage": TEXTS}
PREDICTIONS = replace(PREDICTIONS, added=[RESOLVED])
MARKERS = result_table("markers", label=TEXT, gene=TEXT, rank=WHOLE, score=REAL)


class CellPart(Part):
    n_genes: int
    log_base: float | None
    source: str
    genes: str
    """The path of its list of genes, which the parts of one file share."""
    profiles: bool = False
    """Whether each row is the mean of many cells."""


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

    @classmethod
    def own_joined(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        too_many = {name for each in manifests for name in each.columns if name not in each.map_columns}
        columns = dict.fromkeys([*(name for each in manifests for name in each.map_columns), STUDY])
        return {
            "files": [file for each in manifests for file in each.files],
            "ontology_ids": {label: id_ for each in manifests for label, id_ in each.term_ids().items()},
            "map_columns": [name for name in columns if name not in too_many],
        }

    def term_ids(self) -> dict[str, str]:
        return ontology.ids_of(self.labels, self.ontology_ids)

    def origin(self) -> list[str]:
        return [f"{f.source}: {f.values} values in {f.slot}, {f.n_genes:,} genes" for f in self.files[:20]]


class Calibration(Fields):
    """For each share of the model's genes that a query may have."""

    gene_shares: list[float]
    temperatures: list[float]
    unknown_below: list[float]


def _with_terms(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has only the ids that came with the data."""
    return fields | {"label_ids": ontology.ids_of(fields.get("labels", []), fields.get("label_ids", {}))}


class CellCard(ModelCard):
    UPGRADES = (_with_terms,)

    settings: CellSettings
    label_ids: dict[str, str]
    genes: list[str]
    aliases: list[str]
    species: str | None
    calibration: Calibration
    spellings: dict[str, str] = {}
    """The reference's labels that became a type of another name."""
    nested: bool = False

    @property
    def tree(self) -> TypeTree:
        return TypeTree(self.labels, self.label_ids, self.nested)

    def label_lines(self) -> list[str]:
        return [f"{name} ({self.label_ids.get(name, 'no term')})" for name in self.labels]

    def details(self) -> dict[str, str]:
        pairs = zip(self.calibration.unknown_below[::-1], self.calibration.gene_shares[::-1], strict=True)
        limits = ", ".join(f"{limit:.2f} with {share:.0%}" for limit, share in pairs)
        genes = f"{len(self.genes):,} ({self.species or 'species not recognised'})"
        return {"genes": genes, "unknown": f"below a confidence of {limits} of its genes"}

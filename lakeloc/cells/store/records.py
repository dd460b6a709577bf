"""What the lake records of a dataset of cells, of a model of them, and of its predictions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Final, Literal, Self

import numpy as np

from lakeloc import storage
from lakeloc.cells.biology.gene_tables import SPECIES
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.settings import CellSettings
from lakeloc.cells.store.linked_files import Link, LinkedFile
from lakeloc.cells.store.sample_names import RUN_COLUMNS, sample_columns, sample_name
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.errors import short_list
from lakeloc.lake.formats import Fields, with_defaults
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.datasets import match_column
from lakeloc.lake.records.manifests import DatasetManifest, Part, Source, with_origin_step
from lakeloc.lake.records.schemas import BOOLEAN, FLOAT, INTEGER, NUMBER_MAP, TEXT, TEXT_MAP, TEXTS, result_table
from lakeloc.lake.root import Lake
from lakeloc.storage import basename, moved_url
from lakeloc.storage.checksums import checksum
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP

# Columns of a part's index.
CELL_ID = "lakeloc:cell_id"
ONTOLOGY_ID = "lakeloc:label_id"
EMPTY = "lakeloc:empty"
CORRECTION = "lakeloc:correction"
"""The label that a user's table gave to a cell, or null."""
FILE_LABEL = "lakeloc:file_label"
"""The label that a cell had before any correction."""
CORRECTED_BY_NAME = "lakeloc:corrected_by_name"
"""Not null if the correction named this very cell, and not its cluster."""
REVIEWED_MODEL = "lakeloc:reviewed_model"
"""The model whose calls were in view when the correction was made, if its table said so."""
FILE_SAMPLE = "lakeloc:file_sample"
"""The sample that a cell had before any correction."""
FILE_ROW = "lakeloc:file_row"
"""A cell's position in its file, where the ingest has grouped the cells by the genes that they have."""
CORRECTED_LABEL = "corrected_label"
"""The column of the metadata that shows the labels as they are after the corrections."""

# The subjects of the notes in a result's footer.
TISSUE_NOTE = "tissue"
FALLBACK_NOTE = "fallback"
CORRECTIONS_NOTE = "corrections"
QUALITY_NOTE = "quality"
QUALITY_LIMITS_NOTE = "limits of quality"
MALIGNANT_NOTE = "malignant cells"
MALIGNANT_LIMITS_NOTE = "limits of the search for malignant cells"

CELLTYPIST: Final = "CellTypist"
METRICS = ("total_counts", "n_genes", "pct_mt")
QUALITIES = ("ok", "empty", "low quality", "doublet", "other species")

STUDY = "study"
WHOLE_BODY = "all"
RESOLVED = {"resolved_type": TEXT, "resolved_type_id": TEXT, "resolved_confidence": FLOAT, "lineage": TEXTS}
FINAL = {"final_type": TEXT, "is_corrected": BOOLEAN, "cluster": TEXT}
QUALITY = {"quality": TEXT, "doublet_score": FLOAT, "doublet_types": TEXTS}
COPY_NUMBER = {"is_malignant": BOOLEAN, "cnv_score": FLOAT}
ANSWERS = {"sample": TEXT, "best_guess": TEXT, "best_guess_id": TEXT, "final_type_id": TEXT, "broad_type": TEXT}
ANSWERS |= COPY_NUMBER
PREDICTIONS = result_table(
    "cell_predictions",
    row=INTEGER,
    cell_id=TEXT,
    source=TEXT,
    split=TEXT,
    cell_type=TEXT,
    cell_type_id=TEXT,
    confidence=FLOAT,
    is_unknown=BOOLEAN,
    second_type=TEXT,
    second_confidence=FLOAT,
    voted_type=TEXT,
    true_type=TEXT,
    obs=TEXT_MAP,
)
PREDICTIONS = replace(PREDICTIONS, added=[RESOLVED | {"obs_numbers": NUMBER_MAP}, FINAL | QUALITY, ANSWERS])
MARKERS = result_table("markers", label=TEXT, gene=TEXT, rank=INTEGER, score=FLOAT)


class CellPart(Part):
    """A part of a dataset of cells: some cells of one file, all measured on the same genes."""

    n_genes: int
    log_base: float | None
    source: str
    genes: str
    """The path of its list of genes, which the parts of one file share."""
    profiles: bool = False
    """Whether each row is the mean of many cells."""
    amended: list[str] = []
    """The columns of its index that were changed after its `obs` was written."""
    has_corrections: bool = False
    """Whether its index has the columns CORRECTION and FILE_LABEL."""
    has_metrics: bool = False
    """Whether its index has the computed METRICS."""
    link: Link | None = None

    @property
    def is_linked(self) -> bool:
        return self.link is not None

    def paths(self) -> set[str]:
        return {self.path, self.index, self.genes}

    @property
    def gene_list(self) -> str:
        """A key that is the same for all parts that have the same genes, whichever file they are from."""
        return f"{self.checksums[self.genes]}-{self.n_genes}" if self.genes in self.checksums else self.genes


class CensusOrigin(Fields):
    """Where in the CELLxGENE Census some cells, or a model's training cells, come from."""

    release: str
    tissue: str | None = None
    """The tissue that was asked for by its name, or WHOLE_BODY."""
    is_sample: bool = False
    """Whether so many cells of each type were taken, which leaves no sample as it was sequenced."""


class FileFacts(Fields):
    """What an ingest found in one file."""

    source: str
    sample: str = ""
    """The name of its sample, which no other file of the dataset has unless a sheet says so."""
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
    census: CensusOrigin | None = None
    credit: str | None = None
    """The published study that the cells are of."""
    linked: LinkedFile | None = None

    def __str__(self) -> str:
        facts = [
            f"{self.source}: {self.format}, {self.n_cells:,} cells × {self.n_genes:,} genes",
            f"{self.values} values in {self.slot}",
            f"{self.id_type}, {self.species or 'species not recognised'}",
            f"{len(self.labels):,} types in {self.label_column}" if self.labels else "no labels",
        ]
        if self.n_empty:
            facts.append(f"{self.n_empty:,} empty barcodes")
        if self.linked:
            facts.append("linked")
        return "; ".join(facts)


def _with_sample_names(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a manifest of format 2, which derived each file's sample anew whenever it was needed."""
    return fields | {"files": [{"sample": sample_name(file["source"])} | file for file in fields.get("files", [])]}


def _with_appended_files(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a manifest of format 3. Each ingest has numbered its files from 0, in the names of their parts."""
    number_of_file = {}
    for part in fields.get("parts", []):
        number_of_file[part["source"]] = basename(part.get("first_path") or part["path"])[: len("part-00000")]
    numbers = list(number_of_file.values())
    restarts = [position for position in range(1, len(numbers)) if numbers[position] <= numbers[position - 1]]
    appended = list(number_of_file)[restarts[0] :] if restarts else []
    return with_origin_step(fields) | {"edits": None, "appended": appended}


class CellManifest(DatasetManifest):
    """The record of one version of a dataset of cells."""

    UPGRADES = (with_defaults, _with_sample_names, _with_appended_files)

    parts: Sequence[CellPart]
    files: list[FileFacts]
    ontology_ids: dict[str, str]
    """The id that the files gave to each label."""
    map_columns: list[str]
    """The columns with few enough values to be published in `obs`."""
    number_columns: list[str] | None = None
    """The columns that hold numbers, and are published however many. Format 1 did not record them."""
    table_columns: list[str] = []
    """The columns that came from a sheet, and so are stored as text whatever they hold."""
    replaced_labels: list[str] = []
    """The files' labels that corrections have taken from all their cells. Calls are still scored against them."""
    edits: str | None = ""
    """The path of the study's corrections and drops, if it has any. Before format 4, only its versions had them."""
    appended: list[str] = []
    """The files that were appended. They stay when the first files are read again."""

    @classmethod
    def concatenated_family_fields(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        """Returns the fields that only cells have. A column is in `obs`, or numeric, only if it is so in all."""
        files = []
        ontology_ids: dict[str, str] = {}
        table_columns = []
        map_columns: dict[str, None] = {}
        number_columns: dict[str, None] = {}
        with_many_values = set()
        with_text = set()
        for manifest in manifests:
            files += manifest.files
            ontology_ids |= manifest.term_ids()
            table_columns += manifest.table_columns
            map_columns |= dict.fromkeys(manifest.map_columns)
            with_many_values |= set(manifest.columns) - set(manifest.map_columns)
            if manifest.number_columns is not None:
                number_columns |= dict.fromkeys(manifest.number_columns)
                with_text |= set(manifest.columns) - set(manifest.number_columns)
        return {
            "files": files,
            "ontology_ids": ontology_ids,
            "map_columns": [name for name in map_columns if name not in with_many_values],
            "number_columns": [name for name in number_columns if name not in with_text],
            "table_columns": table_columns,
            "replaced_labels": [label for manifest in manifests for label in manifest.replaced_labels],
        }

    def with_root(self, old_root: str, new_root: str) -> Self:
        def with_moved_source(record: CellPart | FileFacts) -> CellPart | FileFacts:
            source = moved_url(record.source, old_root, new_root)
            return record if source == record.source else record.model_copy(update={"source": source})

        changes: dict[str, Any] = {
            "parts": list(map(with_moved_source, self.parts)),
            "files": list(map(with_moved_source, self.files)),
        }
        changes["appended"] = [moved_url(url, old_root, new_root) for url in self.appended]
        return super().with_root(old_root, new_root).model_copy(update=changes)

    def with_constant(self, column: str, value_of: Callable[[Any], str]) -> Self:
        map_columns = self.map_columns if column in self.columns else [*self.map_columns, column]
        return super().with_constant(column, value_of).model_copy(update={"map_columns": map_columns})

    @property
    def sample_column(self) -> str | None:
        """The column that names each cell's sample, if there is one."""
        return next(iter(sample_columns(self.columns)), None)

    @property
    def run_column(self) -> str | None:
        """The column that tells the runs of the instrument apart within a file, if there is one."""
        return next(iter(sample_columns(self.columns, RUN_COLUMNS)), None)

    @property
    def has_edits(self) -> bool:
        return bool(self.edits or self.corrections)

    @property
    def first_sources(self) -> list[str]:
        """The sources that no appended file came from."""
        return [url for url in self.sources if not self._has_appended_file(url)]

    def _has_appended_file(self, url: str) -> bool:
        return any(f"{file}/".startswith(f"{url}/") for file in self.appended)

    def paths(self) -> set[str]:
        return super().paths() | ({self.edits} if self.edits else set())

    @property
    def census(self) -> CensusOrigin | None:
        """The origin of the first cells that are from the Census, if any are."""
        return next((file.census for file in self.files if file.census), None)

    def require_linked_files(self, lake: Lake) -> None:
        linked = {file.source: file.linked for file in self.files if file.linked}
        checks = (partial(file.is_touched, lake, source) for source, file in linked.items())
        for source in compress(linked, storage.call_concurrently(lake.root, *checks)):
            from lakeloc.cells.store.links import require_same_content  # scipy takes long to load

            links = {part.link for part in self.parts if part.link and part.source == source}
            require_same_content(source, linked[source], links)

    def credits(self) -> list[str]:
        return list(dict.fromkeys(file.credit for file in self.files if file.credit))

    def sample_of(self, part: CellPart) -> str:
        """Returns the name of the sample that a part's file is."""
        return next(file.sample for file in self.files if file.source == part.source)

    def computed_columns(self) -> list[str]:
        has_metrics = all(part.has_metrics for part in self.parts)
        return [name for name in METRICS if has_metrics and not match_column(name, self.columns)]

    def files_read(self) -> set[str]:
        return {file.source for file in self.files}

    def details(self) -> dict[str, str]:
        published = {*self.map_columns, *(self.number_columns or [])}
        unpublished = [name for name in self.columns if name not in published]
        details = {}
        if unpublished:
            cause = f"text with over {MOST_VALUES_IN_A_MAP:,} values. Exports and --where have it"
            details["not in SQL"] = f"{short_list(unpublished, 20)}: {cause}"
        if linked := [file.source for file in self.files if file.linked]:
            details["linked to"] = short_list(linked, 3)
        return details | {"corrected by": ", ".join(self.corrections)}

    def all_labels(self) -> list[str]:
        """Returns the labels that the cells have, and those that they had before any correction."""
        return list(dict.fromkeys([*self.labels, *self.replaced_labels]))

    def term_ids(self) -> dict[str, str]:
        """Returns the Cell Ontology's id of each label that has one."""
        return ontology.ids_of(self.labels, self.ontology_ids)

    def source_facts(self) -> list[Source]:
        sources = []
        for file in self.files:
            if file.labels:
                file_checksum = self.checksums.get(file.source) or self._checksum_of_stored_cells(file.source)
                sources.append(
                    Source(name=basename(file.source), label_column=file.label_column, checksum=file_checksum)
                )
        return sources

    def _checksum_of_stored_cells(self, source: str) -> str | None:
        parts = [part for part in self.parts if part.source == source]
        of_parts = [part.link.checksum if part.link else part.checksums.get(part.path) for part in parts]
        return f"CRC-32C of the stored cells {checksum(repr(of_parts).encode()):08x}" if all(of_parts) else None

    def origin(self) -> list[str]:
        return [
            f"{file.source}: {file.values} values in {file.slot}, {file.n_genes:,} genes" for file in self.files[:20]
        ]


class Calibration(Fields):
    """A model's temperature and threshold for each share of its genes that a query may have."""

    gene_shares: list[float]
    temperatures: list[float]
    unknown_below: list[float]

    def temperature(self, gene_share: float) -> float:
        """Returns the divisor of the logits for a query with that share of the genes."""
        return float(np.interp(gene_share, self.gene_shares, self.temperatures))

    def threshold(self, gene_share: float, given: float | None = None) -> float:
        """Returns the confidence under which a cell is unknown, unless the user has `given` one."""
        if given is not None:
            return given
        return float(np.interp(gene_share, self.gene_shares, self.unknown_below))


class OldTypes(Fields):
    """How a fine-tuned model does on the types that it started with."""

    cells: str
    recalls: dict[str, tuple[int, float, float]]
    """Each type's number of cells, and its recall before and after."""

    def __str__(self) -> str:
        sizes, before, after = np.array(list(self.recalls.values())).T
        return (
            f"mean recall {before.mean():.3f} before and {after.mean():.3f} after, on {int(sizes.sum()):,} {self.cells}"
        )


def _with_terms(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a card of format 1, which has only the ids that came with the data."""
    return fields | {"label_ids": ontology.ids_of(fields.get("labels", []), fields.get("label_ids", {}))}


class CellCard(ModelCard):
    """What a model of cells records about itself."""

    UPGRADES = (_with_terms, with_defaults)

    settings: CellSettings
    label_ids: dict[str, str]
    genes: list[str]
    aliases: list[str]
    species: str | None
    calibration: Calibration
    spellings: dict[str, str] = {}
    """The reference's labels that became a type of another name."""
    nested: bool = False
    old_types: OldTypes | None = None
    other_cells: OldTypes | None = None
    """The same check on the cells of the study that it was fine-tuned on, whose types it was not given."""
    parents: dict[str, str] | None = None
    """In an atlas, the broader type of each type that has one."""
    imported_from: Literal["CellTypist"] | None = None
    census: CensusOrigin | None = None

    @property
    def tissue(self) -> str | None:
        """The one tissue whose cells the model has learned, if that is known."""
        return self.census.tissue if self.census and self.census.tissue != WHOLE_BODY else None

    @property
    def needs_a_tissue(self) -> bool:
        """Whether the model has the types of many organs, and names an organ's own only once it knows the organ."""
        return self.parents is not None and not self.tissue

    @property
    def is_candidate_for_auto(self) -> bool:
        return bool(self.census and self.census.tissue and not self.parent)

    @property
    def other_tool(self) -> str | None:
        return self.imported_from

    @property
    def tree(self) -> TypeTree:
        """The model's types, and which of them lie under which."""
        return TypeTree(self.labels, self.label_ids, self.nested, self.parents, self.settings.subtype_above)

    def has_orthologs_in(self, species: str | None) -> bool:
        """Whether the model's genes can be matched to those of this other species."""
        return {species, self.species} == set(SPECIES)

    def positions_of(self, genes: Genes, species: str | None) -> np.ndarray:
        """Returns the position of each of a query's genes among the model's, or -1."""
        model_genes = Genes(self.genes, self.aliases)
        if species and self.has_orthologs_in(species):
            return genes.orthologs_in(model_genes, species)
        positions = genes.positions_in(model_genes)
        if not self.imported_from:
            return positions
        # CellTypist knows no former symbols, and a gene more would change its labels.
        exact = genes.exact_positions_in(model_genes)
        is_spelled_alike = 2 * np.sum(exact >= 0) >= np.sum(positions >= 0)
        return exact if is_spelled_alike else positions

    def intended_data(self) -> str:
        return f"{self.species} cells" if self.species else "cells"

    def remarks(self) -> list[str]:
        checks = {"The old types": self.old_types, "The study's other types": self.other_cells}
        return [f"{subject}: {check}" for subject, check in checks.items() if check]

    def label_lines(self) -> list[str]:
        counts = {name: f": {n:,} in training" for name, n in self.n_of_label.items()}
        return [f"{name} ({self.label_ids.get(name, 'no term')}){counts.get(name, '')}" for name in self.labels]

    def details(self) -> dict[str, str]:
        share = min(self.calibration.gene_shares)
        with_few_genes = f"{self.calibration.threshold(share):.2f} in a file that has only {share:.0%} of its genes"
        genes = f"{len(self.genes):,} ({self.species or 'species not recognised'})"
        details = {
            "genes": genes,
            "unknown": f"below a confidence of {self.calibration.threshold(1):.2f}, or {with_few_genes}",
        }
        if self.census:
            details["census"] = f"release {self.census.release}"
        if self.imported_from:
            details["confidence"] = f"{self.imported_from}'s own probability, which is not calibrated"
            details["unknown"] = f"below a confidence of {self.calibration.threshold(1)}"
        if self.old_types:
            details["old types"] = str(self.old_types)
        if self.other_cells:
            details["other cells"] = str(self.other_cells)
        return details

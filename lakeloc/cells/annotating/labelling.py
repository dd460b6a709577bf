"""How one model labels one dataset: which genes match, which tissue holds, and the step from a block to its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.annotating import compatibility
from lakeloc.cells.annotating.finding_tissue import KnownTissues, TissueChoice, choose_tissue
from lakeloc.cells.annotating.gaps import fallback_block, lacking_types, with_gaps_filled
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.predictor import CellPredictor, PredictorOptions
from lakeloc.cells.annotating.reading import ValueReader
from lakeloc.cells.annotating.sampling import sample_dataset
from lakeloc.cells.annotating.tissue import TissueFilter
from lakeloc.cells.store.answers import with_answers
from lakeloc.cells.store.parts import read_genes
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy import ontology
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.spec import Annotate
from lakeloc.tabular.sheets import read_map, warn_if_map_unused


@dataclass(frozen=True)
class Labelling:
    """All that decides a cell's row, apart from the cell."""

    model: StoredModel[CellCard]
    values: ValueReader
    tissue: TissueChoice
    predictor_options: PredictorOptions
    correction_ids: Mapping[str, str]
    """The term of each of the dataset's corrections that has one."""
    warnings: list[str]
    fallback: "Labelling | None"
    """Of the atlas that names the cells which this one cannot."""

    @classmethod
    def plan(
        cls, dataset: Dataset[CellManifest], model: StoredModel[CellCard], spec: Annotate, is_wanted: np.ndarray
    ) -> "Labelling":
        """Checks a model against the wanted rows of a dataset, and finds their tissue."""
        options = spec.options(CellAnnotateOptions)
        manifest = dataset.manifest
        card = model.card
        gene_map = read_map(dataset.lake.resolve(options.gene_map)) if options.gene_map else {}
        positions, warnings = _match_genes(dataset, model, spec, is_wanted, gene_map)
        fallback = None
        if options.fallback:
            atlas: StoredModel[Any] = StoredModel.open(dataset.lake, options.fallback)
            fallback = cls.plan(dataset, atlas, spec.with_keys(fallback=None), is_wanted)
        per_10k = bool(card.imported_from)
        values = ValueReader(dataset.lake, positions, len(card.genes), per_10k, fallback.values if fallback else None)

        known = KnownTissues.of_dataset(dataset, is_wanted, options)
        tissue = choose_tissue(model, known, partial(sample_dataset, dataset, is_wanted, gene_map, options.quality))
        if known.given:
            TissueFilter(card.tree, known.table, known.tissues)  # refuses a model with no type of that tissue
        predictor_options = PredictorOptions(spec.unknown_below, spec.batch_size, known.table, tissue.tissues)

        correction_ids = {}
        if any(part.has_corrections for part in manifest.parts):
            correction_ids = ontology.ids_of(manifest.labels, manifest.ontology_ids | card.label_ids, card.labels)
        return cls(model, values, tissue, predictor_options, correction_ids, warnings, fallback)

    @property
    def tissue_column(self) -> str | None:
        """The column of the metadata in which either model reads each cell's tissue."""
        return self.tissue.column or (self.fallback.tissue.column if self.fallback else None)

    @property
    def lineages(self) -> dict[str, list[str]]:
        """The lineage of each name that a cell can be resolved to."""
        own = {node.name: node.lineage for node in self.model.card.tree.nodes}
        return self.fallback.lineages | own if self.fallback else own

    @property
    def fallback_sentence(self) -> str:
        """What a run and its methods say of the atlas, if there is one."""
        if not self.fallback:
            return ""
        return f"The cells that {self.model} did not know, or whose type it lacks, were left to {self.fallback.model}."

    @property
    def genes_found(self) -> set[int]:
        """How many of the model's genes the files have."""
        return set(map(compatibility.count_found, self.values.positions.values()))

    def with_options(self, **changes: bool) -> "Labelling":
        """Returns a copy whose predictor has other options."""
        return replace(self, predictor_options=replace(self.predictor_options, **changes))  # type: ignore[arg-type]

    def load(self, device: str) -> Callable[[pa.Table], pa.Table]:
        """Loads the model, and returns the function that takes a block of judged cells to their rows."""
        predict = self._predictor(device)

        def label(block: pa.Table) -> pa.Table:
            has_earlier_calls = "best_guess" in block.column_names
            return with_answers(block if has_earlier_calls else predict(block), self.correction_ids)

        return label

    def _predictor(self, device: str) -> Callable[[pa.Table], pa.Table]:
        predict = CellPredictor(self.model, self.predictor_options, device)
        if not self.fallback:
            return predict
        predict_broadly = self.fallback._predictor(device)
        lacking = lacking_types(self.model.card, self.fallback.model.card)
        return lambda block: with_gaps_filled(predict(block), predict_broadly(fallback_block(block)), lacking)


def _match_genes(
    dataset: Dataset[CellManifest],
    model: StoredModel[CellCard],
    spec: Annotate,
    is_wanted: np.ndarray,
    gene_map: dict[str, str],
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns, for each list of genes that is read, the position of each gene among the model's; and the warnings."""
    options = spec.options(CellAnnotateOptions)
    species_of_source = {file.source: file.species for file in dataset.manifest.files}
    wanted = rows_by_part(dataset.manifest.parts, is_wanted.astype(np.int8) - 1)

    positions = {}
    warnings = []
    for gene_list, part in {chosen.part.gene_list: chosen.part for chosen in wanted}.items():
        query = part.source if len(species_of_source) > 1 else str(dataset)
        species = species_of_source[part.source]
        genes = read_genes(dataset.lake, part)
        renamed = genes.renamed(gene_map) if gene_map else genes
        warnings += warn_if_map_unused(options.gene_map, gene_map, renamed != genes)
        warnings += compatibility.check_species(model, query, species, spec.allow_other_species)
        positions[gene_list], of_genes = compatibility.match_genes(model, query, renamed, species, options.min_genes)
        warnings += of_genes
    return positions, warnings

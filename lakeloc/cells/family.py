"""Cells, and scTransSort. Each room is imported when it is first needed: some take seconds to load."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.analysis.options import CellCompareOptions
from lakeloc.cells.analysis.sql_functions import is_a
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.celltypist import catalogue
from lakeloc.cells.export.writers import WRITERS
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.jobs import Composition, Pseudobulk, Relabel
from lakeloc.cells.model.settings import PRESETS, SHAPE, CellSettings, implied_settings
from lakeloc.cells.store.records import CELL_ID, EMPTY, MARKERS, PREDICTIONS, CellCard, CellManifest, CellPart
from lakeloc.cells.train_census import TrainCensus
from lakeloc.contracts import Map
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.engine.tasks import Annotation, TrainingTask
from lakeloc.evaluation.plan import FamilyRules, TrainingInputs
from lakeloc.evaluation.splits import TRAIN
from lakeloc.family import AnnotationInputs, Demo, Family, ModelSettings
from lakeloc.lake.commits.drafts import Ingestion
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.lake.records.registry import FamilyFormats
from lakeloc.lake.root import Lake
from lakeloc.results.comparisons import EXPRESSION
from lakeloc.results.export import Writer
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Annotate, Compare
from lakeloc.storage import File

if TYPE_CHECKING:
    from lakeloc.evaluation.design import StudyColumns
    from lakeloc.evaluation.effects import Comparison
    from lakeloc.reports.sections import FamilySections
    from lakeloc.results.methods import MethodsText
    from lakeloc.results.model import Model

READY_MADE = Path(__file__).with_name("ready")
CHANGED_CELLS = """
SELECT DISTINCT dataset, dataset_version, model, "row", old.cell_id,
       old.model_version AS old_version, new.model_version AS new_version,
       old.cell_type AS old_type, new.cell_type AS new_type
FROM history.cell_predictions AS old JOIN history.cell_predictions AS new USING (dataset, dataset_version, model, "row")
WHERE old.model_version < new.model_version AND old.cell_type IS DISTINCT FROM new.cell_type"""


def _choose_model(
    dataset: Dataset[CellManifest], is_wanted: np.ndarray, spec: Annotate, models: Sequence[StoredModel[CellCard]]
) -> tuple[Annotate, str]:
    from lakeloc.cells.annotating.choosing import best_model_for_dataset

    return best_model_for_dataset(dataset, is_wanted, spec, models)


def _merge_calls(study: Predictions[CellManifest], finer: Predictions[CellManifest]) -> Iterator[pa.Table]:
    from lakeloc.cells.annotating.merging import merged_rows

    return merged_rows(study, finer)


def _on_broad_type(predictions: Predictions[CellManifest], condition: Any) -> tuple[Any, pa.Array]:
    from lakeloc.cells.analysis.subsets import on_broad_type

    return on_broad_type(predictions, condition)


def _on_cluster(predictions: Predictions[CellManifest], condition: Any) -> tuple[Any, pa.Array]:
    from lakeloc.cells.analysis.subsets import on_cluster

    return on_cluster(predictions, condition)


def _upgrader(lake: Lake, reference: str) -> Callable[[pa.Table], pa.Table]:
    from lakeloc.cells.store.old_predictions import upgrader

    return upgrader(lake, reference)


class Cells(Family[IngestCells, CellManifest, CellCard]):
    """Expression matrices, and the model that tells each cell's type."""

    formats = FamilyFormats(
        name="cells",
        manifest=CellManifest,
        card=CellCard,
        predictions=PREDICTIONS,
        call_column="final_type",
        headline=("cell", None),
        quality_column="quality",
        upgrader=_upgrader,
        other_tables=[MARKERS],
        views={"changed_cells": CHANGED_CELLS},
        predicates={"is_a": is_a},
        conditions={"broad_type": _on_broad_type, "lakeloc_cluster": _on_cluster},
        ready_made=READY_MADE,
        run_counts=["genes_found", "genes_expected"],
        catalogues=["census", "celltypist"],
        convert_model=catalogue.model_files,
    )
    ingest_spec = IngestCells
    settings = ModelSettings(CellSettings, PRESETS, SHAPE, implied=implied_settings)
    options = {"annotate": CellAnnotateOptions, "compare": CellCompareOptions}
    measures = ("shares", EXPRESSION)
    jobs = (Relabel, Composition, Pseudobulk, TrainCensus)
    reuses_calls = True
    choose_model = staticmethod(_choose_model)
    merge_calls = staticmethod(_merge_calls)

    def recognises(self, files: Sequence[File]) -> bool:
        from lakeloc.cells.formats.layouts import is_binary_matrix

        return any(is_binary_matrix(file.url) or re.search("^census://|/__group/", file.url) for file in files)

    def inbox_items(self, files: Mapping[str, File], inbox: str) -> dict[str, list[File]]:
        from lakeloc.cells.ingest.inbox_sheets import with_studies
        from lakeloc.cells.ingest.sources import inbox_items

        return with_studies(inbox_items(files, inbox), files, inbox)

    def inbox_keys(self, url: str, files: Sequence[File]) -> dict[str, Any]:
        from lakeloc.cells.ingest.inbox_sheets import listed_sources

        is_sheet = files[0].url == url and listed_sources(files[0]) is not None
        return {"samples": url} if is_sheet else super().inbox_keys(url, files)

    def ingestion(self, lake: Lake, spec: IngestCells, in_memory: Any = None) -> Ingestion:
        from lakeloc.cells.ingest.in_memory import InMemorySource
        from lakeloc.cells.ingest.ingestion import CellIngestion
        from lakeloc.cells.ingest.sources import sources_of

        if in_memory is None:
            return CellIngestion(lake, spec, sources_of(lake, spec))
        return CellIngestion(lake, spec, InMemorySource(lake, spec, in_memory))

    def decode_part(self, lake: Lake, part: CellPart) -> None:
        from lakeloc.cells.store import parts

        read_index(lake, part, [CELL_ID])
        parts.read_genes(lake, part)
        parts.read_cells(lake, part, np.arange(part.n_rows))

    def split_rules(
        self, settings: CellSettings, manifest: CellManifest, terms: str | None, parent: StoredModel[CellCard] | None
    ) -> FamilyRules:
        from lakeloc.cells.store.stages import first_stage
        from lakeloc.cells.store.vocabulary import build_vocabulary

        parent_card = first_stage(parent).card if parent else None
        has_profiles = any(part.profiles for part in manifest.parts)
        return FamilyRules(
            how_to_label="--label-column or --labels",
            fewest_of_a_label=1 if has_profiles else settings.min_cells,
            unusable=EMPTY,
            vocabulary=build_vocabulary(manifest, terms, parent_card, settings.across_studies),
        )

    def training_task(self, inputs: TrainingInputs[CellManifest, CellCard], map_ranges: Map) -> TrainingTask:
        from lakeloc.cells.training.atlas.task import AtlasTask
        from lakeloc.cells.training.task import CellTask

        if inputs.settings.across_studies and not inputs.parent:
            return AtlasTask(inputs, map_ranges)
        return CellTask(inputs, map_ranges)

    def training_operations(self, inputs: TrainingInputs[CellManifest, CellCard]) -> float:
        return inputs.settings.training_operations(len(inputs.plan.rows(TRAIN)))

    def annotation(self, inputs: AnnotationInputs[CellManifest, CellCard]) -> Annotation:
        from lakeloc.cells.annotating.annotation import CellAnnotation

        return CellAnnotation(inputs)

    def python_model(self, model: StoredModel[CellCard], device: str) -> "Model[CellCard]":
        from lakeloc.cells.api import CellModel

        return CellModel(model, device)

    def writers(self) -> Mapping[str, Writer]:
        return WRITERS

    def report_sections(self, model: StoredModel[CellCard]) -> "FamilySections":
        from lakeloc.cells.report.page import CellSections

        return CellSections(model)

    def compare(self, predictions: Predictions[CellManifest], study: "StudyColumns", spec: Compare) -> "Comparison":
        options = spec.options(CellCompareOptions)
        if spec.measure == EXPRESSION:
            from lakeloc.cells.analysis.expression import compare_genes

            return compare_genes(predictions, study, options, spec.where, partial(map_on_cpus, spec))

        from lakeloc.cells.analysis.comparing import compare

        return compare(predictions, study, options, spec.where)

    def methods(self, predictions: Predictions[CellManifest], model: StoredModel[CellCard]) -> "MethodsText":
        from lakeloc.cells.report.methods import methods

        return methods(predictions, model)

    def demo(self, lake: Lake) -> Demo:
        from lakeloc.cells.demo import prepare_demo

        return prepare_demo(lake)

"""`predict`: a job's own ingest and annotation, on a lake that lasts only as long as the call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc import console
from lakeloc.cells.annotating.annotation import CellAnnotation
from lakeloc.cells.annotating.choosing import best_model_for_dataset
from lakeloc.cells.annotating.predictor import PROBABILITIES
from lakeloc.cells.ingest.in_memory import InMemorySource
from lakeloc.cells.ingest.ingestion import CellIngestion
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.sources import sources_of
from lakeloc.cells.store.frames import EXPORTED, as_obs_frame, with_metrics
from lakeloc.cells.store.records import FILE_ROW, PREDICTIONS, CellCard, CellManifest
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.engine.inference import predict_parts
from lakeloc.evaluation.splits import OTHER
from lakeloc.family import AnnotationInputs
from lakeloc.lake.commits.drafts import Draft
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.lake.root import Lake
from lakeloc.spec import Annotate


class Labelled(NamedTuple):
    """What `predict` has found."""

    frame: pd.DataFrame
    model: StoredModel[CellCard]
    tissue: str
    warnings: list[str]


@dataclass(frozen=True)
class _Query(Dataset[CellManifest]):
    """A dataset that messages call by the name of its source, since it has no version."""

    def __str__(self) -> str:
        return self.name


def label_in_process(
    lake: Lake,
    ingest: IngestCells,
    annotate: Annotate,
    models: StoredModel[CellCard] | Sequence[StoredModel[CellCard]],
    adata: Any,
    gene_map: dict[str, str],
    with_probabilities: bool,
) -> Labelled:
    """Labels an AnnData, or else the ingest's sources, with one model or with the best of several."""
    sources = sources_of(lake, ingest) if adata is None else InMemorySource(lake, ingest, adata)
    ingestion = CellIngestion(lake, ingest, sources, gene_map)
    manifest = ingestion.build(Draft(lake, "parts", "receipts"), partial(map_on_cpus, ingest))
    dataset = _Query(ingest.sources[0], 1, manifest, lake)

    model = models
    if not isinstance(model, StoredModel):
        every_row = np.ones(manifest.n_rows, bool)
        annotate, reason = best_model_for_dataset(dataset, every_row, annotate, model)
        model = next(candidate for candidate in model if candidate.card.name == annotate.model)
        console.say(reason)

    inputs = AnnotationInputs(dataset, model, annotate, np.full(manifest.n_rows, OTHER, np.int8))
    annotation = CellAnnotation(inputs, with_probabilities=with_probabilities)
    urls = list(predict_parts(lake, "calls", annotation, annotate))
    rows = pa.concat_tables((make() for make in annotation.pieces(urls)), promote_options="permissive")
    rows = rows.take(order_in_files(dataset))

    columns = [*EXPORTED, "source"] if len(manifest.files) > 1 else list(EXPORTED)
    calls = with_metrics(PREDICTIONS.conform(rows, [*columns, "obs_numbers"]), manifest)
    frame = as_obs_frame(calls).set_axis(rows["cell_id"].to_numpy())
    if with_probabilities:
        probabilities = rows[PROBABILITIES].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
        frame[[f"p_{label}" for label in model.card.labels]] = probabilities

    of_scores = annotation.totals.scorer.tables()[1]  # no scores are returned
    of_run = [warning for warning in annotation.summarise().warnings if warning not in of_scores]
    warnings = manifest.warnings + annotation.warnings + of_run
    return Labelled(frame, model, annotation.labelling.tissue.sentence, warnings)


def order_in_files(dataset: Dataset[CellManifest]) -> np.ndarray:
    """Returns the dataset's rows in their files' order. An ingest puts the cells that lack the same genes together."""
    positions = []
    start_of_source: dict[str, int] = {}
    start = 0
    for part in dataset.manifest.parts:
        first = start_of_source.setdefault(part.source, start)
        in_file = read_index(dataset.lake, part, [FILE_ROW])[FILE_ROW]
        positions.append(start + np.arange(part.n_rows) if in_file.null_count else first + in_file.to_numpy())
        start += part.n_rows
    return np.argsort(np.concatenate(positions))

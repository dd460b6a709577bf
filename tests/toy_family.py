"""A third family, whole: points on a plane, and a linear model of them. No other package knows of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import torch

from lakeloc import storage
from lakeloc.engine.tasks import Annotation, Summary
from lakeloc.evaluation.plan import FamilyRules
from lakeloc.evaluation.splits import TRAIN
from lakeloc.family import Family, ModelSettings
from lakeloc.lake.commits.drafts import Ingestion, require_files
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.datasets import LABEL, read_index, rows_by_part
from lakeloc.lake.records.footers import RunFacts
from lakeloc.lake.records.manifests import DatasetManifest, Part
from lakeloc.lake.records.registry import FamilyFormats
from lakeloc.lake.records.schemas import BOOLEAN, INTEGER, TEXT, result_table
from lakeloc.reports.sections import FamilySections
from lakeloc.results.model import Model
from lakeloc.spec import Ingest
from lakeloc.storage.parquet import parquet_bytes


class IngestPoints(Ingest):
    kind: Literal["ingest-points"] = "ingest-points"


@dataclass(frozen=True)
class PointSettings:
    steps: int = 50
    checkpoint_seconds: float = 60


class PointCard(ModelCard):
    settings: PointSettings


class PointManifest(DatasetManifest):
    parts: Sequence[Part]


class PointIngestion(Ingestion):
    """A file is a JSON list of [x, y, label]."""

    def __init__(self, lake, spec):
        self.inputs = require_files(map(lake.resolve, spec.sources))

    def build(self, draft, map_ranges):
        x, y, labels = zip(*json.loads(storage.read(self.inputs[0].url)), strict=True)
        part = Part(n_rows=len(x), path=(path := f"{draft.folder}/points.parquet"), index=path)
        draft.lake.write(path, parquet_bytes(pa.table({"x": x, "y": y, LABEL: labels})))
        about = {"n_rows": len(x), "labels": {name: labels.count(name) for name in labels}, "columns": []}
        sources = [file.url for file in self.inputs]
        return PointManifest(
            family="points", folders=[draft.folder], sources=sources, warnings=[], parts=[part], **about
        )


def coordinates(table):
    return np.column_stack([table["x"], table["y"]]).astype(np.float32)


class Objective(torch.nn.Linear):
    def forward(self, batch):
        return torch.nn.functional.cross_entropy(super().forward(batch["points"]), batch["labels"])


class PointTask:
    """It is its own only stage."""

    name = "points"

    def __init__(self, inputs):
        rows, table = inputs.plan.rows(TRAIN), read_index(inputs.dataset.lake, inputs.dataset.manifest.parts[0], "xy")
        self.batch = {"points": coordinates(table)[rows], "labels": inputs.plan.labels[rows].astype(np.int64)}
        self.names, self.settings, self.steps = inputs.plan.names, inputs.settings, inputs.settings.steps

    def build(self):
        return Objective(2, len(self.names))

    def stages(self, network, worker):
        self.objective = network
        yield self

    def prepare(self, batch):
        return batch

    def optimiser(self):
        return torch.optim.SGD(self.objective.parameters())

    def learning_rate(self, step):
        return 0.5

    def batches(self, first_step):
        return iter([self.batch] * (self.steps - first_step))

    def validate(self):
        return {}

    def finish(self, last_stage, provenance):
        return PointCard(**dict(provenance), settings=self.settings, labels=self.names), {}


class PointAnnotation(Annotation):
    n_rows = 0

    def __init__(self, dataset, model, splits):
        self.facts, self.warnings, self.ranges = RunFacts(), [], rows_by_part(dataset.manifest.parts, splits)
        self.read = lambda own: own.index(dataset.lake, "xy").append_column("row", [own.rows])
        self.load = lambda device: partial(self.predict, model.arrays(), np.array(model.card.labels))

    def predict(self, weights, labels, block):
        best = (coordinates(block) @ weights["weight"].T + weights["bias"]).argmax(1)
        return pa.table({"row": block["row"], "side": labels[best], "is_unknown": best < 0})

    def tally(self, rows):
        return pa.table({"n": [len(rows)]})

    def add(self, sums):
        self.n_rows += sums["n"][0].as_py()

    def summarise(self):
        return Summary({"metrics": pa.table({})}, RunFacts(n_rows=self.n_rows, unknown_fraction=0), [])


class PointSections(FamilySections):
    def on_model(self):
        return "<p>A line through the plane.</p>"


class Points(Family):
    formats = FamilyFormats(
        name="points",
        manifest=PointManifest,
        card=PointCard,
        predictions=result_table("point_predictions", row=INTEGER, side=TEXT, is_unknown=BOOLEAN),
        call_column="side",
        headline=("point", None),
    )
    ingest_spec = IngestPoints
    settings = ModelSettings(PointSettings, {"default": {}})

    def ingestion(self, lake, spec, in_memory=None):
        return PointIngestion(lake, spec)

    def recognises(self, files):
        return files[0].url.endswith(".points")

    def split_rules(self, settings, manifest, terms, parent):
        return FamilyRules("labels")

    def training_task(self, inputs, map_ranges):
        return PointTask(inputs)

    def annotation(self, inputs):
        return PointAnnotation(inputs.dataset, inputs.model, inputs.splits)

    def python_model(self, model, device):
        return Model(model, device)

    def report_sections(self, model):
        return PointSections()

    compare = methods = demo = None  # this family has none of them

"""The dataset that a job works on."""

from lakeloc import console
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import MissingDownload
from lakeloc.lake.records import DatasetManifest
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import RunRow
from lakeloc.lake.versions import DATASET, find
from lakeloc.pipelines.ingest import ingest
from lakeloc.spec import Ingest, Train, ingest_kinds


def ingest_of(spec: Train) -> Ingest | None:
    if spec.ingest is None:
        return None
    keys = {"engine": spec.engine, "force": spec.force, **spec.ingest, "name": spec.dataset}
    return ingest_kinds()[keys.get("kind") or next(iter(ingest_kinds()))].model_validate(keys)


def dataset_of(lake: Lake, spec: Train) -> tuple[list[RunRow], Dataset[DatasetManifest]]:
    """Ingests it first, if the job says how."""
    if reading := ingest_of(spec):
        try:
            row = ingest(lake, reading)
            return [row], Dataset.open(lake, row.dataset_reference)
        except MissingDownload:
            if not find(lake, DATASET, spec.dataset):
                raise
            console.say(f"The download is not in the lake, so the stored dataset {spec.dataset} is used")
    return [], Dataset.open(lake, spec.dataset)

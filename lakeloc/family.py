"""A family is a kind of data with its model. It can read, train, predict and report."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from lakeloc.contracts import Map
from lakeloc.engine.tasks import Annotation, TrainingTask
from lakeloc.evaluation.plan import FamilyRules, TrainingInputs
from lakeloc.lake.commits.drafts import Ingestion
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.registry import FamilyFormats
from lakeloc.lake.root import Lake
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Annotate, Compare, FamilyOptions, Ingest, Job, StoredDataset, Train
from lakeloc.storage import File

if TYPE_CHECKING:  # these load pandas, scipy or matplotlib, which a small job must not wait for
    from lakeloc.evaluation.design import StudyColumns
    from lakeloc.evaluation.effects import Comparison
    from lakeloc.reports.sections import FamilySections
    from lakeloc.results.export import Writer
    from lakeloc.results.methods import MethodsText
    from lakeloc.results.model import Model

IngestSpec = TypeVar("IngestSpec", bound=Ingest)
Manifest = TypeVar("Manifest", bound=DatasetManifest)
Card = TypeVar("Card", bound=ModelCard)
ChooseModel = Callable[[Dataset[Any], np.ndarray, Annotate, Sequence[StoredModel[Any]]], tuple[Annotate, str]]
"""Takes a dataset, a mask of its wanted rows, the job and the candidates. Returns the job with the best, and why."""


@dataclass(frozen=True)
class ModelSettings:
    """The settings of a family's model."""

    fields: type
    """A frozen dataclass with a default for every field, `checkpoint_seconds` among them."""
    presets: Mapping[str, Mapping[str, Any]]
    shape: Sequence[str] = ()
    """The settings that fine-tuning cannot change."""
    files: Sequence[str] = ()
    """The settings that name a file. A run is known by that file's content."""
    implied: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda given: {}
    """Returns the defaults that follow from the settings that a job gives."""


@dataclass(frozen=True)
class AnnotationInputs(Generic[Manifest, Card]):
    """What a family annotates from."""

    dataset: Dataset[Manifest]
    model: StoredModel[Card]
    spec: Annotate
    splits: np.ndarray
    """Each row's split, or -1 for a row to leave out."""
    earlier: Predictions[Manifest] | None = None
    """The result of the same model and options on an earlier version, whose calls may be taken over."""
    published_name: str = ""
    """The name under which the model's results are published."""


@dataclass(frozen=True)
class Demo:
    """What `lakeloc demo` says, runs and asks."""

    about: str
    training_job: dict[str, Any]
    query: str


@dataclass(frozen=True)
class Outcome:
    """What a job has made."""

    runs: list[RunRow] = field(default_factory=list)
    lines: Sequence[str] = ()
    """What a family's own job prints."""
    table: pa.Table | None = None
    """The answer, if that is a table."""
    amended: str | None = None
    """The name of a dataset that the job has changed. Its results are then brought up to date."""


class FamilyJob(Job):
    """A kind of job that only one family has. It works on a stored dataset, which it is given by name."""

    dataset: StoredDataset

    @abstractmethod
    def run(self, lake: Lake) -> Outcome:
        """Does the job."""

    @abstractmethod
    def dry_run(self, lake: Lake) -> Iterator[str]:
        """Checks the job, and yields lines on what it would do. Nothing is written."""


class Family(ABC, Generic[IngestSpec, Manifest, Card]):
    """All that the pipelines know of cells, or of images."""

    formats: FamilyFormats
    ingest_spec: type[IngestSpec]
    settings: ModelSettings
    options: Mapping[str, type[FamilyOptions]] = {}
    """The keys that the family adds to a shared kind of job, by that kind."""
    measures: Sequence[str] = ()
    """What a comparison can test, with the default first."""
    jobs: Sequence[type[FamilyJob | Train]] = ()
    reuses_calls: bool = False
    """Whether annotating a new version of a dataset computes only the rows that have changed."""
    choose_model: ChooseModel | None = None
    """The rule of `--model auto`, if models ship with the family."""
    merge_calls: Callable[[Predictions[Any], Predictions[Any]], Iterator[pa.Table]] | None = None
    """The rule of `annotate --into`, if there is one. It yields a result's rows with a finer result's calls."""

    @property
    def name(self) -> str:
        return self.formats.name

    # Reading

    @abstractmethod
    def recognises(self, files: Sequence[File]) -> bool:
        """Whether these files are clearly this family's."""

    def inbox_items(self, files: Mapping[str, File], inbox: str) -> dict[str, list[File]]:
        """Returns each place in the inbox that can be ingested on its own, with the files that belong to it."""
        return {}

    def inbox_keys(self, url: str, files: Sequence[File]) -> dict[str, Any]:
        """Returns the keys of an ingest that say where one of those items is."""
        return {"sources": [url]}

    @abstractmethod
    def ingestion(self, lake: Lake, spec: IngestSpec, in_memory: Any = None) -> Ingestion:
        """Returns the reader of a job's sources, or of data in the caller's memory."""

    def decode_part(self, lake: Lake, part: Any) -> None:
        """Checks a stored part that has no checksums or is linked, and raises Damaged if it cannot be decoded."""
        return

    # Training

    @abstractmethod
    def split_rules(
        self, settings: Any, manifest: Manifest, terms: str | None, parent: StoredModel[Card] | None
    ) -> FamilyRules:
        """Returns the rules by which a dataset is split. `terms` is the URL of a table of what its labels mean."""

    @abstractmethod
    def training_task(self, inputs: TrainingInputs[Manifest, Card], map_ranges: Map) -> TrainingTask:
        """Prepares a training, for which it may go through the data once."""

    def training_operations(self, inputs: TrainingInputs[Manifest, Card]) -> float:
        """Returns about how many floating-point operations of a training a GPU would speed up."""
        return 0

    # Predicting

    @abstractmethod
    def annotation(self, inputs: AnnotationInputs[Manifest, Card]) -> Annotation:
        """Checks a model against a dataset, and plans the work."""

    @abstractmethod
    def python_model(self, model: StoredModel[Card], device: str) -> "Model[Card]":
        """Returns what `lakeloc.load_model` gives for a stored model."""

    # Reporting

    def writers(self) -> Mapping[str, "Writer"]:
        """Returns the family's own formats of an export, by suffix. Every family has Parquet, CSV and Delta."""
        return {}

    @abstractmethod
    def report_sections(self, model: StoredModel[Card]) -> "FamilySections":
        """Returns the family's own parts of the report on a model."""

    @abstractmethod
    def compare(self, predictions: Predictions[Manifest], study: "StudyColumns", spec: Compare) -> "Comparison":
        """Tests what differs between the conditions of a study."""

    @abstractmethod
    def methods(self, predictions: Predictions[Manifest], model: StoredModel[Card]) -> "MethodsText":
        """Returns the family's part of a paper's methods."""

    @abstractmethod
    def demo(self, lake: Lake) -> Demo:
        """Puts data that needs no download into the lake."""

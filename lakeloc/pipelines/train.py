"""Training: ingest if asked, split, fit, publish the model, and annotate its own dataset."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import __version__, console
from lakeloc.contracts import InputError, LakelocError, some
from lakeloc.engine import resources
from lakeloc.evaluation.plan import SplitPlan, SplitRules, plan_splits
from lakeloc.evaluation.splits import NAMES, TRAIN
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import SPLITS, StoredModel
from lakeloc.lake.names import slug
from lakeloc.lake.root import FORMAT_VERSION, Lake, parquet_bytes
from lakeloc.lake.runs import Attempt
from lakeloc.lake.versions import Shelf, find
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.families import family
from lakeloc.pipelines.ingest import ingest
from lakeloc.pipelines.ingesting import MissingDownload
from lakeloc.spec import Annotate, Job, Train, parse_settings
from lakeloc.tabular import conditions


@dataclass(frozen=True)
class Recipe:
    """A spec, checked against its dataset."""

    spec: Train
    dataset: Dataset
    settings: Any
    parent: StoredModel | None

    @classmethod
    def of(cls, spec: Train, dataset: Dataset) -> "Recipe":
        kind = family(dataset.family)
        preset, parent = kind.PRESETS[spec.preset or "default"], None
        if spec.from_model:
            parent = StoredModel.open(dataset.lake, spec.from_model)
            parent.require_family(dataset.family, dataset)
            preset = preset if spec.preset else parent.card["settings"]
        settings = parse_settings(kind.Settings, preset, spec.settings)
        if parent and (
            changed := [key for key in kind.SHAPE if getattr(settings, key) != parent.card["settings"][key]]
        ):
            raise InputError(
                f"Fine-tuning keeps the shape of {parent}, so {some(changed)} cannot change. "
                "Leave out --preset and those settings."
            )
        return cls(spec, dataset, settings, parent)

    def identity(self) -> list[Any]:
        defaults = asdict(type(self.settings)()) | {"checkpoint_seconds": self.settings.checkpoint_seconds}
        changed = {key: value for key, value in asdict(self.settings).items() if value != defaults[key]}
        options = self.spec.deciding("dataset", "ingest", "preset", "settings", "per", "from_model")
        return [
            self.dataset.manifest["run"],
            self.parent and self.parent.card["run"],
            options,
            changed,
            self.spec.workers or 1,
        ]

    def plan(self) -> SplitPlan:
        asked = self.spec.model_dump(
            include={"where", "test_where", "test_fraction", "validation_fraction", "seed", "split_by"}
        )
        own = family(self.dataset.family).split_rules(self.settings)
        return plan_splits(self.dataset, SplitRules(**asked, **own, fewest_labels=1 if self.parent else 2))

    def fit(self, plan: SplitPlan, run: str, work: str, folder: str) -> StoredModel:
        spec, dataset, lake = self.spec, self.dataset, self.dataset.lake
        placement = resources.place(resources.Request(spec.device, spec.workers, spec.wait_for_nodes_seconds))
        if placement.workers > len(plan.rows(TRAIN)):
            raise InputError(
                f"{dataset} has fewer training rows than the {placement.workers} workers. Lower --workers."
            )
        from lakeloc.engine.loop import Fit  # Ray may be imported only once it has been set up
        from lakeloc.engine.streaming import stream
        from lakeloc.engine.training import train as run_training

        task = family(dataset.family).task(dataset, plan, self.settings, spec.seed, self.parent)
        task.prepare(stream)
        card = {
            "format_version": FORMAT_VERSION,
            "lakeloc_version": __version__,
            "name": spec.model,
            "family": dataset.family,
            "run": run,
            "dataset": {
                "name": dataset.version.name,
                "version": dataset.version.number,
                "run": dataset.manifest["run"],
            },
            "parent": self.parent and {"model": str(self.parent), "run": self.parent.card["run"]},
            "ancestors": [
                dataset.manifest["run"],
                *([self.parent.card["run"], *self.parent.card["ancestors"]] if self.parent else []),
            ],
            "seed": spec.seed,
            "trained_on": f"{placement.workers} {'GPU' if placement.gpu else 'CPU'} worker(s)",
            "n_rows": dict(zip(NAMES[1:], np.bincount(plan.splits, minlength=len(NAMES))[1:].tolist(), strict=True)),
            "warnings": plan.warnings,
        }
        run_training(Fit(task, lake, work, folder, card, spec.seed, self.settings.checkpoint_seconds), placement)
        return StoredModel.at(lake.url(folder))


def train(lake: Lake, spec: Train) -> list[Attempt]:
    attempts, dataset = dataset_of(lake, spec)
    if not spec.per:
        return attempts + _train_one(spec, dataset, [])
    failures = []
    for value, own, condition in per_value(spec, dataset):
        try:
            attempts += _train_one(own, dataset, [condition])
        except InputError as error:  # one tissue with a single type should not cost the others their models
            console.warn(f"no model for {value}: {error}")
            failures.append(error)
    if failures and not any(attempt.kind == spec.kind for attempt in attempts):
        raise failures[0]
    return attempts


def dataset_of(lake: Lake, spec: Train) -> tuple[list[Attempt], Dataset]:
    """The dataset to train on, ingested first if the job says how."""
    if spec.ingest:
        try:
            attempt = ingest(lake, spec.ingest.model_copy(update={"force": spec.force or spec.ingest.force}))
            return [attempt], Dataset.open(lake, f"{spec.ingest.name}@v{attempt.row['dataset_version']}")
        except MissingDownload:
            if not find(lake, "dataset", spec.dataset):
                raise
            console.say(f"The download is not in the lake, so the stored dataset {spec.dataset} is used")
    return [], Dataset.open(lake, spec.dataset)


def per_value(spec: Train, dataset: Dataset) -> list[tuple[str, Train, str]]:
    """For each value of the column `per`: the value, its spec, and the condition that picks its rows."""
    column = dataset.column(spec.per or "", "per")
    where = conditions.parse(spec.where, dataset.column)
    table = dataset.categories([column, *(condition.column for condition in where)])
    values = sorted(pc.unique(table[column].filter(conditions.select(where, table)).drop_null()).to_pylist())
    names = {slug(f"{spec.model}-{value}"): value for value in values}
    if len(names) < len(values) or not values:
        raise InputError(
            f"The values of {column} in {dataset} ({some(values)}) do not give distinct model names. "
            "Use another column."
        )
    return [
        (value, spec.model_copy(update={"model": name, "per": None, "where": [*spec.where, condition]}), condition)
        for name, value in names.items()
        for condition in [conditions.equals(column, value)]
    ]


def _train_one(spec: Train, dataset: Dataset, annotate_where: list[str]) -> list[Attempt]:
    lake, shelf = dataset.lake, Shelf(dataset.lake, "model", spec.model)
    names = {"dataset": dataset.version.name, "dataset_version": dataset.version.number, "model": spec.model}
    with Attempt(lake, spec.kind, spec.as_json(), parent=None, **names) as attempt:
        shelf.require_family(dataset.family)
        recipe = Recipe.of(spec, dataset)
        attempt.identify(*recipe.identity(), force=spec.force)
        if version := None if spec.force else shelf.made_from(attempt.fingerprint):
            console.say(f"This model is trained already, as {version}")
            attempt.warn(shelf.superseded(version))
        else:
            plan, folder = recipe.plan(), shelf.data_folder(attempt.id)
            attempt.warn(plan.warnings)
            attempt.begin_work()
            try:
                model = recipe.fit(plan, attempt.run, attempt.work, folder)
            except LakelocError:
                lake.remove(folder)
                raise
            lake.write_new({f"{folder}/{SPLITS}": parquet_bytes(pa.table({"split": plan.splits}))})
            shown = {key: model.card[key] for key in ("family", "ancestors", "dataset", "n_rows")}
            version = shelf.commit(
                {"run": attempt.run, "fingerprint": attempt.fingerprint, "folders": [folder], **shown}
            )
            lake.remove(attempt.work)
        attempt.row |= {
            "model_version": version.number,
            "n_rows": version.manifest["n_rows"]["train"],
            "species": dataset.manifest.get("species"),
        }
    placement = spec.model_dump(include=set(Job.model_fields) - {"force", "workers"})
    return [
        attempt,
        annotate(lake, Annotate(dataset=str(dataset), model=str(version), where=annotate_where, **placement), attempt),
    ]

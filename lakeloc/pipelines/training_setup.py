"""A training job checked against its dataset: its settings, its identity, its split, and the fitting itself."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lakeloc import console
from lakeloc.contracts import InputError, short_list
from lakeloc.engine.choosing import executor_for, training_workers
from lakeloc.evaluation.plan import SplitPlan, TrainingInputs, plan_splits
from lakeloc.evaluation.splits import NAMES, TRAIN
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import require_files
from lakeloc.lake.models import StoredModel, sha256
from lakeloc.lake.names import is_name
from lakeloc.lake.records import About, DatasetManifest, ModelCard, ParentModel, Provenance, TrainedOn
from lakeloc.pipelines.jobfile import SHIPPED
from lakeloc.spec import Train, check_keys, parse_settings


@dataclass(frozen=True)
class TrainingSetup:
    spec: Train
    dataset: Dataset[DatasetManifest]
    settings: Any
    parent: StoredModel[ModelCard] | None

    @classmethod
    def of(cls, spec: Train, dataset: Dataset[DatasetManifest]) -> "TrainingSetup":
        kind = family(dataset.manifest.family)
        check_keys([spec.preset or "default"], list(kind.presets), f"preset for {kind.name}")
        preset, parent = {**kind.implied_settings(spec.settings), **kind.presets[spec.preset or "default"]}, None
        if spec.from_model:
            parent = StoredModel.open(dataset.lake, spec.from_model)
            parent.require_family(kind.name, dataset)
            preset = preset if spec.preset else asdict(parent.card.settings)
        settings: Any = parse_settings(kind.settings, preset, spec.settings)
        if parent and (changed := [k for k in kind.shape if getattr(settings, k) != getattr(parent.card.settings, k)]):
            cause = f"Fine-tuning keeps the shape of {parent}, so {short_list(changed)} cannot change."
            raise InputError(f"{cause} Leave out --preset and those settings.")
        return cls(spec, dataset, settings, parent)

    def identity(self) -> list[Any]:
        defaults = asdict(type(self.settings)()) | {"checkpoint_seconds": self.settings.checkpoint_seconds}
        changed = {key: value for key, value in asdict(self.settings).items() if value != defaults[key]}
        for key in changed.keys() & set(family(self.dataset.manifest.family).file_settings):
            url = require_files([self.dataset.lake.resolve(changed[key])])[0].url
            changed[key] = sha256(storage.read(url))
        parent = self.parent and self.parent.identity
        changed |= {"terms": sha256(storage.read(self.terms))} if self.terms else {}
        return [self.dataset.manifest.run, parent, self.spec.result_options(), changed, self.workers]

    @cached_property
    def terms(self) -> str | None:
        """The URL of the table."""
        if not (given := self.spec.terms):
            return None
        shipped = SHIPPED / f"terms/{given}.csv"
        url = str(shipped) if is_name(given) and shipped.exists() else self.dataset.lake.resolve(given)
        return require_files([url])[0].url

    @cached_property
    def workers(self) -> int:
        return training_workers(self.spec)

    def plan(self) -> SplitPlan:
        manifest = self.dataset.manifest
        rules = family(manifest.family).split_rules(self.settings, manifest, self.terms, self.parent)
        return plan_splits(self.dataset, self.spec, rules)

    def fit(self, plan: SplitPlan, run: str, work: str, folder: str) -> StoredModel[ModelCard]:
        from lakeloc.engine.loop import TrainingRun  # a dry run needs no torch

        spec, dataset, parent, lake = self.spec, self.dataset, self.parent, self.dataset.lake
        executor, kind = (
            executor_for(spec.with_keys(workers=self.workers), training=True),
            family(dataset.manifest.family),
        )
        if (workers := executor.placement.workers) > len(plan.rows(TRAIN)):
            raise InputError(f"{dataset} has fewer training rows than the {workers} workers. Lower --workers.")
        task = kind.training_task(TrainingInputs(dataset, plan, self.settings, spec.seed, parent), executor.map)
        sizes = np.bincount(plan.labels[plan.rows(TRAIN)], minlength=len(plan.names))
        provenance = Provenance(
            name=spec.model,
            family=kind.name,
            run=run,
            dataset=TrainedOn(name=dataset.name, version=dataset.number, run=dataset.manifest.run),
            parent=ParentModel(model=str(parent), run=parent.card.run) if parent else None,
            ancestors=[dataset.manifest.run, *([parent.card.run, *parent.card.ancestors] if parent else [])],
            seed=spec.seed,
            trained_on=f"{workers} {'GPU' if executor.placement.gpu else 'CPU'} worker(s)",
            n_rows=dict(zip(NAMES[1:], np.bincount(plan.splits, minlength=len(NAMES))[1:].tolist(), strict=True)),
            warnings=plan.warnings,
            sources=dataset.manifest.source_facts(),
            n_of_label={name: n for name, n in zip(plan.names, sizes.tolist(), strict=True) if n},
            about=About(**spec.about.model_dump()),
        )
        training = TrainingRun(task, lake, work, folder, provenance, self.settings.checkpoint_seconds)
        if lake.exists(training.checkpoint):
            console.say("Resuming from the checkpoint")
        with console.progress_by_stage(f"Training {spec.model}") as show:
            executor.train(training, show)
        return StoredModel.at(lake.url(folder))

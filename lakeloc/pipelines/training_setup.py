"""A training job checked against its dataset: its settings, its identity, its split, and the fitting itself."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lakeloc import console, storage
from lakeloc.engine.choosing import executor_for, on_cpus_if_small
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.plan import SplitPlan, TrainingInputs, plan_splits
from lakeloc.evaluation.splits import NAMES, TRAIN
from lakeloc.families import AnyFamily, family
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.models.stored import StoredModel, sha256
from lakeloc.lake.names import is_name
from lakeloc.lake.records.cards import About, ModelCard, ParentModel, Provenance
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest, TrainedOn
from lakeloc.pipelines.jobfile import SHIPPED
from lakeloc.spec import Train, check_keys, parse_settings


@dataclass(frozen=True)
class TrainingSetup:
    """One training that is ready to start."""

    spec: Train
    dataset: Dataset[DatasetManifest]
    settings: Any
    parent: StoredModel[ModelCard] | None

    @classmethod
    def of(cls, spec: Train, dataset: Dataset[DatasetManifest]) -> "TrainingSetup":
        """Returns the training with its settings: the preset's or the parent's, with the job's changes."""
        family_name = dataset.manifest.family
        known = family(family_name).settings
        check_keys([spec.preset or "default"], list(known.presets), f"preset for {family_name}")
        preset = {**known.implied(spec.settings), **known.presets[spec.preset or "default"]}
        if not spec.from_model:
            return cls(spec, dataset, parse_settings(known.fields, preset, spec.settings), None)

        parent = StoredModel.open(dataset.lake, spec.from_model)
        parent.require_family(family_name, dataset)
        if parent.card.other_tool:
            raise InputError(f"{parent} is {parent.card.other_tool}'s, and cannot be fine-tuned. Leave out --from.")
        inherited = asdict(parent.card.settings)
        settings: Any = parse_settings(known.fields, preset if spec.preset else inherited, spec.settings)
        changed = [key for key in known.shape if getattr(settings, key) != inherited[key]]
        if changed:
            cause = f"Fine-tuning keeps the shape of {parent}, so {short_list(changed)} cannot change."
            raise InputError(f"{cause} Leave out --preset and those settings.")
        return cls(spec, dataset, settings, parent)

    @property
    def family(self) -> AnyFamily:
        return family(self.dataset.manifest.family)

    def identity(self) -> list[Any]:
        """Returns all that decides the model, with the settings in effect. A file counts by its content.

        A setting that is off or 0 is left out, so that a new one renames no old run.
        """
        settings = asdict(self.settings)
        del settings["checkpoint_seconds"]
        unset = sorted(key for key, value in settings.items() if value is None)
        in_effect = {key: value for key, value in settings.items() if value}
        for key in in_effect.keys() & set(self.family.settings.files):
            url = require_files([self.dataset.lake.resolve(in_effect[key])])[0].url
            in_effect[key] = sha256(storage.read(url))
        if self.terms_url:
            in_effect["terms"] = sha256(storage.read(self.terms_url))
        parent = self.parent.identity if self.parent else None
        workers = self.spec.workers or 1  # as asked for, so that a run resumes on a cluster that has scaled
        return [self.dataset.manifest.run, parent, self.spec.result_options(), in_effect, workers, unset]

    @cached_property
    def terms_url(self) -> str | None:
        """The URL of the job's table of terms: a user's, or one that ships."""
        given = self.spec.terms
        if not given:
            return None
        shipped = SHIPPED / f"terms/{given}.csv"
        url = str(shipped) if is_name(given) and shipped.exists() else self.dataset.lake.resolve(given)
        return require_files([url])[0].url

    def plan(self) -> SplitPlan:
        """Splits the dataset's rows into training, validation and test."""
        rules = self.family.split_rules(self.settings, self.dataset.manifest, self.terms_url, self.parent)
        return plan_splits(self.dataset, self.spec, rules)

    def fit(self, plan: SplitPlan, run: str, work: str, folder: str) -> StoredModel[ModelCard]:
        """Trains the model into `folder`, with its checkpoints in `work`."""
        from lakeloc.engine.loop import TrainingRun  # a dry run needs no torch

        lake = self.dataset.lake
        inputs = TrainingInputs(self.dataset, plan, self.settings, self.spec.seed, self.parent)
        executor = executor_for(on_cpus_if_small(self.spec, self.family.training_operations(inputs)), training=True)
        n_workers = executor.placement.workers
        if n_workers > len(plan.rows(TRAIN)):
            raise InputError(f"{self.dataset} has fewer training rows than the {n_workers} workers. Lower --workers.")

        task = self.family.training_task(inputs, executor.map)
        hardware = f"{n_workers} {'GPU' if executor.placement.gpu else 'CPU'} worker(s)"
        provenance = self._provenance(plan, run, hardware)
        training = TrainingRun(task, lake, work, folder, provenance, self.settings.checkpoint_seconds)
        if lake.exists(training.checkpoint):
            console.say("Resuming from the checkpoint")
        with console.progress_by_stage(f"Training {self.spec.model}") as show:
            executor.train(training, show)
        return StoredModel.at(lake.url(folder))

    def _provenance(self, plan: SplitPlan, run: str, hardware: str) -> Provenance:
        """Returns what the model's card will say of where it came from."""
        dataset = self.dataset
        parent = self.parent
        about = self.spec.about.model_dump()
        about["sources"] += dataset.manifest.credits()
        ancestors = [dataset.manifest.run]
        if parent:
            ancestors += [parent.card.run, *parent.card.ancestors]
        split_sizes = np.bincount(plan.splits, minlength=len(NAMES)).tolist()
        label_sizes = np.bincount(plan.labels[plan.rows(TRAIN)], minlength=len(plan.names)).tolist()
        return Provenance(
            name=self.spec.model,
            family=self.family.name,
            run=run,
            dataset=TrainedOn(name=dataset.name, version=dataset.number, run=dataset.manifest.run),
            parent=ParentModel(model=str(parent), run=parent.card.run) if parent else None,
            ancestors=ancestors,
            seed=self.spec.seed,
            trained_on=hardware,
            n_rows=dict(zip(NAMES[1:], split_sizes[1:], strict=True)),
            warnings=plan.warnings,
            sources=dataset.manifest.source_facts(),
            n_of_label={name: n for name, n in zip(plan.names, label_sizes, strict=True) if n},
            about=About(**about),
        )

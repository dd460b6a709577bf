"""Training: split, fit, publish the model, and annotate its own dataset."""

from typing import Any

import pyarrow.compute as pc

from lakeloc import console
from lakeloc.errors import InputError, LakelocError, short_list
from lakeloc.evaluation.known_rows import splits_table
from lakeloc.lake.commits.changes import Change
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.models import auto_choices
from lakeloc.lake.models.stored import SPLITS, StoredModel
from lakeloc.lake.names import slug
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import ModelManifest
from lakeloc.lake.records.versions import MODEL, Version, Versions
from lakeloc.lake.root import Lake
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.training_setup import TrainingSetup
from lakeloc.spec import Annotate, Train
from lakeloc.storage.checksums import checksum
from lakeloc.storage.parquet import parquet_bytes
from lakeloc.tabular import conditions


def train(lake: Lake, spec: Train) -> list[RunRow]:
    """Trains one model on a stored dataset, or one for each value of the column `per`."""
    dataset = Dataset.open(lake, spec.dataset)
    dataset.manifest.require_linked_files(lake)
    spec = spec.completed_for(dataset)
    if not spec.per:
        return _train_one(spec, dataset, [])
    rows = []
    failures = []
    for value, job in jobs_per_value(spec, dataset).items():
        try:
            rows += _train_one(job, dataset, job.where[-1:])
        except InputError as error:  # one tissue with a single type should not cost the others their models
            console.warn(f"no model for {value}: {error}")
            failures.append(error)
    if not rows:
        raise failures[0]
    return rows


def jobs_per_value(spec: Train, dataset: Dataset[Any]) -> dict[str, Train]:
    """Returns, for each value of the column `per`, a job whose last condition picks that value's rows."""
    column = dataset.column(spec.per or "", "per")
    where = conditions.parse(spec.where, dataset.column)
    table = dataset.categories([column, *(condition.column for condition in where)])
    of_wanted_rows = table[column].filter(conditions.row_mask(where, table))
    values = sorted(pc.unique(of_wanted_rows.drop_null()).to_pylist())

    value_of_name = {slug(f"{spec.model}-{value}"): value for value in values}
    if len(value_of_name) < len(values) or not values:
        cause = f"The values of {column} in {dataset} ({short_list(values)}) do not give distinct model names."
        raise InputError(f"{cause} Use another column.")
    return {
        value: spec.with_keys(model=name, per=None, where=[*spec.where, conditions.equals(column, value)])
        for name, value in value_of_name.items()
    }


def _train_one(spec: Train, dataset: Dataset[Any], annotate_where: list[str]) -> list[RunRow]:
    lake = dataset.lake
    versions = Versions(lake, MODEL, spec.model)
    names = {"dataset": dataset.name, "dataset_version": dataset.number, "model": spec.model}
    with Attempt(lake, spec.kind, spec.as_json(), None, **names) as attempt:
        versions.require_family(dataset.manifest.family)
        setup = TrainingSetup.of(spec, dataset)
        attempt.identify(*setup.identity(), force=spec.force)
        change = Change.of(versions)
        version = change.find_by_run(attempt)
        if version:
            console.say(f"This model is trained already, as {version}")
        else:
            version = _fit(attempt, setup, change)
        card = StoredModel.of(lake, version).card
        attempt.warn(card.warnings)
        if card.is_candidate_for_auto:
            auto_choices.add_candidate(lake, spec.model)
        n_rows = version.manifest.n_rows["train"]
        trained = attempt.succeed(model_version=version.number, n_rows=n_rows, species=dataset.manifest.species)
    scoring = Annotate(dataset=str(dataset), model=str(version), where=annotate_where, **spec.placement())
    is_of_mixed_species = getattr(card, "species", None) != dataset.manifest.species
    scoring = scoring.with_keys(workers=None, delta=spec.delta, allow_other_species=is_of_mixed_species)
    return [trained, annotate(lake, scoring, attempt)]


def _fit(attempt: Attempt, setup: TrainingSetup, change: Change[ModelManifest]) -> Version[ModelManifest]:
    """Trains the model, and publishes it as a new version with its splits."""
    lake = attempt.lake
    plan = setup.plan()
    folder = change.versions.data_folder(attempt.id)
    attempt.warn(plan.warnings)
    attempt.begin_work()
    try:
        card = setup.fit(plan, attempt.run, attempt.work, folder).card
    except LakelocError:
        lake.tidy(folder)
        raise

    splits_file = f"{SPLITS}.parquet"
    splits = parquet_bytes(splits_table(setup.dataset, plan.splits))
    lake.write_new({f"{folder}/{splits_file}": splits})
    facts = card.model_dump(include={"family", "ancestors", "dataset", "n_rows"})
    facts |= {"run": attempt.run, "fingerprint": attempt.fingerprint}
    manifest = ModelManifest(folders=[folder], checksums={splits_file: checksum(splits)}, **facts)
    version = change.add(manifest, may_follow=True, may_renumber=True)
    lake.tidy(attempt.work)
    return version

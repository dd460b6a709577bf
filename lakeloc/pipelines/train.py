"""Training: split, fit, publish the model, and annotate its own dataset."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.contracts import InputError, LakelocError, short_list
from lakeloc.lake.checksums import checksum
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import SPLITS, StoredModel
from lakeloc.lake.names import slug
from lakeloc.lake.parquet import parquet_bytes
from lakeloc.lake.records import ModelManifest
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow
from lakeloc.lake.versions import MODEL, Version, Versions
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.training_setup import TrainingSetup
from lakeloc.spec import Annotate, Train
from lakeloc.tabular import conditions


def train(lake: Lake, spec: Train) -> list[RunRow]:
    dataset = Dataset.open(lake, spec.dataset)
    if not spec.per:
        return _train_one(spec, dataset, [])
    trained, failures = [], []
    for value, own in per_value(spec, dataset).items():
        try:
            trained += _train_one(own, dataset, own.where[-1:])
        except InputError as error:  # one tissue with a single type should not cost the others their models
            console.warn(f"no model for {value}: {error}")
            failures.append(error)
    if not trained:
        raise failures[0]
    return trained


def per_value(spec: Train, dataset: Dataset[Any]) -> dict[str, Train]:
    """For each value of the column `per`, a spec whose last condition picks that value's rows."""
    column, where = dataset.column(spec.per or "", "per"), conditions.parse(spec.where, dataset.column)
    table = dataset.categories([column, *(condition.column for condition in where)])
    values = sorted(pc.unique(table[column].filter(conditions.select(where, table)).drop_null()).to_pylist())
    names = {slug(f"{spec.model}-{value}"): value for value in values}
    if len(names) < len(values) or not values:
        cause = f"The values of {column} in {dataset} ({short_list(values)}) do not give distinct model names."
        raise InputError(f"{cause} Use another column.")
    where_of = {value: [*spec.where, conditions.equals(column, value)] for value in values}
    return {value: spec.with_keys(model=name, per=None, where=where_of[value]) for name, value in names.items()}


def _train_one(spec: Train, dataset: Dataset[Any], annotate_where: list[str]) -> list[RunRow]:
    lake, versions = dataset.lake, Versions(dataset.lake, MODEL, spec.model)
    names = {"dataset": dataset.name, "dataset_version": dataset.number, "model": spec.model}
    with Attempt(lake, spec.kind, spec.as_json(), None, **names) as attempt:
        versions.require_family(dataset.manifest.family)
        setup = TrainingSetup.of(spec, dataset)
        attempt.identify(*setup.identity(), force=spec.force)
        if version := versions.made_by(attempt):
            console.say(f"This model is trained already, as {version}")
        else:
            version = _fit(attempt, setup, versions)
        attempt.warn(StoredModel.of(lake, version).card.warnings)
        n_rows, species = version.manifest.n_rows["train"], dataset.manifest.species
        trained = attempt.succeed(model_version=version.number, n_rows=n_rows, species=species)
    scoring = Annotate(dataset=str(dataset), model=str(version), where=annotate_where, **spec.placement())
    return [trained, annotate(lake, scoring.with_keys(workers=None, delta=spec.delta), attempt)]


def _fit(attempt: Attempt, setup: TrainingSetup, versions: Versions[ModelManifest]) -> Version[ModelManifest]:
    lake, plan, folder = attempt.lake, setup.plan(), versions.data_folder(attempt.id)
    attempt.warn(plan.warnings)
    attempt.begin_work()
    try:
        card = setup.fit(plan, attempt.run, attempt.work, folder).card
    except LakelocError:
        lake.tidy(folder)
        raise
    name, splits = f"{SPLITS}.parquet", parquet_bytes(pa.table({"split": plan.splits}))
    lake.write_new({f"{folder}/{name}": splits})
    facts = card.model_dump(include={"family", "ancestors", "dataset", "n_rows"})
    manifest = ModelManifest(folders=[folder], checksums={name: checksum(splits)}, **facts)
    version = versions.commit(manifest, attempt.run, attempt.fingerprint)
    lake.tidy(attempt.work)
    return version

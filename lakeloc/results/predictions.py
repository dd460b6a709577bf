"""One model's published result on one dataset."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import numpy as np
import pyarrow as pa

from lakeloc import console
from lakeloc.errors import InputError
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.commits.tables import Publication, current_path, history_path, read_footer
from lakeloc.lake.migrations.tables import read_upgraded
from lakeloc.lake.models import auto_choices
from lakeloc.lake.models.copies import model_of_result
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import split_reference
from lakeloc.lake.records.datasets import Dataset, M, match_column, require_column
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.records.registry import formats_of, result_tables
from lakeloc.lake.records.schemas import Table
from lakeloc.lake.root import Lake
from lakeloc.results.finding import find_result
from lakeloc.storage.parquet import read_parquet
from lakeloc.tabular.conditions import Condition, check_conditions, parse, require_rows, row_mask
from lakeloc.version import __version__

OWN_PREFIX = "lakeloc_"
RESULT = "the result's "
"""Starts the column of a condition that is on the predictions, and not on the metadata."""
REFINED_BY = "refined_by"
"""The key among a result's options with the jobs of the finer models whose calls were merged into it."""


class Outdated(InputError):
    """A result is behind its dataset."""

    def __init__(self, result: "Predictions[Any]", newest: Dataset[Any]) -> None:
        cause = f"The result of {result.model_reference} is of {result.dataset}, and the dataset is {newest} now."
        super().__init__(f"{cause} To read it as it was, write {result.dataset}.")
        self.result = result
        self.newest = newest


@dataclass(frozen=True)
class Predictions(Generic[M]):
    """The tables of one finished annotation, for reading."""

    dataset: Dataset[M]
    """The version that was annotated."""
    table: Table
    publication: Publication
    footer: Footer
    is_kept: np.ndarray | None = field(default=None, compare=False)
    """After `narrowed`: whether each row of the dataset is read."""

    @staticmethod
    def open(lake: Lake, dataset: str, model: str) -> "Predictions[DatasetManifest]":
        """Opens the current result for bare names, and for names with versions the latest result of those."""
        asked_for = Dataset.open(lake, dataset)
        name, version = split_reference(dataset)
        if auto_choices.means_auto(lake, model):
            model = auto_choices.choice_for(lake, name)

        table = formats_of(asked_for.manifest.family).predictions
        found = find_result(lake, table.name, name, version, model)
        if not found:
            command = f"lakeloc annotate {dataset} --model {model}"
            raise InputError(f"{dataset} is not annotated with {model}. Run `{command}` first.")

        predictions = Predictions.of_footer(lake, name, *found)
        if predictions.dataset.number != asked_for.number:
            raise Outdated(predictions, asked_for)
        return predictions

    @staticmethod
    def of_run(lake: Lake, row: RunRow) -> "Predictions[DatasetManifest]":
        """Opens the result of an annotation, whether or not it is the current one."""
        dataset = Dataset.open(lake, row.dataset_reference)
        table = formats_of(dataset.manifest.family).predictions
        footer = read_footer(lake, history_path(table.name, dataset.name, str(row.model), row.run))
        if not footer:
            raise InputError(f"The result of {row.model} on {dataset} has been removed meanwhile.")
        publication = Publication(lake, row.run, dataset.name, dataset.number, str(row.model), footer.model_version)
        return Predictions(dataset, table, publication, footer)

    @staticmethod
    def of_footer(lake: Lake, dataset: str, model: str, footer: Footer) -> "Predictions[DatasetManifest]":
        """Opens the result whose main table has this footer, and is published under these two names."""
        annotated = Dataset.open(lake, f"{dataset}@v{footer.dataset_version}")
        publication = Publication(lake, footer.run, dataset, annotated.number, model, footer.model_version)
        return Predictions(annotated, formats_of(annotated.manifest.family).predictions, publication, footer)

    @property
    def model_reference(self) -> str:
        """The name under which the result is published, with the model's version if it has one."""
        version = self.publication.model_version
        return f"{self.publication.model}@v{version}" if version else self.publication.model

    @property
    def unrefined(self) -> "Predictions[M]":
        """The result as it was before any finer model's calls were merged into it."""
        if not self.footer.follows:
            return self
        publication = replace(self.publication, run=self.footer.follows)
        footer = read_footer(self.dataset.lake, publication.history_path(self.table.name))
        return replace(self, publication=publication, footer=footer) if footer else self

    def model(self) -> StoredModel[Any]:
        """Opens the very model that made the predictions."""
        lake = self.dataset.lake
        published_name = self.publication.model
        if self.publication.model_version:
            return StoredModel.open(lake, self.model_reference)
        reference = self.options().get("model", published_name)
        return model_of_result(lake, published_name, self.footer.weights_sha256, reference)

    def options(self) -> dict[str, Any]:
        """Returns the keys of the job that made the predictions. Format 1 did not record those here."""
        return json.loads(self.footer.spec or "{}")

    def provenance(self) -> dict[str, Any]:
        """Returns what an exported file says of where its labels came from."""
        thresholds = self.footer.unknown_below
        facts = {
            "model": self.model_reference,
            "run": self.publication.run,
            "dataset": str(self.dataset),
            "weights_sha256": self.footer.weights_sha256,
            "lakeloc_version": __version__,
            "unknown_below": thresholds[0] if len(thresholds) == 1 else thresholds or None,
        }
        return {key: value for key, value in facts.items() if value is not None}

    def require_family(self, wanted: str, what: str) -> None:
        """Refuses a result of another family. `what` names the thing that was asked for."""
        found = self.dataset.manifest.family
        if found != wanted:
            remedy = "Use `lakeloc query`, or export to Parquet or CSV."
            raise InputError(f"{what} is for {wanted}, and {self.dataset} holds {found}. {remedy}")

    def read(self, table: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads the predictions whole, or another table of the same run."""
        if not table:
            return pa.concat_tables(self.batches(columns))
        rows = read_parquet(self.dataset.lake.url(self.publication.history_path(table)), columns)
        return result_tables()[table].conform(rows, columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yields the predictions in batches, in today's format."""
        path = self.publication.history_path(self.table.name)
        if self.is_kept is None:
            yield from read_upgraded(self.dataset.lake, self.table, path, columns)
            return
        names = list(columns or self.table.schema.names)
        for batch in read_upgraded(self.dataset.lake, self.table, path, list(dict.fromkeys([*names, "row"]))):
            yield batch.filter(self.is_kept[batch["row"].to_numpy()]).select(names)

    def column(self, wanted: str, flag: str) -> str:
        """Finds a column to group the rows by: one of the metadata, or the result's own `sample` if it has one."""
        own = [name for name in self.table.schema.names if name == "sample"]
        return require_column(wanted, [*self.dataset.manifest.columns, *own], f"The dataset {self.dataset}", flag)

    def conditions(self, where: Sequence[str]) -> list[Condition]:
        """Parses conditions on the metadata or on the result's own columns, which get the prefix of the exports.

        Where both have a column of one name, the bare name means the metadata.
        """
        return parse_conditions(where, self.dataset)

    def selected(self, columns: Sequence[str], where: Sequence[str]) -> Iterator[pa.Table]:
        """Returns the batches of the rows that meet the conditions."""
        return self.narrowed(where).batches(columns)

    def narrowed(self, where: Sequence[str]) -> "Predictions[M]":
        """Returns the result with only the rows that meet the conditions."""
        return replace(self, is_kept=self.rows_meeting(where)) if where else self

    @property
    def whole(self) -> "Predictions[M]":
        """The result with all its rows."""
        return replace(self, is_kept=None)

    def rows_meeting(self, where: Sequence[str]) -> np.ndarray:
        """Returns whether each row of the dataset is in the result, and meets all of one or more conditions."""
        conditions = self.conditions(where)
        rows = self.read(columns=["row"])["row"]
        derived = formats_of(self.dataset.manifest.family).conditions
        mask = np.ones(len(rows), bool)
        warnings = []
        for condition in conditions:
            name = condition.column.removeprefix(RESULT)
            if name == condition.column:
                of_all_rows = self.dataset.categories([name])
                check_conditions([condition], of_all_rows, self.dataset)
                values = of_all_rows[name].take(rows)
            elif name in derived:
                condition, values = derived[name](self, condition)
            else:
                values = self.read(columns=[name]).column(0).cast(pa.string())
            table = pa.table({condition.column: values})
            warnings += check_conditions([condition], table, self.dataset, is_whole=False)
            mask &= row_mask([condition], table)
        require_rows(mask, conditions, self.dataset, warnings)
        console.warn(*warnings)

        is_kept = np.zeros(self.dataset.manifest.n_rows, bool)
        is_kept[rows.to_numpy()] = mask
        return is_kept

    def with_partitions(self) -> Iterator[pa.Table]:
        """Yields all rows, with the columns `dataset` and `model` that the table's readers see."""
        for rows in self.batches():
            rows = rows.append_column("dataset", pa.repeat(self.publication.dataset, rows.num_rows))
            yield rows.append_column("model", pa.repeat(self.publication.model, rows.num_rows))


def parse_conditions(where: Sequence[str], dataset: Dataset[Any]) -> list[Condition]:
    """Parses conditions on a dataset's metadata, or on the columns of any result of it. Those get the prefix RESULT."""
    manifest = dataset.manifest
    formats = formats_of(manifest.family)
    metadata = [*manifest.columns, *manifest.computed_columns()]
    own = [column.name for column in formats.predictions.schema if not pa.types.is_nested(column.type)]
    own += formats.conditions

    def find_column(name: str, flag: str) -> str:
        in_result = match_column(name, own) or match_column(name.removeprefix(OWN_PREFIX), own)
        if in_result and not match_column(name, metadata):
            return RESULT + in_result
        return dataset.column_or_computed(name, flag)

    return parse(where, find_column)


def on_results(where: Sequence[str], dataset: Dataset[Any]) -> list[str]:
    """Returns those of some conditions that need a result, since they are not on the dataset's metadata."""
    pairs = zip(where, parse_conditions(where, dataset), strict=True)
    return [text for text, condition in pairs if condition.column.startswith(RESULT)]


def current_results(dataset: Dataset[M]) -> Iterator[Predictions[DatasetManifest]]:
    """Yields the current result of each model that has annotated any version of a dataset."""
    lake = dataset.lake
    table = formats_of(dataset.manifest.family).predictions.name
    for folder in lake.children(f"tables/{table}/dataset={dataset.name}"):
        model = folder.removeprefix("model=")
        footer = read_footer(lake, current_path(table, dataset.name, model))
        if footer:
            yield Predictions.of_footer(lake, dataset.name, model, footer)


def first_model(dataset: Dataset[M]) -> str | None:
    """Returns the name of the model with the oldest result on any version of a dataset, if there is one."""
    table = formats_of(dataset.manifest.family).predictions.name
    results = []
    for path in dataset.lake.files(f"history/{table}/dataset={dataset.name}"):
        if footer := read_footer(dataset.lake, path):
            results.append((footer.created_at or "", path.split("/")[-2].removeprefix("model=")))
    return min(results)[1] if results else None

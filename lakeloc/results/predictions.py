"""One model's published result on one dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.contracts import InputError
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset, M
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import is_location, split_reference
from lakeloc.lake.records import DatasetManifest, Footer
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.lake.schemas import Table, result_tables
from lakeloc.lake.tables import Publication, current_path, history_folder, read_footer


@dataclass(frozen=True)
class Predictions(Generic[M]):
    dataset: Dataset[M]
    """The version that was annotated."""
    table: Table
    publication: Publication
    footer: Footer

    @staticmethod
    def open(lake: Lake, dataset: str, model: str) -> "Predictions[DatasetManifest]":
        """Bare names mean the current result. With versions, it is the latest result of those."""
        table = family(Dataset.open(lake, dataset).manifest.family).predictions
        name, version = split_reference(dataset)
        named = StoredModel.open(lake, model).card.name if is_location(model) else model
        model_name, model_version = split_reference(named)

        def fits(footer: Footer) -> bool:
            return version in (None, footer.dataset_version) and model_version in (None, footer.model_version)

        footer = read_footer(lake, current_path(table.name, name, model_name))
        if not (footer and fits(footer)):
            past = (read_footer(lake, path) for path in lake.files(history_folder(table.name, name, model_name)))
            footer = _latest(lake, [each for each in past if each and fits(each)])
        if footer is None:
            command = f"lakeloc annotate {dataset} --model {model}"
            raise InputError(f"{dataset} is not annotated with {model}. Run `{command}` first.")
        found = Dataset.open(lake, f"{name}@v{footer.dataset_version}")
        publication = Publication(lake, footer.run, name, found.number, model_name, footer.model_version)
        return Predictions(found, table, publication, footer)

    def require_family(self, wanted: str, what: str) -> None:
        if (found := self.dataset.manifest.family) != wanted:
            remedy = "Use `lakeloc query`, or export to Parquet or CSV."
            raise InputError(f"{what} is for {wanted}, and {self.dataset} holds {found}. {remedy}")

    def read(self, table: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        wanted = result_tables()[table] if table else self.table
        rows = read_parquet(self.dataset.lake.url(self.publication.history_path(wanted.name)), columns)
        return wanted.conform(rows, columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        url = self.dataset.lake.url(self.publication.history_path(self.table.name))
        with storage.filesystem(url).open(url) as file:
            for batch in pq.ParquetFile(file).iter_batches(columns=columns):
                yield self.table.conform(pa.table(batch), columns)

    def with_partitions(self) -> Iterator[pa.Table]:
        """All rows, with the columns that the table's readers see."""
        for rows in self.batches():
            for column in ("dataset", "model"):
                rows = rows.append_column(column, pa.repeat(getattr(self.publication, column), rows.num_rows))
            yield rows


def _latest(lake: Lake, footers: list[Footer]) -> Footer | None:
    """By the runs table, since a copy or an upgrade of the lake changes the files' own times."""
    if len(footers) < 2:
        return next(iter(footers), None)
    from lakeloc.results import tables

    runs = tables.read(lake, "runs", kind="annotate", status="succeeded").sort_by("finished_at")["run"].to_pylist()
    order = {run: position for position, run in enumerate(runs)}
    return max(footers, key=lambda footer: order.get(footer.run, -1))

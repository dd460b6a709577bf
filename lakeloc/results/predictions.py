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
from lakeloc.lake.schemas import Table
from lakeloc.lake.tables import Publication, current_path, read_footer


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

        def candidates() -> Iterator[str]:
            yield current_path(table.name, name, model_name)
            past = storage.files(lake.url(f"history/{table.name}/dataset={name}/model={model_name}"))
            yield from (file.url.removeprefix(f"{lake.root}/") for file in sorted(past, key=lambda f: -f.modified))

        for footer in filter(None, (read_footer(lake, path) for path in candidates())):
            if version in (None, footer.dataset_version) and model_version in (None, footer.model_version):
                found = Dataset.open(lake, f"{name}@v{footer.dataset_version}")
                publication = Publication(lake, footer.run, name, found.number, model_name, footer.model_version)
                return Predictions(found, table, publication, footer)
        command = f"lakeloc annotate {dataset} --model {model}"
        raise InputError(f"{dataset} is not annotated with {model}. Run `{command}` first.")

    def require_family(self, wanted: str, what: str) -> None:
        if (found := self.dataset.manifest.family) != wanted:
            remedy = "Use `lakeloc query`, or export to Parquet or CSV."
            raise InputError(f"{what} is for {wanted}, and {self.dataset} holds {found}. {remedy}")

    def read(self, table: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        return read_parquet(self.dataset.lake.url(self.publication.history_path(table or self.table.name)), columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        url = self.dataset.lake.url(self.publication.history_path(self.table.name))
        with storage.filesystem(url).open(url) as file:
            yield from map(pa.table, pq.ParquetFile(file).iter_batches(columns=columns))

    def with_partitions(self) -> Iterator[pa.Table]:
        """All rows, with the columns that the table's readers see."""
        for rows in map(self.table.conform, self.batches()):
            for column in ("dataset", "model"):
                rows = rows.append_column(column, pa.repeat(getattr(self.publication, column), rows.num_rows))
            yield rows

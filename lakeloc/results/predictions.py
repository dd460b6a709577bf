"""One model's published result on one dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import is_location, split_reference
from lakeloc.lake.root import Lake, read_parquet
from lakeloc.lake.tables import Publication, current_path, read_facts

MAIN_TABLES = {"cells": "cell_predictions", "images": "image_predictions"}


@dataclass(frozen=True)
class Predictions:
    dataset: Dataset
    """The version that was annotated."""
    publication: Publication
    facts: dict[str, Any]

    @classmethod
    def open(cls, lake: Lake, dataset: str, model: str) -> "Predictions":
        """Bare names mean the current result. With versions, it is the latest result of those."""
        table = MAIN_TABLES[Dataset.open(lake, dataset).family]
        dataset_name, dataset_version = split_reference(dataset)
        model_name, model_version = (
            (StoredModel.open(lake, model).name, None) if is_location(model) else split_reference(model)
        )

        def candidates() -> Iterator[str]:
            yield current_path(table, dataset_name, model_name)
            past = storage.files(lake.url(f"history/{table}/dataset={dataset_name}/model={model_name}"))
            yield from (
                file.url.removeprefix(f"{lake.root}/") for file in sorted(past, key=lambda file: -file.modified)
            )

        for facts in filter(None, (read_facts(lake, path) for path in candidates())):
            if dataset_version in (None, facts["dataset_version"]) and model_version in (None, facts["model_version"]):
                publication = Publication(
                    lake, facts["run"], dataset_name, facts["dataset_version"], model_name, facts["model_version"]
                )
                return cls(Dataset.open(lake, f"{dataset_name}@v{facts['dataset_version']}"), publication, facts)
        raise InputError(
            f"{dataset} is not annotated with {model}. Run `lakeloc annotate {dataset} --model {model}` first."
        )

    @property
    def table(self) -> str:
        return MAIN_TABLES[self.dataset.family]

    def require_cells(self, what: str) -> None:
        if self.dataset.family != "cells":
            raise InputError(
                f"{what} is for cells, and {self.dataset} holds images. Use `lakeloc query`, "
                "or export to Parquet or CSV."
            )

    def read(self, table: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        return read_parquet(self.dataset.lake.url(self.publication.history_path(table or self.table)), columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        url = self.dataset.lake.url(self.publication.history_path(self.table))
        with storage.filesystem(url).open(url) as file:
            for batch in pq.ParquetFile(file).iter_batches(columns=columns):
                yield pa.table(batch)

"""Publishing: a run's tables go to history/ first, and each then replaces the current file in one step."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.lake import storage
from lakeloc.lake.root import Lake, check_format
from lakeloc.lake.schemas import FORMAT_KEY, RESULTS

FACTS_KEY = b"lakeloc.facts"


def current_path(table: str, dataset: str, model: str) -> str:
    return f"tables/{table}/dataset={dataset}/model={model}/data.parquet"


def read_facts(lake: Lake, path: str) -> dict[str, Any] | None:
    """What a published file's footer says about its run, or None if there is no such file."""
    try:
        with storage.filesystem(lake.root).open(lake.url(path), cache_type="none") as file:
            footer = pq.read_metadata(file).metadata
    except FileNotFoundError:
        return None
    check_format(int(footer[FORMAT_KEY]), lake.url(path))
    return json.loads(footer[FACTS_KEY])


@dataclass(frozen=True)
class Publication:
    """The tables of one run."""

    lake: Lake
    run: str
    dataset: str
    dataset_version: int
    model: str
    model_version: int | None

    def history_path(self, table: str) -> str:
        return f"history/{table}/dataset={self.dataset}/model={self.model}/{self.run}.parquet"

    def facts(self, table: str) -> dict[str, Any] | None:
        return read_facts(self.lake, self.history_path(table))

    def write(self, table: str, parts: Iterable[pa.Table], facts: dict[str, Any] | None = None) -> None:
        """Streams the parts into history. Columns that they lack are null, and extra ones are dropped."""
        schema = RESULTS[table]
        stamps = {"run": self.run, "dataset_version": self.dataset_version, "model_version": self.model_version}
        footer = {**schema.metadata, FACTS_KEY: json.dumps(stamps | (facts or {}))}
        with (
            self.lake.replacing(self.history_path(table)) as draft,
            pq.ParquetWriter(draft, schema.with_metadata(footer)) as writer,
        ):
            for part in parts:
                columns = [
                    part[field.name].cast(field.type)
                    if field.name in part.column_names and field.name not in stamps
                    else pa.repeat(pa.scalar(stamps.get(field.name), field.type), part.num_rows)
                    for field in schema
                ]
                if part.num_rows:
                    writer.write_table(pa.table(columns, schema=schema))

    def make_current(self, table: str) -> None:
        self.lake.copy(self.history_path(table), current_path(table, self.dataset, self.model))

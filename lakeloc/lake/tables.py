"""Publishing: a run's tables go to history/ first, and each then replaces the current file in one step."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.lake import storage
from lakeloc.lake.records import Footer, check_format
from lakeloc.lake.root import Lake
from lakeloc.lake.schemas import FORMAT_KEY, result_tables

FOOTER_KEY = b"lakeloc.facts"


def current_path(table: str, dataset: str, model: str) -> str:
    return f"tables/{table}/dataset={dataset}/model={model}/data.parquet"


def history_folder(table: str, dataset: str, model: str) -> str:
    return f"history/{table}/dataset={dataset}/model={model}"


def read_footer(lake: Lake, path: str) -> Footer | None:
    """None if there is no such file."""
    try:
        with storage.filesystem(lake.root).open(lake.url(path), cache_type="none") as file:
            metadata = pq.read_metadata(file).metadata
    except FileNotFoundError:
        return None
    table = result_tables().get(path.split("/")[1])  # a later release's own table is unknown here
    check_format(int(metadata[FORMAT_KEY]), table.version if table else 0, lake.url(path))
    return Footer.parse(metadata[FOOTER_KEY], lake.url(path))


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
        return f"{history_folder(table, self.dataset, self.model)}/{self.run}.parquet"

    def footer(self, table: str) -> Footer | None:
        return read_footer(self.lake, self.history_path(table))

    def write(self, name: str, parts: Iterable[pa.Table], **more_in_footer: Any) -> Footer:
        """Streams the parts into history."""
        stamps = {"run": self.run, "dataset_version": self.dataset_version, "model_version": self.model_version}
        table, footer = result_tables()[name], Footer.model_validate(stamps | more_in_footer)
        schema = table.schema.with_metadata({**table.schema.metadata, FOOTER_KEY: footer.encoded()})
        with self.lake.replacing(self.history_path(name)) as draft, pq.ParquetWriter(draft, schema) as writer:
            for part in parts:
                if part.num_rows:
                    writer.write_table(table.conform(part, None, **stamps))
        return footer

    def make_current(self, table: str) -> None:
        self.lake.copy(self.history_path(table), current_path(table, self.dataset, self.model))

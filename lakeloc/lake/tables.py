"""Publishing: a run's tables are staged in its work folder, and one commit puts them in history/ and in tables/."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakeloc.lake import commits, parquet
from lakeloc.lake.commits import Commit
from lakeloc.lake.formats import check_format
from lakeloc.lake.records import Footer
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow
from lakeloc.lake.schemas import COMPARISONS, FORMAT_KEY, result_tables

FOOTER_KEY = b"lakeloc.facts"


def current_path(table: str, dataset: str, model: str) -> str:
    return f"tables/{table}/dataset={dataset}/model={model}/data.parquet"


def history_folder(table: str, dataset: str, model: str) -> str:
    return f"history/{table}/dataset={dataset}/model={model}"


def published_files(lake: Lake, key: str, name: str) -> list[str]:
    """The current and past results of one dataset or model. `key` says which of the two it is."""
    return [path for path in lake.files("tables") + lake.files("history") if f"/{key}={name}/" in path]


def read_footer(lake: Lake, path: str, table_name: str | None = None) -> Footer | None:
    """None if there is no such file."""
    if not lake.redirects.get(path, path):
        return None
    try:
        with parquet.open_parquet(lake.url(path), cache_type="none") as file:
            metadata = file.metadata.metadata
    except FileNotFoundError:
        return None
    table = result_tables().get(table_name or path.split("/")[1])  # a later release's own table is unknown here
    check_format(int(metadata[FORMAT_KEY]), table.version if table else 0, lake.url(path))
    return Footer.parse(metadata[FOOTER_KEY], lake.url(path))


@dataclass(frozen=True)
class Publication:
    """The tables of one run. The footer of the main one lists the others."""

    lake: Lake
    run: str
    dataset: str
    dataset_version: int
    model: str
    model_version: int | None
    weights_sha256: str | None = None
    """Of an exported model, which has no version to be known by."""

    def history_path(self, table: str, run: str | None = None) -> str:
        return f"{history_folder(table, self.dataset, self.model)}/{run or self.run}.parquet"

    def _staged(self, table: str) -> str:
        return f"work/{self.run}/tables/{table}.parquet"

    def _current(self, table: str) -> str:
        return current_path(table, self.dataset, self.model)

    def footer(self, main: str) -> Footer | None:
        """Of a run whose tables are all written, whether or not they are committed."""
        return read_footer(self.lake, self._staged(main), main) or read_footer(self.lake, self.history_path(main))

    def stage(
        self, name: str, parts: Iterable[pa.Table], more_in_footer: Callable[[], dict[str, Any]] = dict
    ) -> Footer:
        """`more_in_footer` is called once the last part is written."""
        stamps = {"run": self.run, "dataset_version": self.dataset_version, "model_version": self.model_version}
        table = result_tables()[name]
        with self.lake.replacing(self._staged(name)) as draft, parquet.writer(draft, table.schema) as writer:
            for part in parts:
                if part.num_rows:
                    writer.write_table(table.conform(part, None, **stamps))
            footer = Footer.model_validate(stamps | more_in_footer() | {"weights_sha256": self.weights_sha256})
            writer.add_key_value_metadata({FOOTER_KEY: footer.encoded()})
        return footer

    def commit(self, main: str, footer: Footer, attempt: Attempt, **columns: Any) -> RunRow:
        """Makes the run the current one, and ends the attempt."""
        to_history = [(self._staged(table), self.history_path(table)) for table in (*footer.tables, main)]
        current = self._making_current(main, footer)
        commit = Commit(copies=to_history + current.copies, removals=current.removals, leftovers=[attempt.work])
        row = attempt.succeed(commit, **columns)
        # Another job may have published at the same moment. The last predictions win, and the rest follow them.
        while (winner := read_footer(self.lake, self._current(main))) and winner.run != footer.run:
            footer, current = winner, self._making_current(main, winner)
            commits.carry_out(self.lake, current.model_copy(update={"copies": current.copies[1:]}))
        return row

    def _making_current(self, main: str, footer: Footer) -> Commit:
        tables = [main, *footer.tables]
        copies = [(self.history_path(table, footer.run), self._current(table)) for table in tables]
        if main in ("sweeps", COMPARISONS.name):
            return Commit(copies=copies)
        # An earlier run may have had tables that this one lacks, and a comparison holds for one run only.
        compared, staying = read_footer(self.lake, self._current(COMPARISONS.name)), {*tables, "sweeps"}
        staying |= {COMPARISONS.name, *compared.tables} if compared and compared.follows == footer.run else set()
        others = sorted(result_tables().keys() - staying)
        return Commit(copies=copies, removals=list(filter(self.lake.exists, map(self._current, others))))

"""Publishing: a run's tables are staged in its work folder, and one commit puts them in history/ and in tables/."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from lakeloc import storage
from lakeloc.lake.commits import journal
from lakeloc.lake.commits.journal import Commit
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.formats import check_format
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.registry import result_tables
from lakeloc.lake.records.schemas import COMPARISON_NAMES, FOOTER_KEY, FORMAT_KEY
from lakeloc.lake.root import Lake
from lakeloc.storage import parquet
from lakeloc.version import __version__


def current_path(table: str, dataset: str, model: str) -> str:
    """Returns the path of a table's current file for a dataset and a model."""
    return f"tables/{table}/dataset={dataset}/model={model}/data.parquet"


def history_folder(table: str, dataset: str, model: str) -> str:
    """Returns the folder that has a table's file from every finished run of a model on a dataset."""
    return f"history/{table}/dataset={dataset}/model={model}"


def history_path(table: str, dataset: str, model: str, run: str) -> str:
    return f"{history_folder(table, dataset, model)}/{run}.parquet"


def published_files(lake: Lake, key: str, name: str) -> list[str]:
    """Lists the files of the current and past results of `name`. `key` is "dataset" or "model"."""
    folders = [f"{area}/{table}" for area in ("tables", "history") for table in lake.children(area)]
    folders = [folder for folder in folders if storage.basename(folder) in result_tables()]
    if key == "dataset":
        return [path for folder in folders for path in lake.files(f"{folder}/dataset={name}")]
    return [path for folder in folders for path in lake.files(folder) if f"/model={name}/" in path]


def read_footer(lake: Lake, path: str, table_name: str | None = None) -> Footer | None:
    """Reads what a table's file says of its run. Returns None if there is no such file.

    `table_name` is needed only for a staged file, since the path of a published one has it.
    """
    if lake.is_being_removed(path):
        return None
    url = lake.url(path)
    try:
        with parquet.open_parquet(url, cache_type="none") as file:
            metadata = file.metadata.metadata
    except FileNotFoundError:
        return None

    table = result_tables().get(table_name or path.split("/")[1])
    known_version = table.version if table else 0  # a later release's own table is unknown here
    check_format(int(metadata[FORMAT_KEY]), known_version, url)
    return Footer.parse(metadata[FOOTER_KEY], url)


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
    """The hash of an exported model, which has no version to be known by."""

    def history_path(self, table: str, run: str | None = None) -> str:
        """Returns the path in history/ of a table of this run, or of another `run` on the same dataset and model."""
        return history_path(table, self.dataset, self.model, run or self.run)

    def _staged_path(self, table: str) -> str:
        return f"work/{self.run}/tables/{table}.parquet"

    def _current_path(self, table: str) -> str:
        return current_path(table, self.dataset, self.model)

    def footer(self, main: str) -> Footer | None:
        """Returns the main table's footer if all the run's tables are written, whether or not they are committed."""
        staged = read_footer(self.lake, self._staged_path(main), main)
        return staged or read_footer(self.lake, self.history_path(main))

    def stage(
        self, name: str, parts: Iterable[pa.Table], more_in_footer: Callable[[], dict[str, Any]] = dict
    ) -> Footer:
        """Writes a table into the run's work folder. `more_in_footer` is called once the last part is written."""
        table = result_tables()[name]
        run_columns = {"run": self.run, "dataset_version": self.dataset_version, "model_version": self.model_version}
        with self.lake.replacing(self._staged_path(name)) as draft, parquet.writer(draft, table.schema) as writer:
            for rows in parts:
                if rows.num_rows:
                    writer.write_table(table.conform(rows, None, **run_columns))
            fields = run_columns | more_in_footer() | {"weights_sha256": self.weights_sha256}
            fields |= {"created_at": datetime.now(UTC).isoformat(), "lakeloc_version": __version__}
            footer = Footer.model_validate(fields)
            writer.add_key_value_metadata({FOOTER_KEY: footer.encoded()})
        return footer

    def commit(self, main: str, footer: Footer, attempt: Attempt, *, as_current: bool = True, **columns: Any) -> RunRow:
        """Puts the run into history/, makes it the current one unless told not to, and ends the attempt."""
        to_history = [(self._staged_path(table), self.history_path(table)) for table in (*footer.tables, main)]
        if not as_current:
            return attempt.succeed(Commit(copies=to_history, leftovers=[attempt.work]), **columns)
        to_current = self._commit_making_current(main, footer)
        commit = Commit(copies=to_history + to_current.copies, removals=to_current.removals, leftovers=[attempt.work])
        row = attempt.succeed(commit, **columns)
        self._follow_race_winner(main)
        return row

    def _follow_race_winner(self, main: str) -> None:
        """Makes all current tables be of one run, in case another job has published at the same moment.

        The last main table wins, and the rest follow it.
        """
        followed = None
        while True:
            winner = read_footer(self.lake, self._current_path(main))
            if not winner or winner.run == followed:
                return
            if winner.run == self.run and not followed:  # its copy may have come after all of the other job's
                others = (read_footer(self.lake, self._current_path(table)) for table in winner.tables[:1])
                if all(other and other.run == self.run for other in others):
                    return
            commit = self._commit_making_current(main, winner)
            all_but_main = commit.copies[1:]
            journal.carry_out(self.lake, commit.model_copy(update={"copies": all_but_main}))
            followed = winner.run

    def _commit_making_current(self, main: str, footer: Footer) -> Commit:
        """Returns the commit that copies a run's tables from history/ to tables/, the main one first."""
        tables = [main, *footer.tables]
        copies = [(self.history_path(table, footer.run), self._current_path(table)) for table in tables]
        if main in ("sweeps", *COMPARISON_NAMES):
            return Commit(copies=copies)

        # An earlier run may have had tables that this one lacks, and a comparison holds for one run only.
        kept = {*tables, "sweeps"}
        for name in COMPARISON_NAMES:
            comparison = read_footer(self.lake, self._current_path(name))
            if comparison and comparison.follows == footer.run:
                kept |= {name, *comparison.tables}
        outdated = [self._current_path(table) for table in sorted(result_tables().keys() - kept)]
        return Commit(copies=copies, removals=[path for path in outdated if self.lake.exists(path)])

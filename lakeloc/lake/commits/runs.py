"""A run is a computation, named by its inputs; an attempt is one try at it, and one row of `runs`."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

import pyarrow as pa

from lakeloc import console
from lakeloc.errors import StorageError
from lakeloc.lake.commits import journal
from lakeloc.lake.commits.journal import Commit
from lakeloc.lake.fingerprints import digest, fingerprints, run_id
from lakeloc.lake.migrations.tables import upgrade_tables
from lakeloc.lake.records.footers import RunFacts, WorkOwners
from lakeloc.lake.records.registry import all_tables
from lakeloc.lake.records.schemas import RUNS
from lakeloc.lake.root import Lake
from lakeloc.storage.parquet import parquet_bytes
from lakeloc.version import __version__


class RunRow(RunFacts):
    """A row of `runs`, and what a pipeline returns."""

    run: str
    attempt: str
    parent_run: str | None
    kind: str
    status: str
    dataset: str | None = None
    dataset_version: int | None = None
    model: str | None = None
    model_version: int | None = None
    source: str | None = None
    spec: str
    lakeloc_version: str = __version__
    started_at: datetime
    finished_at: datetime
    warnings: list[str]
    error: str | None = None

    @property
    def dataset_reference(self) -> str:
        return f"{self.dataset}@v{self.dataset_version}"


def runs_table(rows: Iterable[RunRow]) -> pa.Table:
    return pa.Table.from_pylist([row.model_dump() for row in rows], all_tables()[RUNS].schema)


def _encoded(row: RunRow) -> bytes:
    return parquet_bytes(runs_table([row]))


class Attempt:
    """One try at a run, as a `with` block that ends by `succeed`. A failure is recorded with what was noted so far."""

    def __init__(self, lake: Lake, kind: str, spec: str, parent: "Attempt | None" = None, **columns: Any) -> None:
        started = datetime.now(UTC)
        self.lake = lake
        self.kind = kind
        self.id = f"{started:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
        self.fingerprint = digest(kind, spec)  # until the inputs are known
        self.run = run_id(self.fingerprint)
        self._path = f"tables/runs/{self.id}.parquet"
        self._is_committed = False
        self._warnings: list[str] = []
        self._noted = {"spec": spec, "started_at": started, "parent_run": parent and parent.run, **columns}

    def identify(self, *inputs: Any, force: bool = False) -> None:
        """Names the run after everything that decides its result. A forced run shares nothing with earlier ones."""
        self.fingerprint = fingerprints(self.kind, *inputs)[0]
        self.run = run_id(digest(self.fingerprint, self.id) if force else self.fingerprint)

    @property
    def work(self) -> str:
        """The folder of the run's unfinished work, which a later attempt resumes from."""
        return f"work/{self.run}"

    def begin_work(self) -> None:
        """Records whose the work folder is, so that `rm` and `clean` can tell."""
        owners = WorkOwners.model_validate({key: self._noted.get(key) for key in WorkOwners.model_fields})
        self.lake.write(f"{self.work}/owners.json", owners.encoded())

    def require_work(self) -> None:
        """Fails if `clean` has removed the work folder, and with it perhaps some of the data that was written."""
        if not self.lake.exists(f"{self.work}/owners.json"):
            raise StorageError("This job's unfinished work has been removed meanwhile. Run the command again.")

    def note(self, **columns: Any) -> None:
        """Sets columns of the attempt's row in `runs`."""
        self._noted |= columns

    def warn(self, messages: Iterable[str]) -> None:
        """Prints each warning once, and keeps it for the row in `runs`."""
        for message in messages:
            if message not in self._warnings:
                console.warn(message)
                self._warnings.append(message)

    def succeed(self, commit: Commit | None = None, **columns: Any) -> RunRow:
        """Records the attempt as succeeded. With a commit, the row in `runs` is a part of that."""
        row = self._row(status="succeeded", **columns)
        if commit is None:
            self.lake.write(self._path, _encoded(row))
            return row
        staged = journal.stage(self.lake, _encoded(row))
        commit = commit.model_copy(update={"copies": [*commit.copies, (staged, self._path)]})
        recorded = journal.record(self.lake, commit)
        self._is_committed = True
        journal.finish(self.lake, recorded, commit)
        return row

    def _row(self, **columns: Any) -> RunRow:
        identity = {"run": self.run, "attempt": self.id, "kind": self.kind, "warnings": self._warnings}
        return RunRow.model_validate(self._noted | identity | columns | {"finished_at": datetime.now(UTC)})

    def __enter__(self) -> Self:
        journal.require_recovered(self.lake)
        self.lake.require_create_only_writes()
        upgrade_tables(self.lake)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if error and not self._is_committed:
            cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
            with suppress(StorageError, OSError):  # the first fault is the one to tell
                self.lake.write(self._path, _encoded(self._row(status="failed", error=cause)))

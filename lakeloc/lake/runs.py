"""A run is a computation, named by its inputs; an attempt is one try at it, and one row of `runs`."""

import hashlib
import json
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

import pyarrow as pa

from lakeloc import __version__, console
from lakeloc.lake.root import Lake, parquet_bytes
from lakeloc.lake.schemas import RUNS

REVISION = 1  # a release that corrects a result raises it, so that reruns compute afresh


def digest(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:20]


class Attempt:
    """Records its row on leaving a `with` block, whether the work succeeded or failed."""

    def __init__(self, lake: Lake, kind: str, spec: str, *, parent: "Attempt | None" = None, **row: Any) -> None:
        started = datetime.now(UTC)
        self.lake, self.kind = lake, kind
        self.id = f"{started:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
        self.fingerprint = self.run = digest(kind, spec)  # until the inputs are known
        self.warnings: list[str] = []
        self.row = {"spec": spec, "started_at": started, "parent_run": parent and parent.run, **row}

    def identify(self, *inputs: Any, force: bool = False) -> None:
        """Names the run after everything that decides its result. A forced run shares nothing with earlier ones."""
        self.fingerprint = digest(self.kind, REVISION, inputs)
        self.run = digest(self.fingerprint, self.id) if force else self.fingerprint

    @property
    def work(self) -> str:
        return f"work/{self.run}"

    def begin_work(self) -> None:
        """Says whose the work folder is, so that removing a dataset or model takes it along."""
        owners = {key: self.row.get(key) for key in ("dataset", "dataset_version", "model", "model_version")}
        self.lake.write_json(f"{self.work}/owners.json", owners)

    def warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self.warnings:
                console.warn(message)
                self.warnings.append(message)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.row |= {
            "run": self.run,
            "attempt": self.id,
            "kind": self.kind,
            "status": "failed" if error else "succeeded",
            "lakeloc_version": __version__,
            "finished_at": datetime.now(UTC),
            "warnings": self.warnings,
            "error": "interrupted" if isinstance(error, KeyboardInterrupt) else error and (str(error) or repr(error)),
        }
        self.lake.write(f"tables/runs/{self.id}.parquet", parquet_bytes(pa.Table.from_pylist([self.row], RUNS)))

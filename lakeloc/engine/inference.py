"""Batch inference: each range of a source becomes one Parquet part in the run's work folder."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lakeloc import console
from lakeloc.contracts import Predictor, Source
from lakeloc.engine.resources import Placement
from lakeloc.engine.streaming import consume_all
from lakeloc.lake.root import Lake, parquet_bytes

_loaded: dict[str, Predictor] = {}  # in each worker process, the predictor of the run that it last served


@dataclass(frozen=True)
class _Pending:
    source: Source
    parts: list[tuple[str, Any]]

    def ranges(self) -> list[tuple[str, Any]]:
        return self.parts

    def read(self, part: tuple[str, Any]) -> tuple[str, Any]:
        return part[0], self.source.read(part[1])


@dataclass(frozen=True)
class _PartWriter:
    lake: Lake
    key: str
    load: Callable[[str], Predictor]
    gpu: bool

    def __call__(self, part: tuple[str, Any]) -> None:
        if self.key not in _loaded:
            import torch

            _loaded.clear()
            _loaded[self.key] = self.load("cuda" if self.gpu and torch.cuda.is_available() else "cpu")
        self.lake.write(part[0], parquet_bytes(_loaded[self.key](part[1])))


def predict_parts(
    lake: Lake,
    folder: str,
    source: Source,
    load: Callable[[str], Predictor],
    placement: Placement,
    most_tasks: int | None,
) -> list[str]:
    """Returns the parts' paths in order. Those that an earlier attempt finished are kept."""
    parts = [(f"{folder}/{number:06}.parquet", piece) for number, piece in enumerate(source.ranges())]
    finished = set(lake.files(folder))
    pending = _Pending(source, [part for part in parts if part[0] not in finished])
    if finished:
        console.say(f"Resuming: {len(finished):,} of {len(parts):,} parts are finished")
    writer = _PartWriter(lake, uuid.uuid4().hex, load, placement.gpu)
    with console.progress("Annotating (parts)") as update:
        results = consume_all(pending, writer, gpus=placement.workers if placement.gpu else 0, most_tasks=most_tasks)
        for done, _ in enumerate(results, start=len(finished) + 1):
            update(done, len(parts))
    return [path for path, _ in parts]

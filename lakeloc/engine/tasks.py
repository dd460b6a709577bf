"""The two kinds of work that a family hands to the engine: a training, and an annotation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from lakeloc.contracts import LoadPredictor, Stage, Worker
from lakeloc.lake.records.cards import ModelCard, Provenance
from lakeloc.lake.records.footers import RunFacts
from lakeloc.storage.parquet import read_parquet

if TYPE_CHECKING:
    import torch


PARTS_IN_A_PIECE = 4


def _read_parts(urls: Sequence[str]) -> pa.Table:
    return pa.concat_tables(map(read_parquet, urls), promote_options="default")


class TrainingTask(Protocol):
    """One model's training: its network, its stages, and what the finished model records."""

    def build(self) -> "torch.nn.Module":
        """Returns the untrained network, with every weight that a checkpoint must hold."""

    def stages(self, network: Any, worker: Worker) -> Iterator[Stage]:
        """Yields the stages of the training. Each is asked for once the one before it has finished."""

    def finish(self, last_stage: Any, provenance: Provenance) -> tuple[ModelCard, dict[str, pa.Table]]:
        """Returns the trained model's card and its tables. It is called on rank 0 only."""


@dataclass(frozen=True)
class Summary:
    """What a run's predictions add up to."""

    tables: dict[str, pa.Table]
    facts: RunFacts
    warnings: list[str]
    unknown_below: Sequence[float] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    """The family's own sentences on how the calls were made, by their subject."""


class Annotation(Protocol):
    """One model applied to one dataset. Its facts and warnings are those that are known before any work."""

    facts: RunFacts
    warnings: list[str]
    ranges: Sequence[Any]
    """The units of work. Each becomes one Parquet part."""
    read: Callable[[Any], pa.Table]
    """The function that reads one range as a block of data, in a task."""
    read_for_gpu: Callable[[Any], pa.Table] | None = None
    """One to use in its place if a GPU predicts, which does more so that the GPU's thread need not."""
    load: LoadPredictor
    operations: float = 0
    """About how many floating-point operations of the work a GPU would speed up."""
    tally: Callable[[pa.Table], pa.Table]
    """The function that sums up a part's rows for the driver, in the task that made them."""

    def add(self, sums: pa.Table) -> None:
        """Adds one part's tally to the driver's totals."""

    def pieces(self, part_urls: Sequence[str]) -> Iterator[Callable[[], pa.Table]]:
        """Yields functions that tasks call, each of which turns some finished parts into rows of the family's table."""
        for first in range(0, len(part_urls), PARTS_IN_A_PIECE):
            yield partial(_read_parts, part_urls[first : first + PARTS_IN_A_PIECE])

    def long_tables(self, part_urls: Sequence[str]) -> Mapping[str, Iterable[pa.Table]]:
        """Returns, in pieces, the run's other tables that may be too long for memory."""
        return {}

    def summarise(self) -> Summary:
        """Returns what all the tallies add up to."""

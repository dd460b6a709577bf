"""What a task reads of a stored dataset: the cells on the model's genes, and the columns that are passed on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.predictor import CALLS, NODE
from lakeloc.cells.annotating.voting import CLUSTER, joined_names
from lakeloc.cells.store.blocks import cell_columns
from lakeloc.cells.store.parts import read_cells, read_whole_index
from lakeloc.cells.store.records import CELL_ID, CellManifest, CellPart
from lakeloc.evaluation.splits import NAMES
from lakeloc.lake import storage
from lakeloc.lake.datasets import LABEL, Dataset, PartRows
from lakeloc.lake.parquet import read_range
from lakeloc.lake.root import Lake
from lakeloc.lake.schemas import NUMBER_MAP
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP, are_numbers, as_map, as_numbers

Pack = list[PartRows[CellPart]]
CELLS_IN_A_PACK, MOST_IN_A_PACK = 8192, 32


def packs(chosen: Iterable[PartRows[CellPart]]) -> list[Pack]:
    """Small files with the same genes share a task, since each task and each finished part has a cost of its own."""
    found: list[Pack] = []
    for own in chosen:
        last = found[-1] if found else []
        has_room = len(last) < MOST_IN_A_PACK and sum(each.part.n_rows for each in (*last, own)) <= CELLS_IN_A_PACK
        if (
            last
            and has_room
            and own.part.gene_list == last[-1].part.gene_list
            and own.part.source != last[-1].part.source
        ):
            last.append(own)
        else:
            found.append([own])
    return found


def number_columns(dataset: Dataset[CellManifest]) -> list[str]:
    if dataset.manifest.number_columns is not None:
        return dataset.manifest.number_columns
    first = read_whole_index(dataset.lake, dataset.manifest.parts[0])[:MOST_VALUES_IN_A_MAP]
    return [
        name for name in dataset.manifest.columns if name in first.column_names and are_numbers(first[name].to_pylist())
    ]


@dataclass(frozen=True)
class EarlierCalls:
    """A published result of the same model, on a version that shares some parts."""

    url: str
    first_rows: Mapping[str, int]
    """By the part's path."""
    nodes: pa.Table

    def of(self, own: PartRows[CellPart]) -> dict[str, pa.ChunkedArray]:
        first = self.first_rows[own.part.path]
        calls = read_range(self.url, "row", first, first + own.part.n_rows, [*CALLS, "resolved_type"])
        node = pc.index_in(calls["resolved_type"], self.nodes["resolved_type"]).cast(pa.int64())
        return {name: calls[name] for name in CALLS} | {NODE: node}


@dataclass(frozen=True)
class PackReader:
    lake: Lake
    positions: Mapping[str, np.ndarray]
    """Of each list's genes among the model's."""
    width: int
    obs: list[str]
    numbers: list[str]
    vote_by: list[str] = field(default_factory=list)
    earlier: EarlierCalls | None = None

    def _passed_on(self, own: PartRows[CellPart]) -> dict[str, pa.Array]:
        index = own.index(self.lake, [CELL_ID, LABEL, *self.obs, *self.vote_by])
        numbers = pa.table({CELL_ID: index[CELL_ID]} | {name: as_numbers(index[name]) for name in self.numbers})
        return {
            "row": own.first_row + own.rows.astype(np.int64),
            "cell_id": index[CELL_ID],
            "source": pa.repeat(own.part.source, index.num_rows),
            "split": pa.array(NAMES).take(own.codes),
            "true_type": index[LABEL],
            "obs": as_map(index, self.obs),
            "obs_numbers": as_map(numbers, self.numbers, NUMBER_MAP),
            **({CLUSTER: joined_names(index, self.vote_by)} if self.vote_by else {}),
        }

    def _values(self, own: PartRows[CellPart]) -> dict[str, pa.Array]:
        return cell_columns(read_cells(self.lake, own.part, own.rows), self.positions[own.part.gene_list], self.width)

    def is_done(self, pack: Pack) -> bool:
        return self.earlier is not None and all(own.part.path in self.earlier.first_rows for own in pack)

    def __call__(self, pack: Pack) -> pa.Table:
        rest = self.earlier.of if self.earlier and self.is_done(pack) else self._values
        halves = storage.at_once(
            self.lake.root, *(partial(read, own) for own in pack for read in (self._passed_on, rest))
        )
        return pa.concat_tables(
            pa.table(first | second) for first, second in zip(halves[::2], halves[1::2], strict=True)
        )

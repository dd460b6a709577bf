"""The pieces of the table: the tasks' rows in the dataset's order, with the columns that need all tasks' calls."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.batches import Batch
from lakeloc.cells.annotating.reading import MetadataReader
from lakeloc.cells.annotating.voting import ClusterVotes
from lakeloc.cells.store.parts import rows_of, with_columns
from lakeloc.engine.tasks import PARTS_IN_A_PIECE
from lakeloc.lake.records.schemas import TEXTS
from lakeloc.storage.parquet import read_parquet

ROWS_IN_A_PIECE = 100_000  # a part of a raw matrix has more
CALLS = pa.schema({"row": pa.int64(), "best_guess": pa.string()})


def plan_pieces(
    batches: Sequence[Batch],
    urls: Sequence[str],
    metadata: MetadataReader,
    lineages: dict[str, list[str]],
    votes: ClusterVotes | None,
) -> Iterator[Callable[[], pa.Table]]:
    """Yields the function that makes each piece. `urls` has the batches' files, in the order of their first rows."""
    starts, stops = np.array([batch.span for batch in batches]).T
    far_parents = [batch.far_parents for batch in batches]
    far_calls = _read_calls(np.unique(np.concatenate(far_parents)), batches, urls)

    n_cells = np.mean([batch.n_cells for batch in batches])
    n_batches = int(np.clip(ROWS_IN_A_PIECE // n_cells, 1, PARTS_IN_A_PIECE))
    for start, stop in pairwise([*starts[::n_batches], stops.max()]):
        own = np.flatnonzero((starts < stop) & (stops > start)).tolist()
        own_urls = [urls[number] for number in own]
        calls = rows_of(far_calls, np.unique(np.concatenate([far_parents[number] for number in own])))
        yield partial(_finish_piece, own_urls, start, stop, calls, metadata, lineages, votes)


def _read_calls(rows: np.ndarray, batches: Sequence[Batch], urls: Sequence[str]) -> pa.Table:
    """Reads the CALLS of some rows, which ascend, from the batches that can have them."""
    tables = [CALLS.empty_table()]
    for batch, url in zip(batches, urls, strict=True):
        first, stop = np.searchsorted(rows, batch.span)
        if first < stop:
            calls = read_parquet(url, CALLS.names).cast(CALLS)
            tables.append(calls.filter(np.isin(calls["row"], rows[first:stop])))
    return pa.concat_tables(tables).combine_chunks()


def _finish_piece(
    urls: Sequence[str],
    start: int,
    stop: int,
    far_calls: pa.Table,
    metadata: MetadataReader,
    lineages: dict[str, list[str]],
    votes: ClusterVotes | None,
) -> pa.Table:
    """Returns a range of the table's rows."""
    rows = pa.concat_tables(map(read_parquet, urls), promote_options="permissive")
    calls = pa.concat_tables([rows.select(CALLS.names).cast(CALLS), far_calls])
    numbers = rows["row"].to_numpy()
    if numbers[0] != start or numbers[-1] >= stop or (np.diff(numbers) < 0).any():  # a file that mixes its samples
        rows = rows.filter((start <= numbers) & (numbers < stop)).sort_by("row")

    of_types = pa.array(lineages.values(), TEXTS)
    columns = {
        "doublet_types": _doublet_types(rows, calls),
        "lineage": of_types.take(pc.index_in(rows["resolved_type"], pa.array(lineages, pa.string()))),
    }
    rows = with_columns(rows, columns | metadata.maps(rows)).drop_columns("metadata")
    return votes.voted(rows) if votes else rows


def _doublet_types(rows: pa.Table, calls: pa.Table) -> pa.ChunkedArray:
    """Returns for each doublet the two types that its likely parents were called, unless it has them already."""
    known = rows["doublet_types"].cast(TEXTS) if "doublet_types" in rows.column_names else pa.nulls(len(rows), TEXTS)
    doublets = rows.select(["row", "parents"]).filter(pc.greater(pc.list_value_length(rows["parents"]), 0))
    if not doublets.num_rows:
        return known

    parents = pc.list_flatten(doublets["parents"])
    names = rows_of(calls, parents.to_numpy())["best_guess"].fill_null("").to_numpy()
    types = []
    for of_doublet in names.reshape(doublets.num_rows, -1, 2).tolist():
        pairs = Counter(tuple(sorted(pair)) for pair in of_doublet)
        likeliest = max(pairs, key=lambda pair: (all(pair), len(set(pair)), pairs[pair]))
        types.append([name for name in likeliest if name])
    return pc.coalesce(known, pa.array(types, TEXTS).take(pc.index_in(rows["row"], doublets["row"])))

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
from lakeloc.cells.store.parts import with_columns
from lakeloc.engine.tasks import PARTS_IN_A_PIECE
from lakeloc.lake.records.schemas import TEXTS
from lakeloc.storage.parquet import read_parquet


def plan_pieces(
    batches: Sequence[Batch],
    urls: Sequence[str],
    metadata: MetadataReader,
    lineages: dict[str, list[str]],
    votes: ClusterVotes | None,
) -> Iterator[Callable[[], pa.Table]]:
    """Yields the function that makes each piece. `urls` has the batches' files, in the order of their first rows."""
    starts, stops = np.array([batch.span for batch in batches]).T

    def batches_within(start: int, stop: int) -> np.ndarray:
        return np.flatnonzero((starts < stop) & (stops > start))

    bounds = [*starts[::PARTS_IN_A_PIECE], stops.max()]
    for start, stop in pairwise(bounds):
        own = batches_within(start, stop)
        with_parents = np.unique(np.concatenate([own, *(batches_within(*batches[number].reach) for number in own)]))
        own_urls = [urls[number] for number in own]
        parent_urls = [urls[number] for number in with_parents]
        yield partial(_finish_piece, own_urls, start, stop, parent_urls, metadata, lineages, votes)


def _finish_piece(
    urls: Sequence[str],
    start: int,
    stop: int,
    parent_urls: Sequence[str],
    metadata: MetadataReader,
    lineages: dict[str, list[str]],
    votes: ClusterVotes | None,
) -> pa.Table:
    """Returns a range of the table's rows."""
    rows = pa.concat_tables(map(read_parquet, urls), promote_options="permissive")
    numbers = rows["row"].to_numpy()
    if numbers[0] != start or numbers[-1] >= stop or (np.diff(numbers) < 0).any():  # a file that mixes its samples
        rows = rows.filter((start <= numbers) & (numbers < stop)).sort_by("row")

    of_types = pa.array(lineages.values(), TEXTS)
    columns = {
        "doublet_types": _doublet_types(rows, parent_urls),
        "lineage": of_types.take(pc.index_in(rows["resolved_type"], pa.array(lineages, pa.string()))),
    }
    rows = with_columns(rows, columns | metadata.maps(rows)).drop_columns("metadata")
    return votes.voted(rows) if votes else rows


def _doublet_types(rows: pa.Table, parent_urls: Sequence[str]) -> pa.ChunkedArray:
    """Returns for each doublet the two types that its likely parents were called, unless it has them already."""
    known = rows["doublet_types"].cast(TEXTS) if "doublet_types" in rows.column_names else pa.nulls(len(rows), TEXTS)
    doublets = rows.select(["row", "parents"]).filter(pc.greater(pc.list_value_length(rows["parents"]), 0))
    if not doublets.num_rows:
        return known

    parents = pc.list_flatten(doublets["parents"])
    of_batches = (read_parquet(url, ["row", "best_guess"]) for url in parent_urls)
    calls = pa.concat_tables(batch.filter(pc.is_in(batch["row"], parents)) for batch in of_batches)
    names = calls["best_guess"].take(pc.index_in(parents, calls["row"])).fill_null("").to_numpy()
    types = []
    for of_doublet in names.reshape(doublets.num_rows, -1, 2).tolist():
        pairs = Counter(tuple(sorted(pair)) for pair in of_doublet)
        likeliest = max(pairs, key=lambda pair: (all(pair), len(set(pair)), pairs[pair]))
        types.append([name for name in likeliest if name])
    return pc.coalesce(known, pa.array(types, TEXTS).take(pc.index_in(rows["row"], doublets["row"])))

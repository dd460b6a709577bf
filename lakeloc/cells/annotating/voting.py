"""The majority label of each of the user's clusters."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

CLUSTER = "cluster"


def _clusters(rows: pa.Table, within: list[str]) -> pa.ChunkedArray:
    """Cluster 0 of one file is seldom cluster 0 of the next, so the columns `within` are a part of its name."""
    return pc.binary_join_element_wise(*(rows[name].cast(pa.string()) for name in (*within, CLUSTER)), "\0")


def majority_types(parts: Iterable[pa.Table], within: list[str]) -> dict[str, str]:
    """Ties go to the first name in the alphabet."""
    counts: Counter[tuple[str, str]] = Counter()
    for part in parts:
        rows = pa.table({CLUSTER: _clusters(part, within), "cell_type": part["cell_type"]})
        for row in rows.group_by([CLUSTER, "cell_type"]).aggregate([([], "count_all")]).drop_null().to_pylist():
            counts[row[CLUSTER], row["cell_type"]] += row["count_all"]
    return dict(sorted(counts, key=lambda pair: (-counts[pair], pair), reverse=True))


def voted(winners: dict[str, str], within: list[str], rows: pa.Table) -> pa.Table:
    positions = pc.index_in(_clusters(rows, within), pa.array(winners, pa.string()))
    return rows.append_column("voted_type", pa.array(winners.values(), pa.string()).take(positions))

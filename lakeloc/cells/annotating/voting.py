"""The majority label of each of the user's clusters."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

CLUSTER = "cluster"


def majority_types(parts: Iterable[pa.Table]) -> dict[str, str]:
    """Ties go to the first name in the alphabet."""
    counts: Counter[tuple[str, str]] = Counter()
    for rows in parts:
        for row in rows.group_by([CLUSTER, "cell_type"]).aggregate([([], "count_all")]).drop_null().to_pylist():
            counts[row[CLUSTER], row["cell_type"]] += row["count_all"]
    return dict(sorted(counts, key=lambda pair: (-counts[pair], pair), reverse=True))


def voted(winners: dict[str, str], rows: pa.Table) -> pa.Table:
    positions = pc.index_in(rows[CLUSTER], pa.array(winners, pa.string()))
    return rows.append_column("voted_type", pa.array(winners.values(), pa.string()).take(positions))

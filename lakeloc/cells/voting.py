"""The majority label of each of the user's clusters."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

CLUSTER = "cluster"


class Vote:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()

    def count(self, rows: pa.Table) -> None:
        for row in rows.group_by([CLUSTER, "cell_type"]).aggregate([([], "count_all")]).drop_null().to_pylist():
            self.counts[row[CLUSTER], row["cell_type"]] += row["count_all"]

    def winners(self, clusters: pa.ChunkedArray) -> pa.ChunkedArray:
        """Ties go to the first name in the alphabet."""
        winner: dict[str, str] = {}
        for (cluster, label), _ in sorted(self.counts.items(), key=lambda item: (-item[1], item[0])):
            winner.setdefault(cluster, label)
        return pa.array(winner.values(), pa.string()).take(pc.index_in(clusters, pa.array(winner, pa.string())))

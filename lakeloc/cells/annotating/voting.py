"""The majority label of each of the user's clusters."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

CLUSTER = "cluster"
SEPARATOR = " / "


def joined_names(rows: pa.Table, columns: Sequence[str]) -> pa.ChunkedArray:
    """Joins the values of several columns into one key for each row."""
    return pc.binary_join_element_wise(*(rows[name].cast(pa.string()) for name in columns), SEPARATOR)


class ClusterVotes:
    """Counts the calls in each cluster, and then gives each cell the commonest call of its cluster."""

    def __init__(self, within: list[str]) -> None:
        """Cluster 0 of one file is seldom cluster 0 of the next, so the columns `within` are a part of its name."""
        self.cluster_columns = [*within, CLUSTER]
        self.counts = Counter[tuple[str, str]]()

    def add(self, rows: pa.Table) -> None:
        """Counts a tally, whose rows each stand for `n` cells. A flagged cell votes for unknown."""
        votes = rows.select(["cell_type", "n"]).append_column(CLUSTER, joined_names(rows, self.cluster_columns))
        for row in votes.group_by([CLUSTER, "cell_type"]).aggregate([("n", "sum")]).drop_null().to_pylist():
            self.counts[row[CLUSTER], row["cell_type"]] += row["n_sum"]

    @cached_property
    def _winners(self) -> tuple[pa.Array, pa.Array]:
        """The clusters, and the type that wins each. Ties go to the first name in the alphabet."""
        winners_last = sorted(self.counts, key=lambda pair: (-self.counts[pair], pair), reverse=True)
        winners = dict(winners_last)
        return pa.array(winners, pa.string()), pa.array(winners.values(), pa.string())

    def voted(self, rows: pa.Table) -> pa.Table:
        """Returns the rows with the column `voted_type`, which is null for a barcode that is no good cell."""
        clusters, types = self._winners
        positions = pc.index_in(joined_names(rows, self.cluster_columns), clusters)
        return rows.append_column("voted_type", pc.if_else(rows["cell_type"].is_valid(), types.take(positions), None))

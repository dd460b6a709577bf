"""How many cells of each type each sample has."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from lakeloc.cells.analysis.counting import Group, TypeCounter, group_columns
from lakeloc.cells.store.sample_names import SAMPLE

COUNT_COLUMNS = ("cell_type", "n", "fraction", "broad_type")


def composition(counter: TypeCounter, by: Sequence[str], where: Sequence[str] = ()) -> pa.Table:
    """Returns the number and the fraction of each type in each group. Every group lists every type, and unknown."""
    columns = group_columns(counter.predictions, by, "--by")
    counts = counter.count(columns, where)
    totals = Counter[Group]()
    counted = set()
    for (*values, name), n in counts.items():
        if name is not None:
            totals[tuple(values)] += n
            counted.add(name)

    if SAMPLE in columns:  # a pool's unassigned cells are no sample
        unassigned = [group for group in totals if group[columns.index(SAMPLE)] is None]
        counter.leave_out_ungrouped(sum(map(totals.pop, unassigned)), [SAMPLE])

    types = counter.in_order(counted)
    rows = []
    for group in sorted(totals, key=lambda group: [value or "" for value in group]):
        for name in types:
            n = counts[*group, name]
            rows.append((*group, name, n, n / totals[group], counter.broad_type_of(name)))

    header = [f"obs_{name}" if name in COUNT_COLUMNS else name for name in columns]
    table = {}
    for position, name in enumerate([*header, *COUNT_COLUMNS]):
        table[name] = [row[position] for row in rows]
    return pa.table(table)

"""How many cells of each type each sample has."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.store.records import CellManifest
from lakeloc.contracts import InputError
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP

UNKNOWN = "unknown"


def composition(predictions: Predictions[CellManifest], by: Sequence[str]) -> pa.Table:
    """Every group has a row for every type, and one for unknown cells. Empty barcodes are not cells."""
    predictions.require_family("cells", "A composition")
    dataset = predictions.dataset
    columns = list(dict.fromkeys(dataset.column(name, "--by") for name in by))
    if many := [name for name in columns if name not in dataset.manifest.map_columns]:
        cause = f"{many[0]} has more than {MOST_VALUES_IN_A_MAP:,} values in {dataset}."
        raise InputError(f"{cause} Give --by a column of groups.")
    counts: Counter[tuple[tuple[str | None, ...], str]] = Counter()
    for rows in predictions.batches(["cell_type", "is_unknown", *(["obs"] if columns else [])]):
        rows = rows.filter(rows["cell_type"].is_valid())
        keys = [pc.map_lookup(rows["obs"], name, "first") for name in columns]
        keys.append(pc.if_else(rows["is_unknown"], UNKNOWN, rows["cell_type"]))
        names = [str(position) for position in range(len(keys))]
        for row in pa.table(keys, names).group_by(names).aggregate([([], "count_all")]).to_pylist():
            counts[tuple(row[name] for name in names[:-1]), row[names[-1]]] += row["count_all"]
    totals: Counter[tuple[str | None, ...]] = Counter()
    for (group, _), n in counts.items():
        totals[group] += n
    types = [*sorted({label for _, label in counts} - {UNKNOWN}), UNKNOWN]
    groups = sorted(totals, key=lambda group: [value or "" for value in group])
    table = [(*key, label, counts[key, label], counts[key, label] / totals[key]) for key in groups for label in types]
    own = ["cell_type", "n", "fraction"]
    names = [*(f"obs_{name}" if name in own else name for name in columns), *own]
    return pa.table({name: [row[position] for row in table] for position, name in enumerate(names)})

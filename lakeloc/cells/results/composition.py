"""How many cells of each type each sample has."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.results.levels import OTHER, UNKNOWN, Level
from lakeloc.cells.store.records import CellManifest
from lakeloc.contracts import InputError
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP

Group = tuple[str | None, ...]


def group_columns(predictions: Predictions[CellManifest], names: Sequence[str], flag: str) -> list[str]:
    dataset = predictions.dataset
    columns = list(dict.fromkeys(dataset.column(name, flag) for name in names))
    if many := [name for name in columns if name not in dataset.manifest.map_columns]:
        cause = f"{many[0]} has more than {MOST_VALUES_IN_A_MAP:,} values in {dataset}."
        raise InputError(f"{cause} Give {flag} a column of groups.")
    return columns


class TypeNames:
    """The name under which each cell is counted: its type, or the term of a level."""

    def __init__(
        self, predictions: Predictions[CellManifest], level: Sequence[str] = (), count: str = "cell_type"
    ) -> None:
        if level and count == "voted_type":
            raise InputError("--level counts the resolved types. Leave out --count.")
        self.count = "resolved_type" if level else count
        self.columns = list(
            dict.fromkeys(["cell_type", "is_unknown", self.count, *(["resolved_type_id"] if level else [])])
        )
        self.level, self.listed = None, list[str]()
        types = [] if self.count == "cell_type" else self._found(predictions)
        if level:
            self.level = Level(level, types)
            self.listed = list(self.level.ids)

    def _found(self, predictions: Predictions[CellManifest]) -> list[str]:
        types: set[str] = set()
        for rows in predictions.batches([self.count]):
            types.update(pc.unique(rows[self.count]).drop_null().to_pylist())
        if not types and predictions.footer.row.unknown_fraction != 1:
            command = f"lakeloc annotate {predictions.dataset} --model {predictions.publication.model}"
            flag = " --vote-by COLUMN" if self.count == "voted_type" else ""
            raise InputError(f"This result has no {self.count}. Run `{command}{flag}` first.")
        return sorted(types)

    def __call__(self, rows: pa.Table) -> pa.ChunkedArray:
        """Null for an empty barcode, which is no cell."""
        if self.level:
            types = rows.group_by(["resolved_type", "resolved_type_id"]).aggregate([])
            placed = pa.array(map(self.level.of, *(column.to_pylist() for column in types.columns)), pa.string())
            names = placed.take(pc.index_in(rows["resolved_type"], types["resolved_type"]))
        elif self.count != "cell_type":
            names = rows[self.count].fill_null(UNKNOWN)
        else:
            names = pc.if_else(rows["is_unknown"], UNKNOWN, rows["cell_type"])
        return pc.if_else(rows["cell_type"].is_valid(), names, None)

    def in_order(self, found: set[str]) -> list[str]:
        last = [*([OTHER] if self.level and OTHER in found else []), UNKNOWN]
        return [*(self.listed or sorted(found - set(last))), *last]


def count_types(
    predictions: Predictions[CellManifest], columns: Sequence[str], names: TypeNames, where: Sequence[str] = ()
) -> Counter[tuple[Group, str]]:
    counts: Counter[tuple[Group, str]] = Counter()
    for rows in predictions.selected([*names.columns, *(["obs"] if columns else [])], where):
        keys = [*(pc.map_lookup(rows["obs"], name, "first") for name in columns), names(rows)]
        table = pa.table(keys, list(map(str, range(len(keys))))).filter(keys[-1].is_valid())
        for row in table.group_by(table.column_names).aggregate([([], "count_all")]).to_pylist():
            *group, name, n = (row[key] for key in (*table.column_names, "count_all"))
            counts[tuple(group), name] += n
    return counts


def composition(
    predictions: Predictions[CellManifest],
    by: Sequence[str],
    level: Sequence[str] = (),
    count: str = "cell_type",
    where: Sequence[str] = (),
) -> pa.Table:
    """Every group has a row for every type, and one for unknown cells."""
    predictions.require_family("cells", "A composition")
    columns, names = group_columns(predictions, by, "--by"), TypeNames(predictions, level, count)
    counts, totals = count_types(predictions, columns, names, where), Counter[Group]()
    for (group, _), n in counts.items():
        totals[group] += n
    types = names.in_order({label for _, label in counts})
    groups = sorted(totals, key=lambda group: [value or "" for value in group])
    table = [(*key, label, counts[key, label], counts[key, label] / totals[key]) for key in groups for label in types]
    own = ["cell_type", "n", "fraction"]
    header = [*(f"obs_{name}" if name in own else name for name in columns), *own]
    return pa.table({name: [row[position] for row in table] for position, name in enumerate(header)})

"""The name under which each cell is counted, and an account of every cell that is corrected or left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.cells.results.bad_cells import BadCells
from lakeloc.cells.results.levels import OTHER, Level
from lakeloc.cells.results.options import CountOptions
from lakeloc.cells.store.labels import UNKNOWN, is_ok
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CORRECTIONS_NOTE, QUALITY_NOTE, CellManifest
from lakeloc.cells.taxonomy import ontology
from lakeloc.errors import InputError, short_list
from lakeloc.results.predictions import RESULT, Predictions
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP

NAME = "lakeloc:name"
"""The column in which `TypeCounter.named_cells` has each cell's name."""
CALL_COLUMNS = ("row", "cell_type", "best_guess", "is_unknown", "final_type", "is_corrected", "quality")


def group_columns(predictions: Predictions[CellManifest], names: Sequence[str], flag: str) -> list[str]:
    """Finds the metadata columns that a user typed, and refuses those with too many values to be groups."""
    dataset = predictions.dataset
    columns = list(dict.fromkeys(dataset.column(name, flag) for name in names if name))
    for column in columns:
        if column not in dataset.manifest.map_columns:
            cause = f"{column} has more than {MOST_VALUES_IN_A_MAP:,} values in {dataset}."
            raise InputError(f"{cause} Give {flag} a column of groups.")
    return columns


def _as_if_good(rows: pa.Table) -> pa.Table:
    """Returns predictions in which the barcodes that are no good cells have the types that they would have had."""
    calls = pc.if_else(pc.and_(rows["is_unknown"], rows["best_guess"].is_valid()), UNKNOWN, rows["best_guess"])
    return with_columns(rows, {"cell_type": calls, "final_type": pc.coalesce(rows["final_type"], calls)})


def count_corrected(predictions: Predictions[CellManifest]) -> int:
    """Counts the cells of a result whose label a user has corrected."""
    return sum(pc.sum(rows["is_corrected"], min_count=0).as_py() for rows in predictions.batches(["is_corrected"]))


class TypeCounter:
    """Names the cells of a result for one count: by a column of types, or by the terms of a level."""

    def __init__(self, predictions: Predictions[CellManifest], options: CountOptions | None = None) -> None:
        options = options or CountOptions()
        level = options.level
        count = options.count
        if level and count == "voted_type":
            raise InputError("--level counts the resolved types. Leave out --count.")
        self.predictions = predictions
        self.uses_corrections = count == "final_type"
        self.counted_column = "resolved_type" if level else count
        self.columns = list(dict.fromkeys([*CALL_COLUMNS, self.counted_column]))
        self.keeps_bad_cells = not options.quality
        self.left_out = BadCells(predictions.dataset)
        self.n_cells = Counter[str]()
        self.warnings: list[str] = []

        types = self._filled_types() if self.counted_column in ("voted_type", "resolved_type") else []
        self.level = Level(level, types) if level else None
        if self.level:
            self.columns.append("resolved_type_id")
            self._place = cache(self.level.place)
            self._tissue = ontology.tissue_of([*types, *self.level.ids])

    def _filled_types(self) -> list[str]:
        """Returns the counted column's values and the corrections. Refuses a result in which it was never filled."""
        predictions = self.predictions
        types: set[str] = set()
        corrections: set[str] = set()
        for rows in predictions.batches([self.counted_column, "final_type", "is_corrected"]):
            types.update(pc.unique(rows[self.counted_column]).drop_null().to_pylist())
            corrections.update(pc.unique(rows["final_type"].filter(rows["is_corrected"])).to_pylist())
        if not types and predictions.footer.row.unknown_fraction != 1:
            command = f"lakeloc annotate {predictions.dataset} --model {predictions.publication.model}"
            flag = " --vote-by COLUMN" if self.counted_column == "voted_type" else ""
            raise InputError(f"This result has no {self.counted_column}. Run `{command}{flag}` first.")
        return sorted(types | corrections)

    def named_cells(self, more_columns: Sequence[str], where: Sequence[str]) -> Iterator[pa.Table]:
        """Yields the cells that meet the conditions, with the column NAME. Only good cells count.

        A condition on `quality` says which are wanted instead. A barcode with none of the model's genes never is.
        """
        on_quality = (condition.column == f"{RESULT}quality" for condition in self.predictions.conditions(where))
        keeps_bad_cells = self.keeps_bad_cells or any(on_quality)
        for rows in self.predictions.selected([*self.columns, *more_columns], where):
            if keeps_bad_cells:
                rows = _as_if_good(rows)
            else:
                self.left_out.add(rows.filter(rows["final_type"].is_null()))
                rows = rows.filter(pc.or_(is_ok(rows), rows["final_type"].is_valid()))
            cells = rows.filter(rows["final_type"].is_valid())
            self.n_cells["empty"] += rows.num_rows - cells.num_rows
            self.n_cells["corrected"] += pc.sum(cells["is_corrected"], min_count=0).as_py()
            yield cells.append_column(NAME, self._names(cells))

    def _names(self, cells: pa.Table) -> pa.ChunkedArray:
        if self.level:
            return self._names_at_level(cells)
        if self.counted_column == "resolved_type":
            return cells["resolved_type"].fill_null(UNKNOWN)
        if self.counted_column == "voted_type":
            self.n_cells["without a cluster"] += cells["voted_type"].null_count
            return pc.coalesce(cells["voted_type"], cells["cell_type"], cells["final_type"])
        return cells["final_type"] if self.uses_corrections else cells["cell_type"].fill_null(UNKNOWN)

    def _names_at_level(self, cells: pa.Table) -> pa.ChunkedArray:
        types = cells.group_by(["resolved_type", "resolved_type_id"]).aggregate([])
        placed = map(self._place, types["resolved_type"].to_pylist(), types["resolved_type_id"].to_pylist())
        names = pa.array(placed, pa.string()).take(pc.index_in(cells["resolved_type"], types["resolved_type"]))
        if not self.uses_corrections:
            return names

        is_corrected = cells["is_corrected"].fill_null(False)
        corrections = pc.unique(cells["final_type"].filter(is_corrected))
        placed_corrections = pa.array(map(self._place_correction, corrections.to_pylist()), pa.string())
        return pc.if_else(is_corrected, placed_corrections.take(pc.index_in(cells["final_type"], corrections)), names)

    def _place_correction(self, name: str) -> str:
        """Returns the level's term for a label that the user wrote. One that is no known term may lie under any."""
        assert self.level
        term_id, _ = ontology.match(name, self._tissue)
        if term_id or name in self.level.ids:
            return self._place(name, term_id)
        warning = f"the correction {name!r} is no term of the Cell Ontology, so --level counts it as unknown."
        if name != UNKNOWN and warning not in self.warnings:
            self.warnings.append(warning)
        return UNKNOWN

    def in_order(self, counted: set[str]) -> list[str]:
        """Returns the names to list: a level's terms as typed, or else the types by name; then other and unknown."""
        if not self.level:
            return [*sorted(counted - {UNKNOWN}), UNKNOWN]
        return [*self.level.ids, *({OTHER} & counted), UNKNOWN]

    def leave_out_ungrouped(self, n_cells: int, columns: Sequence[str]) -> None:
        """Notes the cells that are in no group, since they lack a value in one of these columns."""
        if n_cells:
            self.warnings.append(f"{n_cells:,} cells lack a value in one of {short_list(columns)}, and are left out.")

    def notes(self, sample_column: str | None = None) -> dict[str, str]:
        """Returns the sentences on the bad cells that were left out and on the corrections, if there are any."""
        notes = {}
        if self.left_out.rows:
            notes[QUALITY_NOTE] = self.left_out.sentence(sample_column)
        n_corrected = self.n_cells["corrected"]
        if n_corrected:
            how = "their corrections" if self.uses_corrections else "the model's calls, and not by their corrections"
            notes[CORRECTIONS_NOTE] = f"{n_corrected:,} corrected cells were counted by {how}."
        return notes

    def all_warnings(self) -> list[str]:
        """Says how many cells are not in the count or not as asked for, and why."""
        predictions = self.predictions
        warnings = list(self.warnings)
        n_not_annotated = predictions.dataset.manifest.n_rows - (predictions.footer.row.n_rows or 0)
        if n_not_annotated:
            warnings.append(f"{n_not_annotated:,} cells are left out, since `annotate --where` gave them no label.")
        if self.n_cells["empty"]:
            warnings.append(f"{self.n_cells['empty']:,} barcodes are left out, with no count in the model's genes.")
        if self.n_cells["without a cluster"]:
            n_unvoted = self.n_cells["without a cluster"]
            warnings.append(f"{n_unvoted:,} cells had no cluster to vote in, and are counted by their own calls.")
        return warnings

    def report(self, by: Sequence[str] = ()) -> None:
        """Prints the notes and the warnings. Without a column of samples, the first of `by` stands in."""
        sample_column = self.predictions.dataset.manifest.sample_column
        stand_in = next(iter(group_columns(self.predictions, by, "--by")), None)
        for note in self.notes(sample_column or stand_in).values():
            console.say(note)
        console.warn(*self.all_warnings())

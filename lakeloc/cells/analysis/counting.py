"""The name under which each cell is counted, and an account of every barcode that is corrected or left out."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.cells.analysis.levels import OTHER, TOO_COARSE, Level
from lakeloc.cells.analysis.options import CountOptions
from lakeloc.cells.store.labels import MALIGNANT, MALIGNANT_ID, UNKNOWN, is_ok
from lakeloc.cells.store.records import CORRECTIONS_NOTE, QUALITIES, QUALITY_NOTE, CellCard, CellManifest
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.cells.taxonomy import lineages, ontology
from lakeloc.errors import InputError, short_list
from lakeloc.results.predictions import RESULT, Predictions
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP, in_one_unicode_form

NAME = "lakeloc:name"
"""The column in which `TypeCounter.named_rows` has the name that each cell is counted under."""
TOTAL_NOTE = "total"
SAMPLES_NAMED = 40

Group = tuple[str | None, ...]
"""A value of each of the columns that cells are grouped by."""


def group_columns(predictions: Predictions[CellManifest], names: Sequence[str], flag: str) -> list[str]:
    """Finds the columns that a user typed, and refuses those with too many values to be groups."""
    dataset = predictions.dataset
    columns = list(dict.fromkeys(predictions.column(name, flag) for name in names if name))
    for column in columns:
        if column not in (SAMPLE, *dataset.manifest.map_columns):
            cause = f"{column} has more than {MOST_VALUES_IN_A_MAP:,} values in {dataset}."
            raise InputError(f"{cause} Give {flag} a column of groups.")
    return columns


def group_keys(rows: pa.Table, columns: Sequence[str]) -> list[pa.ChunkedArray]:
    """Returns some predictions' values in these columns: the table's own `sample`, and else the metadata's."""
    keys = [rows[SAMPLE] if name == SAMPLE else pc.map_lookup(rows["obs"], name, "first") for name in columns]
    return list(map(in_one_unicode_form, keys))


def count_rows(columns: Sequence[pa.ChunkedArray]) -> Counter[Group]:
    """Counts the rows that have each combination of values."""
    table = pa.table(columns, list(map(str, range(len(columns)))))
    counted = table.group_by(table.column_names).aggregate([([], "count_all")]).to_pydict()
    combinations = zip(*(counted[name] for name in table.column_names), strict=True)
    return Counter(dict(zip(combinations, counted["count_all"], strict=True)))


def count_corrected(predictions: Predictions[CellManifest]) -> int:
    """Counts the cells of a result whose label a user has corrected."""
    return sum(pc.sum(rows["is_corrected"], min_count=0).as_py() for rows in predictions.batches(["is_corrected"]))


def _renamed(names: pa.ChunkedArray, rename: Callable[[str], str]) -> pa.ChunkedArray:
    """Applies a function to each distinct name. Nulls stay."""
    distinct = pc.unique(names).drop_null()
    return pa.array(map(rename, distinct.to_pylist()), pa.string()).take(pc.index_in(names, distinct))


class TypeCounter:
    """Names the cells of a result for one count: by a column of types, or by the terms of a level."""

    def __init__(self, predictions: Predictions[CellManifest], options: CountOptions | None = None) -> None:
        self.predictions = predictions
        self.options = options or CountOptions()
        self.column = self.options.count
        self.card: CellCard | None = None
        with suppress(InputError):  # a result of an earlier release may have outlived its model
            self.card = predictions.model().card
        if self.options.level and self.column == "broad_type":
            raise InputError("--level and --count broad_type each choose the names to count under. Leave out one.")
        self.n_cells = Counter[str]()
        self.left_out = Counter[Group]()
        """The barcodes that are no good cells, by their sample and their quality."""
        self.samples: set[str] = set()
        self.warnings: list[str] = []

        self.terms = self._read_terms()
        """The term of each type, or None."""
        self.level = Level(self.options.level, list(self.terms)) if self.options.level else None
        self._place = cache(self._place_at_level)

    def _read_terms(self) -> dict[str, str | None]:
        """Returns the term of each type in the result. Refuses a result in which the counted column is not filled."""
        predictions = self.predictions
        named_by = "resolved_type" if self.column == "resolved_type" else "best_guess"
        terms: dict[str, str | None] = dict(self.card.label_ids) if self.card else {}
        corrections = set()
        is_filled = self.column not in ("voted_type", "resolved_type") or predictions.footer.row.unknown_fraction == 1
        columns = {named_by, f"{named_by}_id", self.column, "final_type", "is_corrected", "is_malignant"}
        for rows in predictions.batches(list(columns)):
            pairs = count_rows([rows[named_by], rows[f"{named_by}_id"]])
            terms |= {name: term_id for name, term_id in pairs if name}
            if pc.any(rows["is_malignant"]).as_py():
                terms[MALIGNANT] = MALIGNANT_ID
            corrections.update(pc.unique(rows["final_type"].filter(rows["is_corrected"])).to_pylist())
            is_filled |= rows[self.column].null_count < rows.num_rows
        if not is_filled:
            command = f"lakeloc annotate {predictions.dataset} --model {predictions.publication.model}"
            flag = " --vote-by COLUMN" if self.column == "voted_type" else ""
            raise InputError(f"This result has no {self.column}. Run `{command}{flag}` first.")

        self._users_own = corrections - {None, UNKNOWN, *terms}
        of_corrections = ontology.ids_of(self._users_own, predictions.dataset.manifest.ontology_ids, beside=terms)
        return terms | {name: of_corrections.get(name) for name in self._users_own}

    def term_of(self, name: str) -> str | None:
        """Returns the term of a name that cells are counted under."""
        return (self.level.ids if self.level else self.terms).get(name)

    def broad_type_of(self, name: str) -> str:
        """Returns the broad type of a name that cells are counted under."""
        return lineages.broad_type(name, self.term_of(name))

    def keeps_bad_cells(self, where: Sequence[str]) -> bool:
        """Whether barcodes that are no good cells count. A condition on `quality` says itself which are wanted."""
        on_quality = (condition.column == f"{RESULT}quality" for condition in self.predictions.conditions(where))
        return not self.options.quality or any(on_quality)

    def named_rows(self, more_columns: Sequence[str], where: Sequence[str]) -> Iterator[pa.Table]:
        """Yields the rows that meet the conditions, with the column NAME. It is null for those that do not count."""
        keeps_bad_cells = self.keeps_bad_cells(where)
        columns = ["row", SAMPLE, "quality", "best_guess", "is_unknown", "final_type", "is_corrected", self.column]
        for rows in self.predictions.selected(list(dict.fromkeys([*columns, *more_columns])), where):
            rows = rows.append_column(NAME, self._names(rows, keeps_bad_cells))
            self._account_for(rows)
            yield rows

    def _names(self, rows: pa.Table, keeps_bad_cells: bool) -> pa.ChunkedArray:
        """Returns each row's name. For a barcode that counts and has no answer, the best guess stands in."""
        is_counted = rows["final_type"].is_valid()
        if keeps_bad_cells:
            is_counted = pc.or_(is_counted, rows["best_guess"].is_valid())
        calls = pc.if_else(rows["is_unknown"], UNKNOWN, rows["best_guess"])

        if self.column == "resolved_type":
            names = rows["resolved_type"].fill_null(UNKNOWN)
        elif self.column == "broad_type":
            names = pc.coalesce(rows["broad_type"], _renamed(calls, self.broad_type_of))
        else:
            names = pc.coalesce(rows[self.column], calls)
        names = pc.if_else(is_counted, names, None)
        return _renamed(names, self._place) if self.level else names

    def _place_at_level(self, name: str) -> str:
        """Returns the level's name for a type. A correction that is no known term may lie under any."""
        assert self.level
        term_id = self.terms.get(name)
        if name in self._users_own and not term_id and name not in self.level.ids:
            cause = f"the correction {name!r} is no term of the Cell Ontology"
            self.warnings.append(f"{cause}, so --level counts it as unknown.")
            return UNKNOWN
        return self.level.place(name, term_id)

    def _account_for(self, rows: pa.Table) -> None:
        """Adds some named rows to the totals that the notes and the warnings give."""
        cells = rows.filter(rows[NAME].is_valid())
        self.n_cells["counted"] += cells.num_rows
        self.n_cells["corrected"] += pc.sum(cells["is_corrected"], min_count=0).as_py()
        is_bad = pc.and_(pc.invert(is_ok(cells)), pc.invert(cells["is_corrected"].fill_null(False)))
        self.n_cells["bad"] += pc.sum(is_bad, min_count=0).as_py()
        if self.column == "voted_type":
            self.n_cells["without a cluster"] += cells["voted_type"].null_count

        others = rows.filter(rows[NAME].is_null())
        bad = others.filter(pc.invert(is_ok(others)))
        self.left_out += count_rows([bad[SAMPLE], bad["quality"]])
        self.n_cells["without a call"] += others.num_rows - bad.num_rows
        self.samples.update(pc.unique(rows[SAMPLE]).to_pylist())

    def count(self, columns: Sequence[str], where: Sequence[str] = ()) -> Counter[Group]:
        """Counts the rows by their values in the columns, and then by their name, which is None if they have none."""
        counts = Counter[Group]()
        for rows in self.named_rows(["obs"] if set(columns) - {SAMPLE} else [], where):
            counts += count_rows([*group_keys(rows, columns), rows[NAME]])
        return counts

    def in_order(self, counted: Collection[str]) -> list[str]:
        """Returns the names to list: a level's terms as typed, or else the types by lineage; then unknown."""
        if self.level:
            return [*self.level.ids, *(name for name in (OTHER, TOO_COARSE) if name in counted), UNKNOWN]
        return [*sorted(set(counted) - {UNKNOWN}, key=lambda name: (self.broad_type_of(name), name)), UNKNOWN]

    def leave_out_ungrouped(self, n_cells: int, columns: Sequence[str]) -> None:
        """Notes the cells that are in no group, since they lack a value in one of these columns."""
        self.n_cells["counted"] -= n_cells
        if n_cells:
            self.warnings.append(f"{n_cells:,} cells lack a value in one of {short_list(columns)}, and are left out.")

    def notes(self) -> dict[str, str]:
        """Returns the sentences on how many cells were counted, which barcodes were not, and the corrections."""
        what = "barcodes of any quality" if self.n_cells["bad"] else "good cells"
        notes = {TOTAL_NOTE: f"The counts are of {self.n_cells['counted']:,} {what}, the unknown ones included."}
        if self.left_out:
            notes[QUALITY_NOTE] = self._sentence_on_quality()
        if n_corrected := self.n_cells["corrected"]:
            uses_corrections = self.column in ("final_type", "broad_type")
            how = "their corrections" if uses_corrections else "the model's calls, and not by their corrections"
            notes[CORRECTIONS_NOTE] = f"{n_corrected:,} corrected cells were counted by {how}."
        return notes

    def _sentence_on_quality(self) -> str:
        """Says how many barcodes were left out, of which quality, and in which samples."""
        n_of_sample = Counter[str | None]()
        n_of_quality = Counter[str | None]()
        for (sample, quality), n in self.left_out.items():
            n_of_sample[sample] += n
            n_of_quality[quality] += n
        kinds = ", ".join(f"{n_of_quality[name]:,} {name}" for name in QUALITIES if n_of_quality[name])
        n_left_out = self.left_out.total()
        sentence = f"{n_left_out:,} barcodes were left out for their quality ({kinds})"
        if n_left_out == 1:
            sentence = f"One barcode was left out for its quality ({kinds})"
        if len(self.samples) == 1:
            return f"{sentence}."
        of_samples = (f"{n:,} in {sample or 'no sample'}" for sample, n in n_of_sample.most_common())
        return f"{sentence}: {short_list(of_samples, SAMPLES_NAMED)}."

    def all_warnings(self) -> list[str]:
        """Says how many cells are not in the count or not as asked for, and why."""
        predictions = self.predictions
        warnings = list(self.warnings)
        if n_unlabelled := predictions.dataset.manifest.n_rows - (predictions.footer.row.n_rows or 0):
            warnings.append(f"{n_unlabelled:,} cells are left out, since `annotate --where` gave them no label.")
        if n_empty := self.n_cells["without a call"]:
            warnings.append(f"{n_empty:,} barcodes are left out, with no count in the model's genes.")
        if n_unvoted := self.n_cells["without a cluster"]:
            warnings.append(f"{n_unvoted:,} cells had no cluster to vote in, and are counted by their own calls.")
        return warnings

    def report(self) -> None:
        """Prints the notes and the warnings."""
        for note in self.notes().values():
            console.say(note)
        console.warn(*self.all_warnings())

"""Joining a table of labels to a file's cells, by position or by id."""

from collections import Counter
from collections.abc import Sequence
from copy import copy

import numpy as np
import pandas as pd

from lakeloc.cells.ingest.atlas_labels import BEYOND_CHANCE, TableSamples
from lakeloc.cells.ingest.cell_ids import SPELLINGS, barcode_in, match_ids, sample_prefix
from lakeloc.cells.store.sample_names import RUN_COLUMNS
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import column_key
from lakeloc.tabular.sampling import evenly_spaced
from lakeloc.tabular.sheets import read_sheet

IDS_TO_FIND_THE_COLUMN = 20_000


class LabelTable:
    """A table with a row for each cell, which may serve several files."""

    def __init__(self, url: str, wanted_label: str | None, *, is_published: bool = False) -> None:
        self.sheet = read_sheet(url, expect=wanted_label, is_published=is_published)
        self.rows = self.sheet.rows
        self.is_matched = np.zeros(len(self.rows), bool)
        """For each row, whether a cell of any file so far has been joined to it."""

        self.id_column: str | None = None
        self.sample_column = self.sheet.find_column(*RUN_COLUMNS)
        self.atlas_samples: TableSamples | None = None
        if is_published:
            if mca_ids := self.sheet.find_column("Cell.name"):
                self.atlas_samples = TableSamples(self.rows[mca_ids])
            self.id_column = self.sheet.find_column("Cell.name", "Cell_id")
            self.sample_column = self.sample_column or self.sheet.find_column("Batch")
        if self.sample_column:
            self.rows[self.sample_column] = self.sheet.keys[self.sample_column]

    def unused(self) -> "LabelTable":
        """Returns the table as it was read, for a task that shares it with others."""
        table = copy(self)
        table.is_matched = np.zeros(len(self.rows), bool)
        return table

    def join_by_position(self, ids: Sequence[str], file: str) -> np.ndarray:
        """Returns each cell's row, for a table that lists all the file's cells in order."""
        if len(ids) != len(self.rows):
            raise InputError(
                f"{self.sheet.url} has {len(self.rows):,} rows and {file} {len(ids):,} cells, so they cannot be "
                "joined by position. Use the table that belongs to the file, or join by id."
            )
        self.is_matched[:] = True
        return np.arange(len(ids))

    def check_order(self, ids: Sequence[str], file: str) -> None:
        """Refuses the table unless one of its columns has the file's barcodes in the file's order.

        This is for an atlas whose ids differ only in spelling: sorting the sheet would shift every label unnoticed.
        """
        sampled_rows = evenly_spaced(range(len(ids)), 1000)
        file_barcodes = np.array([barcode_in(ids[row]) for row in sampled_rows])

        agreements = []
        for _, column in self.rows.items():
            table_barcodes = column.iloc[sampled_rows].fillna("").map(barcode_in)
            agreements.append(np.mean(table_barcodes == file_barcodes))
        if max(agreements) < 0.5:
            remedy = "Use both as they were published."
            raise InputError(f"The rows of {self.sheet.url} are not in the order of {file}. {remedy}")

    def join_by_id(self, ids: Sequence[str], file: str, sample: str | None, *, is_shared: bool) -> np.ndarray:
        """Returns each cell's row, or -1.

        `is_shared` says that the table may list other files' cells, and not this one's.
        """
        sample_rows = self.atlas_samples.rows_of(ids) if self.atlas_samples else self._rows_of_sample(sample)
        if self.atlas_samples and not len(sample_rows):
            return np.full(len(ids), -1)
        candidate_rows = sample_rows if len(sample_rows) else np.arange(len(self.rows))

        self.id_column = self.id_column or self._find_id_column(ids, candidate_rows, sample)
        if self.id_column is None:
            return np.full(len(ids), -1)
        header_positions, _ = match_ids(ids, [self.id_column], sample)
        if header_positions.max() >= 0:
            self._take_header_as_a_row()
            candidate_rows = np.arange(len(self.rows))

        table_ids = self.rows[self.id_column].iloc[candidate_rows].fillna("")
        positions, spelling = match_ids(ids, list(table_ids), sample)
        if not len(sample_rows):
            positions = self._unmatch_other_samples(ids, table_ids, positions, spelling is barcode_in, is_shared)

        matched_positions = positions[positions >= 0]
        has_matched_id = table_ids.isin(table_ids.iloc[matched_positions]).to_numpy()
        self._refuse_conflicts(candidate_rows[has_matched_id])
        self._mark_as_matched(candidate_rows[matched_positions], file)
        return np.where(positions >= 0, candidate_rows[positions], -1)

    def describe_mismatch(self, ids: Sequence[str]) -> str:
        """Returns examples of these cells' ids and of the table's, for a message on why they did not match."""

        def likelihood_of_ids(name: str) -> tuple[bool, int]:
            holds_row_numbers = name.startswith("unnamed") and self.rows[name].str.isdigit().all()
            return not holds_row_numbers, self.rows[name].nunique()

        column = self.id_column or max(self.rows.columns[::-1], key=likelihood_of_ids)
        return f"cells are called {short_list(ids[:3])}; its column {column} has {short_list(self.rows[column][:3])}"

    def take(self, positions: np.ndarray) -> pd.DataFrame:
        """Returns the metadata in these rows, without the ids and row numbers. The position -1 gives an empty row."""
        columns = [name for name in self.rows.columns if name != self.id_column and not name.startswith("unnamed_")]
        taken = self.rows.iloc[np.maximum(positions, 0)][columns].reset_index(drop=True)
        taken.loc[positions < 0] = None
        return taken

    def _rows_of_sample(self, sample: str | None) -> np.ndarray:
        """Returns the rows that a column of samples gives to this sample. There are none without such a column."""
        column = self.sheet.find_column(*RUN_COLUMNS)
        if not sample or not column:
            return np.zeros(0, int)
        sample_keys = self.rows[column].fillna("").map(column_key)
        return np.flatnonzero(sample_keys == column_key(sample))

    def _find_id_column(self, ids: Sequence[str], rows: np.ndarray, sample: str | None) -> str | None:
        """Returns the column that matches the most of the cells' ids in these rows, or None if none matches any."""
        sampled_ids = evenly_spaced(ids, IDS_TO_FIND_THE_COLUMN)
        scores = {}
        for name in self.rows.columns:
            distinct = self.rows[name].iloc[rows].dropna().unique()
            if len(distinct) * 20 < min(len(rows), len(ids)):  # categories
                continue
            positions, spelling = match_ids(sampled_ids, list(distinct), sample)
            n_matched = len(set(positions) - {-1})
            strictness = -SPELLINGS.index(spelling)
            # A column of mere row numbers would fit cells that are numbered too, so it comes last.
            has_header = not name.startswith("unnamed_")
            scores[name] = (n_matched, strictness, has_header)

        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best][0] else None

    def _take_header_as_a_row(self) -> None:
        """Makes the header the first row, since it names a cell. R writes none above one column with its row names."""
        if self.rows.shape[1] != 2:
            raise InputError(f"{self.sheet.url} starts with the cell {self.id_column}. Add a header row.")
        headers = ["cell" if name == self.id_column else "cell_type" for name in self.rows.columns]
        first_row = pd.DataFrame([self.rows.columns], index=[1], columns=self.rows.columns)

        self.rows = pd.concat([first_row, self.rows]).set_axis(headers, axis=1)
        self.id_column = "cell"
        self.is_matched = np.zeros(len(self.rows), bool)

    def _unmatch_other_samples(
        self, ids: Sequence[str], table_ids: pd.Series, positions: np.ndarray, by_barcode: bool, is_shared: bool
    ) -> np.ndarray:
        """Returns the positions with -1 for each match with another sample's cell.

        A barcode is unique only within its sample, so a few match by chance.
        """
        matched_cells = np.flatnonzero(positions >= 0)
        if not len(matched_cells):
            return positions
        cell_prefixes = np.array([sample_prefix(ids[cell]) for cell in matched_cells.tolist()], dtype=np.object_)
        if cell_prefixes.all() and not by_barcode:  # the samples' names were part of the match
            return positions

        # The table's rows fall into samples by the prefixes of their ids, and by its column of samples.
        table_prefixes = table_ids.map(sample_prefix).to_numpy()
        table_samples = table_prefixes
        if self.sample_column:
            table_samples = table_prefixes + "\0" + self.rows[self.sample_column].fillna("").to_numpy()
        sample_sizes = Counter(table_samples)
        if len(sample_sizes) == 1 and not is_shared:
            return positions

        matched_rows = positions[matched_cells]
        matched_samples = table_samples[matched_rows]
        is_wrong = np.zeros(len(matched_cells), bool)
        for sample, n_matches in Counter(matched_samples).items():
            is_by_chance = n_matches < BEYOND_CHANCE * min(sample_sizes[sample], len(ids))
            is_wrong[matched_samples == sample] = is_by_chance
        if is_shared:
            pairs = zip(cell_prefixes, table_prefixes[matched_rows], strict=True)
            is_wrong |= [not (in_file.endswith(in_table) or in_table.endswith(in_file)) for in_file, in_table in pairs]

        positions = positions.copy()
        positions[matched_cells[is_wrong]] = -1
        return positions

    def _refuse_conflicts(self, rows: np.ndarray) -> None:
        """Refuses the table if two of these rows have the same id and differ otherwise."""
        columns = [name for name in self.rows.columns if name == self.id_column or not name.startswith("unnamed_")]
        distinct = self.rows.iloc[rows][columns].drop_duplicates()
        is_repeat = distinct[self.id_column].duplicated()
        if is_repeat.any():
            line = is_repeat.idxmax()
            raise InputError(
                f"{self.sheet.url}, line {line}: the id {distinct[self.id_column][line]} has another row that differs. "
                "Keep one, or add a sample column that tells them apart."
            )

    def _mark_as_matched(self, rows: np.ndarray, file: str) -> None:
        """Notes that these rows are joined to cells, and refuses one that a second cell matches, in any file."""
        is_reused = self.is_matched[rows] | pd.Index(rows).duplicated()
        if is_reused.any():
            raise ambiguous_id(self.sheet.url, self.rows[self.id_column].iloc[rows[is_reused][0]], file)
        self.is_matched[rows] = True


def ambiguous_id(table: str, cell_id: str, file: str) -> InputError:
    remedy = "Add a sample column to the table, or put the sample's name before each id."
    return InputError(f"{table}: the id {cell_id} fits more than one cell, the last in {file}. {remedy}")

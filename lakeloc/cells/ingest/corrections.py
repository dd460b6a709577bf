"""A table of corrections or of metadata, by cell or by cluster, applied to a dataset. No counts are copied."""

from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.ingest import study
from lakeloc.cells.ingest.cluster_keys import AUTO_CLUSTER, SOURCE_FILE, AutomaticKeys, automatic_clusters, key_columns
from lakeloc.cells.ingest.label_names import clean_label, find_label_column
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import (
    CELL_ID,
    CORRECTED_BY_NAME,
    CORRECTION,
    REVIEWED_MODEL,
    CellManifest,
)
from lakeloc.cells.store.sample_names import RUN_COLUMNS
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import Dataset, column_key, match_column, require_column
from lakeloc.results.predictions import first_model
from lakeloc.results.spreadsheet import FORMULA_STARTS
from lakeloc.storage import basename
from lakeloc.tabular.sheets import collapse_whitespace, read_sheet

ID_COLUMNS = ("cell", "cell_id", "barcode", "barcodes", "cell_name", "index", "obs_names", "unnamed_0")
MODEL_COLUMN = "lakeloc_model"
"""The column of a sheet to review that names the model whose calls it shows."""
KEY_SEPARATOR = "\x1f"


class Corrections:
    """A user's table, checked and joined to the cells of a dataset, from which a new version can be written."""

    def __init__(
        self,
        dataset: Dataset[CellManifest],
        url: str,
        label_column: str | None,
        by: Sequence[str],
        automatic_keys: AutomaticKeys,
    ) -> None:
        self.dataset = dataset
        self.automatic_keys = automatic_keys
        self.known_columns = [*dataset.manifest.columns, SOURCE_FILE]
        expected_column = label_column or next(iter(by), None)
        self.sheet = read_sheet(url, expect=expected_column)

        columns = [name for name in self.sheet.rows if not column_key(name).startswith("lakeloc")]
        self.label_column = self._find_label_column(label_column, columns)
        other_columns = [name for name in columns if name != self.label_column]

        keys = self._find_key_columns(by, other_columns)
        self.is_by_cell = self._names_single_cells(keys)
        if self.is_by_cell:
            sample_column = self.sheet.find_column(*RUN_COLUMNS)
            if sample_column and dataset.manifest.sample_column:
                keys.append(sample_column)

        self.metadata_columns = [name for name in other_columns if name not in keys and not name.startswith("unnamed_")]
        self._refuse_unnamed_labels(keys)
        self.rows = self._rows_with_changes(keys)
        self.row_of_cell = self._join(keys, self.is_by_cell)
        self.n_rows = int((self.row_of_cell >= 0).sum())

    def __str__(self) -> str:
        changed = ["the label"] if self.label_column else []
        changed += self.metadata_columns
        return f"{self.sheet.url} sets {short_list(changed)} of {self.n_rows:,} cells of {self.dataset}"

    def _find_label_column(self, named: str | None, columns: list[str]) -> str | None:
        """Returns the table's column of new labels, or None if it brings only metadata."""
        if named:
            return require_column(named, columns, self.sheet.url, "--label-column")
        return self.sheet.find_column("new_label")

    def _refuse_unnamed_labels(self, keys: list[str]) -> None:
        """Refuses a column that may be meant as corrections, though nothing says so. A sample has no one type."""
        column = find_label_column(self.metadata_columns)
        if column and not self.label_column and not all(match_column(key, RUN_COLUMNS) for key in keys):
            raise InputError(
                f"{self.sheet.url} has no column new_label. If {column} holds the corrected types, add "
                f"--label-column {column}. If it is metadata, give it another name."
            )

    def _find_key_columns(self, by: Sequence[str], columns: list[str]) -> list[str]:
        """Returns the columns to join on: those of `--by`, or the cells' ids, or else all that the dataset has too."""
        url = self.sheet.url
        if by:
            return [require_column(name, columns, url, "--by") for name in by]
        for wanted in (AUTO_CLUSTER, *ID_COLUMNS):
            if id_column := match_column(wanted, columns):
                return [id_column]

        dataset_columns = self.dataset.manifest.columns
        keys = [name for name in columns if match_column(name, self.known_columns)]
        if not keys:
            remedy = f"Give it a column `cell`, or one of: {short_list(dataset_columns, 30)}."
            raise InputError(f"{url} has no column that says which cells a row is about. {remedy}")
        return keys

    def _names_single_cells(self, keys: list[str]) -> bool:
        """Returns whether the key is a cell's id, as opposed to metadata such as a cluster."""
        if len(keys) != 1 or _is_automatic(keys):
            return False
        return bool(match_column(keys[0], ID_COLUMNS)) or not match_column(keys[0], self.known_columns)

    def _rows_with_changes(self, keys: list[str]) -> pd.DataFrame:
        """Returns the table's distinct rows that give a label or any metadata, and refuses a table without one."""
        value_columns = [self.label_column] if self.label_column else []
        value_columns += self.metadata_columns
        if value_columns:
            rows = self.sheet.rows.dropna(subset=value_columns, how="all").drop_duplicates(keys + value_columns)
            if len(rows):
                return rows
        raise InputError(
            f"{self.sheet.url} gives no label and no new metadata. Fill in new_label, or name the join with --by."
        )

    def _join(self, keys: list[str], is_by_cell: bool) -> np.ndarray:
        """Returns each cell's position among the table's rows, or -1."""
        dataset = self.dataset
        sample_column = dataset.manifest.sample_column
        row_keys = _join_keys(self.rows[keys])
        if _is_automatic(keys):
            cell_keys = automatic_clusters(dataset, row_keys, self.sheet.url, self.automatic_keys)
        elif is_by_cell:
            cell_keys = _join_keys(dataset.categories([CELL_ID, str(sample_column)][: len(keys)]).to_pandas())
        else:
            columns = [match_column(name, self.known_columns) or dataset.column(name, "--by") for name in keys]
            cell_keys = _join_keys(key_columns(dataset, columns))

        as_written = _join_keys(self.sheet.keys.loc[self.rows.index, keys])
        row_keys = as_written.where(as_written.isin(cell_keys), row_keys)  # NA is a name if the dataset has that name

        if is_by_cell and not cell_keys.is_unique:
            self._refuse_ambiguous_ids(cell_keys, row_keys, includes_sample=len(keys) > 1)
        if is_by_cell and sample_column and not row_keys.isin(cell_keys).any():
            # The exports name a cell SAMPLE_ID.
            samples_and_ids = dataset.categories([sample_column, CELL_ID]).to_pandas()
            cell_keys = _join_keys(samples_and_ids).map(lambda key: key.replace(KEY_SEPARATOR, "_"))
            row_keys = _join_keys(self.rows[keys[:1]])

        self._refuse_conflicting_rows(row_keys)
        self._refuse_unmatched_rows(keys, ~row_keys.isin(cell_keys))
        return row_keys.get_indexer(cell_keys)

    def _refuse_ambiguous_ids(self, cell_keys: pd.Index, row_keys: pd.Index, *, includes_sample: bool) -> None:
        """Refuses the table if it cannot tell apart the cells of a dataset whose ids repeat."""
        dataset = self.dataset
        url = self.sheet.url
        sample_column = dataset.manifest.sample_column
        if not sample_column or includes_sample:
            raise InputError(f"The ids of the cells of {dataset} repeat, so {url} cannot name one. Correct by cluster.")

        repeated_keys = cell_keys[cell_keys.duplicated()]
        if row_keys.isin(repeated_keys).any():
            raise InputError(f"{url} has ids that several samples of {dataset} share. Add a column {sample_column}.")

    def _refuse_conflicting_rows(self, row_keys: pd.Index) -> None:
        is_repeat = row_keys.duplicated()
        if is_repeat.any():
            line = self.rows.index[is_repeat][0]
            raise InputError(f"{self.sheet.url}, line {line}: an earlier row says something else of the same cells.")

    def _refuse_unmatched_rows(self, keys: list[str], is_unmatched: np.ndarray) -> None:
        n_unmatched = is_unmatched.sum()
        if not n_unmatched:
            return
        line = self.rows.index[is_unmatched][0]
        row = self.rows[keys][is_unmatched].iloc[0]
        key_values = short_list(f"{name}={value}" for name, value in row.items())

        cause = f"no cell of {self.dataset} has {key_values}"
        if n_unmatched > 1:
            cause += f", and {n_unmatched - 1:,} more rows match none"
        raise InputError(
            f"{self.sheet.url}, line {line}: {cause}. Correct it, or name the columns to join on with --by."
        )

    def new_version(self, folder: str) -> CellManifest:
        """Writes the corrected indexes and the study's edits into the folder, and returns the manifest with them."""
        manifest = study.correct(self.dataset, self._changes(), self.row_of_cell, folder)
        fields = {
            "inputs": sorted({*manifest.users_files(), self.sheet.url}),
            "corrections": [*manifest.corrections, basename(self.sheet.url)],
        }
        return manifest.model_copy(update=fields)

    def _changes(self) -> pa.Table:
        """Returns what each of the table's rows sets. An empty field leaves what was there."""
        changes = {}
        for column in self.metadata_columns:
            name = match_column(column, self.dataset.manifest.columns) or column
            changes[name] = pa.array(self.rows[column], pa.string())

        if self.label_column:
            given = self.rows[self.label_column]
            is_given = given.notna().to_numpy()
            labels = pa.array(map(clean_label, given.map(_unescape_formula)), pa.string())
            models = pa.array(self.rows.get(self.sheet.find_column(MODEL_COLUMN), [None] * len(given)), pa.string())
            changes[CORRECTION] = pc.if_else(is_given, labels.fill_null(UNKNOWN), None)
            changes[REVIEWED_MODEL] = pc.if_else(is_given, models.fill_null(first_model(self.dataset) or ""), None)
            changes[CORRECTED_BY_NAME] = pc.if_else(is_given & self.is_by_cell, "true", None)
        return pa.table(changes)


def _is_automatic(keys: list[str]) -> bool:
    return len(keys) == 1 and bool(match_column(AUTO_CLUSTER, keys))


def _unescape_formula(text: str | None) -> str | None:
    """Returns a text without the apostrophe that lakeloc's own CSV puts before what looks like a formula."""
    if text and text[0] == "'" and text[1:].startswith(FORMULA_STARTS):
        return text[1:]
    return text


def _normalise_key(value: object) -> str:
    """Returns a value as it is compared in a join: unescaped, in one Unicode form, and without stray spaces."""
    if not isinstance(value, str):
        return ""
    return collapse_whitespace(normalize("NFC", _unescape_formula(value) or ""))


def _join_keys(table: pd.DataFrame) -> pd.Index:
    """Returns one text for each row, made of its normalised values in all the columns."""
    columns = [column.map(_normalise_key, na_action="ignore").astype(object).fillna("") for _, column in table.items()]
    first, *others = columns
    return pd.Index(first.str.cat(others, KEY_SEPARATOR) if others else first)

"""The metadata of one file's cells: its own columns, those that tables and options add, and the labels."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.formats.atlases import cell_type_of, tissue_of
from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.ingest.cell_tables import CellTable
from lakeloc.cells.ingest.joined_labels import JoinedLabels
from lakeloc.cells.ingest.label_names import R_MISSING, clean_label, find_label_column, find_ontology_column
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.store.records import CELL_ID, EMPTY, ONTOLOGY_ID
from lakeloc.cells.store.sample_names import RUN_COLUMNS
from lakeloc.cells.taxonomy.ontology import ANY_CELL
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import LABEL, match_column, require_column
from lakeloc.tabular.errors import errors_naming
from lakeloc.tabular.text import as_text


class FileMetadata:
    """The metadata of an open file, joined to its pipeline's table and to its table of labels."""

    def __init__(
        self, item: MatrixFile, expression: Expression, spec: IngestCells, labels: JoinedLabels | None
    ) -> None:
        self.item = item
        self.expression = expression
        self.spec = spec
        self.labels = labels
        self.warnings = labels.warnings if labels else []

        self.pipeline_table = CellTable(item.metadata) if item.metadata else None
        with errors_naming(item.name):
            self.columns = list(self.read_obs(0, 1).columns)
        self.label_column = self._find_label_column()
        self.table_columns = self._columns_from_tables()

    @property
    def has_joined_labels(self) -> bool:
        """Whether any cell has a row in the table of labels."""
        return bool(self.labels and self.labels.has_matches)

    def read_obs(self, start: int, stop: int) -> pd.DataFrame:
        """Reads the metadata of a range of cells: the file's columns, and those that tables and options add.

        A column of the file that has the name of an added one becomes `NAME_in_file`.
        """
        obs = self.expression.obs(start, stop)
        _mask_r_missing(obs)

        added = self._read_table_columns(obs.index, start, stop)
        if self.item.is_atlas:
            added = self._with_atlas_columns(added)
        else:
            added |= self.item.columns
        if self.item.one_of_many and not match_column("sample", [*obs.columns, *added]):
            added["sample"] = self.item.sample_name
        if self.spec.tissue:
            added["tissue"] = self.spec.tissue
        elif self.spec.tissue_column:
            column = require_column(self.spec.tissue_column, [*obs.columns, *added], "it", "tissue_column")
            added["tissue"] = added[column] if column in added else obs[column].to_numpy()

        obs = obs.rename(columns={name: f"{name}_in_file" for name in obs.columns if name in added})
        for name, values in added.items():
            obs[name] = values
        return obs

    def build_index(self, obs: pd.DataFrame, is_empty: np.ndarray) -> pa.Table:
        """Returns the cells' metadata as text, with lakeloc's columns for id, label, ontology id and emptiness."""
        columns = {str(name): as_text(column) for name, column in obs.items()}
        nulls = pa.nulls(len(obs), pa.string())
        labels = nulls
        ontology_ids = nulls
        if self.label_column:
            labels = self._clean_labels(columns[self.label_column])
            ontology_column = find_ontology_column(self.label_column, columns)
            ontology_ids = columns.get(ontology_column or "", nulls)
            labels = pc.if_else(pc.is_in(ontology_ids, pa.array(ANY_CELL)), None, labels)

        columns[CELL_ID] = pa.array(obs.index, pa.string())
        columns[LABEL] = labels
        columns[ONTOLOGY_ID] = ontology_ids
        columns[EMPTY] = pc.if_else(is_empty, "empty", None)
        return pa.table(columns)

    def _read_table_columns(self, ids: pd.Index, start: int, stop: int) -> dict[str, Any]:
        """Returns the columns that the pipeline's table and the table of labels have for a range of cells."""
        columns = {}
        if self.pipeline_table:
            for name, column in self.pipeline_table.rows_for(ids).items():
                columns[name] = column.to_numpy()
        if self.labels:
            columns |= self.labels.columns(start, stop)
        return columns

    def _with_atlas_columns(self, table_columns: dict[str, Any]) -> dict[str, Any]:
        """Returns an atlas's columns with its sample and tissue. What its table says wins over the file's name."""
        from_name = self.item.columns
        columns = dict(table_columns)
        if tissue_column := match_column("tissue", columns):  # MCA's table knows it better than the file's name does
            tissues = pd.Series(columns.pop(tissue_column))
            columns["tissue"] = tissues.fillna(from_name.get("tissue", "")).to_numpy()
        elif "tissue" not in from_name and "sample" in columns:
            columns["tissue"] = np.array([sample and tissue_of(sample) for sample in columns["sample"]], object)
        return from_name | columns

    def _find_label_column(self) -> str | None:
        """Returns the column of labels: the one that the job names, or else a usual one. A joined table comes first."""
        table = self.labels
        wanted = self.spec.label_column
        if table is None:
            if wanted:
                return require_column(wanted, self.columns, self.item.name, "--label-column")
            return find_label_column(self.columns)

        table_columns = table.rows.column_names
        if wanted:
            source = f"{self.item.name}, with {table.url},"
            return match_column(wanted, table_columns) or require_column(wanted, self.columns, source, "--label-column")
        if usual_column := find_label_column(table_columns):
            return usual_column
        if len(table_columns) == 1:
            return table_columns[0]
        if table.has_matches:
            remedy = f"Give --label-column one of: {short_list(table_columns, 30)}."
            raise InputError(f"{table.url}: which column holds the labels? {remedy}")
        return None

    def _columns_from_tables(self) -> list[str]:
        """Returns the columns that tables add to the file's own, apart from the label and the sample."""
        added = set(self.item.columns)
        if self.labels:
            added.update(self.labels.rows.column_names)
        if self.pipeline_table:
            added.update(self.pipeline_table.rows.columns)
        added.discard(self.label_column)
        return [name for name in self.columns if name in added and not match_column(name, RUN_COLUMNS)]

    def _clean_labels(self, texts: pa.Array) -> pa.Array:
        """Returns a column of labels cleaned, each distinct one once. An atlas's clusters become their types."""
        encoded = texts.dictionary_encode()
        distinct = [clean_label(text) for text in encoded.dictionary.to_pylist()]
        if self.item.is_atlas:
            distinct = [label and clean_label(cell_type_of(label, self.item)) for label in distinct]
        return pa.array(distinct, pa.string()).take(encoded.indices)


def _mask_r_missing(obs: pd.DataFrame) -> None:
    """Turns the integer that R writes for NA into a missing value, in place."""
    for name in obs.select_dtypes("signedinteger"):
        is_missing = obs[name].to_numpy(np.int64, na_value=0) == R_MISSING
        if is_missing.any():
            obs[name] = obs[name].astype("Int64").mask(is_missing)

"""The tables about cells that pipelines write beside a matrix: positions on a slide, or each cell's sample."""

import io

import pandas as pd

from lakeloc import storage
from lakeloc.cells.formats.delimited_layout import FIELD_AND_CELL
from lakeloc.tabular.errors import errors_naming
from lakeloc.tabular.streams import limit_lines
from lakeloc.tabular.text import are_numbers

POSITION_HEADERS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]
SAMPLE_HEADERS = {"sample_id": "sample", "library_id": "sample", "Sample_Name": "sample"}


class CellTable:
    """A pipeline's table of metadata, with a row for each barcode or, from `cellranger aggr`, for each sample."""

    def __init__(self, url: str) -> None:
        rows = _read_csv(url)
        self.is_by_sample = storage.basename(url).endswith("aggregation.csv")
        self.is_by_field = set(FIELD_AND_CELL) <= set(rows.columns)
        if self.is_by_field:
            fields, numbers = map(rows.pop, FIELD_AND_CELL)
            rows = rows.drop(columns=["cell", "cell_id"], errors="ignore")
            rows.insert(0, "cell", fields + "_" + numbers)
        rows = _index_by_sample_number(rows) if self.is_by_sample else _index_by_barcode(rows)
        rows = rows.rename(columns=SAMPLE_HEADERS)
        self.rows = rows.loc[:, ~rows.columns.duplicated()]

    def rows_for(self, ids: pd.Index) -> pd.DataFrame:
        """Returns a row for each of these cells, which is empty if the table lacks the cell."""
        if self.is_by_field:  # AtoMx puts the slide before the field and the number: c_1_1_44
            return self.rows.reindex(["_".join(cell_id.split("_")[-2:]) for cell_id in ids])
        if not self.is_by_sample:
            return self.rows.reindex(ids)
        # `cellranger aggr` ends each barcode in the number of its sample's row.
        sample_numbers = [cell_id.rpartition("-")[2] for cell_id in ids]
        return self.rows.reindex(sample_numbers)


def _read_csv(url: str) -> pd.DataFrame:
    """Reads a pipeline's table, with every value as text."""
    headers = POSITION_HEADERS if url.endswith("positions_list.csv") else None  # Space Ranger 1 wrote no header
    comment = "#" if url.endswith("Tag_Calls.csv") else None
    with errors_naming(url), limit_lines(io.BytesIO(storage.read(url)), url) as file:
        return pd.read_csv(file, dtype=str, names=headers, comment=comment, encoding="utf-8-sig")


def _index_by_sample_number(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns an aggregation's samples numbered from "1", without the paths of their files."""
    rows = rows.drop(columns=["molecule_h5", "sample_outs"], errors="ignore")
    return rows.rename(index=lambda position: str(position + 1))


def _index_by_barcode(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns a table indexed by its first column, with numbers where a column holds only those and names no sample."""
    barcode_column = rows.columns[0]
    rows = rows.drop_duplicates(barcode_column).set_index(barcode_column)
    for name in rows.columns.difference(list(SAMPLE_HEADERS)):
        if are_numbers(rows[name].dropna()):
            rows[name] = pd.to_numeric(rows[name])
    return rows

"""The atlases' tables of labels, which spell some samples otherwise than their matrices do."""

import io
import zipfile
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from lakeloc import storage
from lakeloc.cells.ingest.cell_ids import barcode_in, sample_prefix
from lakeloc.errors import InputError
from lakeloc.tabular.errors import errors_naming

BEYOND_CHANCE = 0.25  # of a sample's barcodes. Two samples share a few in a hundred
SHARE_OF_LETTERS = 0.8
HCL_LABEL = "celltype"


class TableSamples:
    """The samples of the Mouse Cell Atlas's table, by the prefixes of their cells' ids."""

    def __init__(self, table_ids: pd.Series) -> None:
        table_ids = table_ids.fillna("")
        prefixes = table_ids.map(sample_prefix)
        barcodes = table_ids.map(barcode_in).to_numpy()
        self.rows = prefixes.groupby(prefixes).indices
        self.barcodes = {name: set(barcodes[rows]) for name, rows in self.rows.items()}

    def rows_of(self, ids: Sequence[str]) -> np.ndarray:
        """Returns the rows of these cells' samples, which have their name, or else their barcodes and a like name.

        A matrix says `NeontalBrain` or `Female(fetal)Gonad`, and the table `NeonatalBrain` or `FetalFemaleGonad`.
        """
        names = set()
        for prefix in set(map(sample_prefix, ids)):
            if prefix in self.rows:
                names.add(prefix)
            else:
                names.update(name for name in self._with_barcodes_of(ids) if _are_alike(name, prefix))
        return np.array([row for name in sorted(names) for row in self.rows[name]], int)

    def omits(self, ids: Sequence[str]) -> bool:
        """Whether the table has nothing on these cells under any name, as it has not on some whole samples."""
        return not len(self.rows_of(ids)) and not self._with_barcodes_of(ids)

    def _with_barcodes_of(self, ids: Sequence[str]) -> list[str]:
        """Returns the samples that have more of these cells' barcodes than chance explains."""
        own = set(map(barcode_in, ids))
        return [
            name
            for name, barcodes in self.barcodes.items()
            if len(barcodes & own) >= BEYOND_CHANCE * min(len(barcodes), len(own))
        ]


def _are_alike(name: str, prefix: str) -> bool:
    """Whether a sample's name has about the letters of a prefix, in any order. Bare barcodes may be any sample's."""
    return not prefix or SequenceMatcher(None, name, prefix).quick_ratio() >= SHARE_OF_LETTERS


def with_tissue_labels(sheet: pd.DataFrame, ids: Sequence[str], url: str) -> tuple[pd.DataFrame, list[str]]:
    """Returns the Human Cell Landscape's sheet with each tissue's own labels, and a warning if some cells lack one.

    The sheet's labels, which name clusters of the whole body, stay for those cells, and in `atlas_celltype`.
    """
    tables = _read_tissue_tables(url)
    labels = tables["Celltype"].set_axis(_hcl_keys(tables["Cell_id"]))
    found = labels[~labels.index.duplicated()].reindex(_hcl_keys(pd.Series(ids))).reset_index(drop=True)
    if HCL_LABEL not in sheet or found.isna().all():
        raise InputError(f"{url} labels none of the cells of the atlas's sheet. Use both as they were published.")

    n_absent = found.isna().sum()
    warnings = [f"{n_absent:,} cells are not in {url}, and keep the sheet's label."] if n_absent else []
    return sheet.assign(**{HCL_LABEL: found.fillna(sheet[HCL_LABEL]), "atlas_celltype": sheet[HCL_LABEL]}), warnings


def _hcl_keys(ids: pd.Series) -> pd.Series:
    """Returns ids without what differs between the files: letter case, a misspelling, and the h5ad's suffix."""
    return ids.str.upper().str.replace("GONALD", "GONAD").str.replace(r"-\d+$", "", regex=True)


def _read_tissue_tables(url: str) -> pd.DataFrame:
    """Reads the ids and labels of all tables in the archive. They mix encodings, and Latin-1 reads any."""
    with errors_naming(url), zipfile.ZipFile(io.BytesIO(storage.read(url))) as archive:
        names = [name for name in archive.namelist() if name.endswith(".csv") and not storage.is_hidden(name, "")]
        columns = ["Cell_id", "Celltype"]
        tables = [pd.read_csv(archive.open(name), usecols=columns, dtype=str, encoding="latin-1") for name in names]
        return pd.concat(tables)

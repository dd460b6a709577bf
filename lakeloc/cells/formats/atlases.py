"""The downloads of the Human Cell Landscape, the Mouse Cell Atlas and scDeepSort, with the labels beside them."""

import re
from collections.abc import Collection
from dataclasses import replace
from difflib import SequenceMatcher

from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.lake.records.datasets import column_key
from lakeloc.storage import basename

DGE = re.compile(r"(.+?)[._]?(?:(rm\.?batch)|raw)?[._]?dge\.txt(\.gz)?", re.IGNORECASE)
DGE_LABELS = re.compile(r"(.+?)[._]?(rm\.?batch)?[._]?anno\.csv", re.IGNORECASE)
SCDEEPSORT = re.compile(r"((?:human|mouse)_(.+?)\d+)_data(\.csv|\.gz|\.csv\.gz)")
HCL_ATLAS = "hcl_fig1_adata.h5ad"
HCL_SHEET = "hcl_fig1_cell_info.xlsx"
HCL_TISSUE_TABLES = "annotation_rmbatch_data_revised417.zip"
MCA_TABLE = "mca_cellassignments.csv"
MCA_MATRICES = "mca_500more_dge.tar.gz"
MCA_COPIES = re.compile(r"MCA_(BatchRemove|Figure2)", re.IGNORECASE)
"""The files of figshare's "download all" that hold the same cells again, and the tables of those."""
MCA_CELL_LINES = re.compile(r"(human-293T|mouse-3T3|EB\.(WT|Ezh2)|.*CJ7.*)_dge\.txt(\.gz)?")
MARKERS = re.compile(r" ?(_+ ?[^_ ]+( gene)?)+[ _]+(high|low)$", re.IGNORECASE)


def is_label_table(url: str) -> bool:
    """Whether a file holds labels of one of the two atlases."""
    name = basename(url).lower()
    return name in (HCL_SHEET, MCA_TABLE) or bool(DGE_LABELS.fullmatch(name))


def tissue_of(sample: str) -> str:
    """Returns the tissue in a sample's name: `AdultLung1` is Lung.

    Fetal and neonatal tissues stay apart, as in both atlases.
    """
    return re.sub(r"^adult[-_ ]?|[-_ ]?\d+$", "", sample, flags=re.IGNORECASE) or sample


def cell_type_of(label: str, item: MatrixFile) -> str:
    """Returns the type of one of an atlas's clusters: `Macrophage_Lyz2 high(Brain)` is Macrophage."""
    return MARKERS.sub("", _strip_tissue_suffix(label, item))


def _strip_tissue_suffix(label: str, item: MatrixFile) -> str:
    """Returns a label without the brackets at its end, if they name the file's tissue.

    `B cell(Kidney)` is the same type as `B cell(Lung)`, while `Endothelial cell (APC)` is a type of its own.
    """
    match = re.fullmatch(r"(.+?) ?\(([^()]+)\)", label)
    if not match:
        return label
    cell_type, in_brackets = match.groups()

    suffix = column_key(tissue_of(in_brackets))
    tissue = column_key(item.columns.get("tissue") or "")
    is_mca = basename(item.labels or "").lower() == MCA_TABLE  # every label of its table has a tissue
    if is_mca or SequenceMatcher(None, suffix, tissue).ratio() > 0.7:
        return cell_type
    return label


def stays_packed(archive: str, names: Collection[str]) -> bool:
    """Whether an archive among these files is read in place, or only repeats the cells of another."""
    name = basename(archive)
    if name.lower() == HCL_TISSUE_TABLES:
        return HCL_ATLAS in _lower_case_names(names)
    return bool(MCA_COPIES.match(name)) and MCA_MATRICES in _lower_case_names(names)


def _lower_case_names(paths: Collection[str]) -> set[str]:
    return {basename(path).lower() for path in paths}


def redundant_matrices(names: list[str]) -> tuple[list[str], list[str]]:
    """Returns the matrices whose cells another one holds too, or that are no part of their atlas, and notes on why."""
    whole_atlases = [name for name in names if basename(name).lower() == HCL_ATLAS]
    if whole_atlases and len(names) > 1:
        atlas = whole_atlases[0]
        note = f"{atlas} holds the whole atlas, so the {len(names) - 1} other matrices are left out"
        return [name for name in names if name != atlas], [note]

    # The first group of DGE is the sample. The second is there if the batch's background was removed.
    matches = {name: DGE.fullmatch(basename(name)) for name in names}
    corrected = {column_key(match[1]) for match in matches.values() if match and match[2]}
    raw = [name for name, match in matches.items() if match and not match[2] and column_key(match[1]) in corrected]
    notes = [f"{len(raw)} dge files are left out, because their rmbatch versions are here too"] if raw else []

    cell_lines = [name for name in names if MCA_CELL_LINES.fullmatch(basename(name))]
    if not any(match and name not in cell_lines for name, match in matches.items()):
        return raw, notes
    if cell_lines:
        notes.append(f"{len(cell_lines)} dge files of cell lines are left out, since the atlas does not label them")
    return raw + cell_lines + [name for name in names if MCA_COPIES.match(basename(name))], notes


def with_atlas_layout(item: MatrixFile, tables: dict[str, str]) -> MatrixFile:
    """Returns the matrix with its table of labels, its sample and its tissue, if its name is that of an atlas's file.

    `tables` has the files beside it, by their names in lower case.
    """
    name = basename(item.name)
    if name.lower() == HCL_ATLAS:
        # The sheet's ids differ from the file's in case and spelling, but its rows are in the same order.
        labels = tables.get(HCL_SHEET)
        tissue_labels = labels and tables.get(HCL_TISSUE_TABLES)
        return replace(item, labels=labels, tissue_labels=tissue_labels, labels_by_position=True, is_atlas=True)

    if match := SCDEEPSORT.fullmatch(name):
        labels = tables.get(f"{match[1]}_celltype.csv".lower())
        return replace(item, labels=labels, columns={"sample": match[1], "tissue": match[2]}, is_atlas=True)

    if match := DGE.fullmatch(name):
        sample = match[1]
        sample_table = _dge_label_table(sample, tables)
        return replace(
            item,
            labels=sample_table or tables.get(MCA_TABLE),
            labels_are_shared=not sample_table,
            columns={"sample": sample, "tissue": tissue_of(sample)},
            is_atlas=True,
        )
    return item


def _dge_label_table(sample: str, tables: dict[str, str]) -> str | None:
    """Returns the URL of the table that labels this one sample's cells, if there is one."""
    for name, url in tables.items():
        match = DGE_LABELS.fullmatch(name)
        if match and column_key(match[1]) == column_key(sample):
            return url
    return None

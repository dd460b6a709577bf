"""Lists of images: a manifest, or a folder."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.tabular.sheets import Sheet, collapse_whitespace, read_sheet
from lakeloc.tabular.text import NUMBER

SLIDE_SUFFIXES = (".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".dcm")
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".svs", *SLIDE_SUFFIXES)
HEAD_BYTES = 4096
PATH_HEADERS = ("path", "url", "modified_url")  # the last is ProLoc-IHS's
MPP_HEADERS = ("mpp", "microns_per_pixel", "um_per_pixel")
GENE_ID = re.compile(r"ENSG\d{11}", re.IGNORECASE)
COLUMNS = {
    "protein": ("protein", "protein_name"),
    "ensembl_id": ("ensembl_id", "ensembl", "ensembl_gene_id", "gene_id"),
    **{name: (name,) for name in ("gene", "tissue", "intensity", "quantity")},
}
"""Columns that mean something to lakeloc, and the headers that they may have."""


@dataclass(frozen=True)
class Entry:
    """An image that a source lists, with its metadata and labels. Its pixels have not been fetched."""

    id: str
    """The path as the manifest gives it."""
    url: str
    columns: dict[str, str | None]
    locations: tuple[str, ...] = ()
    mpp: float | None = None
    scene: int | None = None
    """Which series of a TIFF it is."""
    is_slide: bool = False


def split_locations(text: str | None) -> tuple[str, ...]:
    """Splits a table's cell into its locations, at semicolons, commas and bars."""
    names = map(collapse_whitespace, re.split(r"[;,|]", text or ""))
    return tuple(name for name in names if name)


def _parse_mpp(text: str | None, where: str) -> float | None:
    """Returns the microns a pixel in a cell such as "0.5" or "0,5 µm", or None if it is empty. Errors name `where`."""
    if not text:
        return None
    number = re.fullmatch(rf"({NUMBER}) ?([µμu]m(/\w+)?)?", text.replace(",", "."))
    if not number or not 0 < float(number[1]) <= 100:
        raise InputError(f"{where}: mpp is {text!r}. Give the microns a pixel, such as 0.5, or leave it empty.")
    return float(number[1])


def metadata_columns(sheet: Sheet, path_column: str, locations_column: str | None) -> pd.DataFrame:
    """Returns a manifest's other columns, under lakeloc's names. Without a column `protein`, the gene stands in."""
    renames = {}
    for name, headers in COLUMNS.items():
        header = sheet.find_column(*headers)
        if header:
            renames[header] = name
    renames["image_id"] = "image_id_in_file"

    dropped = [path_column]
    if locations_column:
        dropped.append(locations_column)
    metadata = sheet.rows.drop(columns=dropped).filter(regex=r"^(?!unnamed_\d+$)")
    metadata = metadata.rename(columns=renames)

    gene_columns = [name for name in ("gene", "ensembl_id") if name in metadata]
    if "protein" not in metadata and gene_columns:
        metadata["protein"] = metadata[gene_columns[0]]
    return metadata


def read_manifest(url: str, label_column: str | None = None) -> list[Entry]:
    """Returns an entry for each row of a manifest. Relative paths start at the manifest's folder."""
    sheet = read_sheet(url, expect="path")
    paths = sheet.required_column(sheet.find_column(*PATH_HEADERS) or "path")
    locations_column = sheet.find_column(label_column) if label_column else sheet.find_column("locations", "location")
    if label_column and not locations_column:
        raise InputError(f"{url} has no column {label_column!r}. Give label_column one of: {', '.join(sheet.rows)}.")
    mpp_column = sheet.find_column(*MPP_HEADERS)
    metadata = metadata_columns(sheet, paths.name, locations_column)

    entries: dict[str, Entry] = {}
    for line, path in paths.items():
        where = f"{url}, line {line}"
        if storage.SECRET_IN_URL.search(path):
            raise InputError(f"{where}: the address holds credentials. Use s3:// and the AWS settings.")
        image_url = storage.resolve(path.replace("\\", "/"), storage.parent(url))
        if image_url in entries:
            raise InputError(f"{where}: {path} is listed twice. Keep one row.")

        labels = split_locations(sheet.rows[locations_column][line]) if locations_column else ()
        mpp = _parse_mpp(sheet.rows[mpp_column][line], where) if mpp_column else None
        entries[image_url] = Entry(path, image_url, metadata.loc[line].to_dict(), labels, mpp)
    return list(entries.values())


def folder_entries(folder: str, urls: Sequence[str]) -> list[Entry]:
    """Returns an entry for each image in a folder.

    An Ensembl id in an image's path names its protein, as in downloads from the Human Protein Atlas.
    """
    entries = []
    for url in urls:
        path = storage.basename(url) if url == folder else url.removeprefix(f"{folder}/")
        gene = GENE_ID.search(path)
        columns: dict[str, str | None] = dict.fromkeys(("protein", "ensembl_id"), gene[0].upper()) if gene else {}
        entries.append(Entry(path, url, columns))
    return entries


def is_manifest(file: storage.File) -> bool:
    """Returns whether a file is a table that lists images. Of a text file, only the first bytes are read."""
    name = file.url.lower()
    if name.endswith(".xlsx"):
        with suppress(InputError):
            return any(entry.id.lower().endswith(SUFFIXES) for entry in read_manifest(file.url))
    if not file.size or not name.endswith((".csv", ".tsv", ".txt")):
        return False

    head = storage.read(file.url, 0, HEAD_BYTES).lower()
    has_path_header = bool(re.search(rb"\bpath\b", head))
    return has_path_header and any(suffix.encode() in head for suffix in SUFFIXES)


def inbox_items(files: Mapping[str, storage.File], inbox: str) -> dict[str, list[storage.File]]:
    """Returns the files of each manifest in the inbox, by its URL: the manifest itself, and then its images."""
    items = {url: [file] for url, file in files.items() if not storage.is_hidden(url, inbox) and is_manifest(file)}
    for url, item_files in items.items():
        with suppress(InputError):  # its ingest will record what is wrong with it
            item_files += [files[entry.url] for entry in read_manifest(url) if entry.url in files]
    return items

"""Sample sheets in the inbox. Each makes one study of the files that it lists."""

import re
from collections.abc import Mapping

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.tabular.sheets import read_sheet

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MOST_BYTES = 4 << 20
HEAD_BYTES = 4096


def listed_sources(file: storage.File) -> list[str] | None:
    """Returns the URLs in a table's column `path`, or None if the file is no sample sheet."""
    name = file.url.lower()
    if not name.endswith(SUFFIXES) or not 0 < file.size <= MOST_BYTES:
        return None
    is_text = not name.endswith(".xlsx")
    if is_text and not re.search(rb"\bpath\b", storage.read(file.url, 0, HEAD_BYTES).lower()):
        return None
    try:
        sheet = read_sheet(file.url, expect="path")
        column = sheet.find_column("path")
        paths = sheet.keys[column].dropna() if column else []
        urls = [storage.resolve(path.replace("\\", "/"), storage.parent(file.url)) for path in paths]
    except InputError:
        # A sheet that is named as one stays an item, so that its ingest records what is wrong with it.
        return [] if "sample" in storage.basename(name) else None
    return urls or None


def with_studies(
    items: dict[str, list[storage.File]], files: Mapping[str, storage.File], inbox: str
) -> dict[str, list[storage.File]]:
    """Returns the inbox's items with one for each sample sheet, in place of those that a sheet lists."""
    companions = {file.url for url, item_files in items.items() for file in item_files if file.url != url}
    studies = {}
    for url, file in files.items():
        if url in companions or storage.is_hidden(url, inbox) or (sources := listed_sources(file)) is None:
            continue
        studies[url] = [file]
        for source in sources:
            if source in files:
                studies[url] += items.get(source, [files[source]])
            elif source.startswith(f"{inbox}/"):
                studies[url] += [listed for listed in files.values() if listed.url.startswith(f"{source}/")]

    in_a_study = {file for study_files in studies.values() for file in study_files}
    return {url: item_files for url, item_files in items.items() if in_a_study.isdisjoint(item_files)} | studies

"""Finding a CellTypist model: a file, or a name in CellTypist's folder, in lakeloc's cache, or in the public index."""

import json
import os
from difflib import get_close_matches
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel

from lakeloc import console, storage
from lakeloc.errors import InputError, StorageError, short_list
from lakeloc.lake.models.stored import CARD

SCHEME = "celltypist://"
SUFFIX = ".pkl"
INDEX_URL = "https://celltypist.cog.sanger.ac.uk/models/models.json"


class Published(BaseModel, defer_build=True):
    """One model in CellTypist's index."""

    filename: str
    url: str
    details: str = ""

    @property
    def name(self) -> str:
        return self.filename.removesuffix(SUFFIX)


def model_files(url: str) -> dict[str, bytes] | None:
    """Returns the converted files of the CellTypist model at an address, or None if the address is of no such model."""
    if url.startswith(SCHEME):
        return _files_by_name(url.removeprefix(SCHEME).removesuffix(SUFFIX))
    return _convert(url) if url.lower().endswith(SUFFIX) else None


def models_table() -> pa.Table:
    """Returns the table of `lakeloc models --celltypist`. Without the server, it has what this machine knows."""
    try:
        index = _download_index()
    except StorageError as error:
        console.warn(f"{error} Only the models that this machine knows of are listed.")
        index = _local_index()
    places = dict.fromkeys(index, "CellTypist's server")
    places |= dict.fromkeys(_cached(), "lakeloc's cache")
    places |= dict.fromkeys(_installed(), "CellTypist's folder")
    rows = [
        {"name": SCHEME + name, "from": place, "about": index[name].details if name in index else ""}
        for name, place in sorted(places.items())
    ]
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(("name", "from", "about"), pa.string())))


def _convert(url: str) -> dict[str, bytes]:
    from lakeloc.cells.celltypist.converting import MOST_BYTES, convert  # it loads pandas

    try:
        return convert(storage.read(url, 0, MOST_BYTES + 1), url)
    except (FileNotFoundError, IsADirectoryError):
        remedy = f"Check the path. For one of CellTypist's published models, write {SCHEME}NAME."
        raise InputError(f"{url}: no such file. {remedy}") from None


def _files_by_name(name: str) -> dict[str, bytes]:
    """Returns the files of a named model, and downloads it into the cache if this machine lacks it."""
    if name in _installed():
        return _convert(str(_installed()[name]))
    if name in _cached():
        return {path.name: path.read_bytes() for path in _cached()[name].iterdir() if path.is_file()}

    published = _find_published(name)
    console.say(f"Downloading {published.url}")
    files = _convert(published.url)
    for file_name, content in files.items():  # the card comes last, and marks the folder as whole
        with storage.creating(str(_cache_folder() / name / file_name)) as draft:
            draft.write_bytes(content)
    return files


def _find_published(name: str) -> Published:
    """Looks a name up in CellTypist's copy of the index, and then on its server."""
    index = _local_index()
    absence = "its index"
    if name not in index:
        try:
            index = _download_index()
        except StorageError:
            absence = f"{INDEX_URL}, which could not be reached"
    if name in index:
        return index[name]

    known = {known.casefold(): known for known in [*index, *_installed(), *_cached()]}
    close = [known[key] for key in get_close_matches(name.casefold(), known)]
    remedy = f"Did you mean {short_list(close)}?" if close else "`lakeloc models --celltypist` lists the models."
    raise InputError(f"{SCHEME}{name} is neither in {_celltypist_folder()} nor in {absence}. {remedy}")


def _celltypist_folder() -> Path:
    return Path(os.environ.get("CELLTYPIST_FOLDER") or Path.home() / ".celltypist", "data/models").absolute()


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lakeloc/celltypist").absolute()


def _installed() -> dict[str, Path]:
    """Returns the files in CellTypist's own folder, by the model's name."""
    return {path.stem: path for path in _celltypist_folder().glob(f"*{SUFFIX}")}


def _cached() -> dict[str, Path]:
    """Returns the folders of the models that lakeloc has downloaded and converted, by name."""
    return {card.parent.name: card.parent for card in _cache_folder().glob(f"*/{CARD}")}


def _local_index() -> dict[str, Published]:
    path = _celltypist_folder() / "models.json"
    return _parse_index(path.read_bytes(), path) if path.exists() else {}


def _download_index() -> dict[str, Published]:
    try:
        return _parse_index(storage.read(INDEX_URL), INDEX_URL)
    except FileNotFoundError:
        raise StorageError(f"{INDEX_URL} could not be downloaded.") from None


def _parse_index(content: bytes, origin: object) -> dict[str, Published]:
    """Returns an index's models by name. A name becomes a folder of the cache, so one with a slash is left out."""
    try:
        models = [Published.model_validate(entry) for entry in json.loads(content)["models"]]
    except (ValueError, TypeError, KeyError):
        raise StorageError(f"{origin} is not CellTypist's index of models.") from None
    return {model.name: model for model in models if "/" not in model.name and storage.is_web(model.url)}

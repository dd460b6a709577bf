"""Published files, by a web address or as `figshare://ARTICLE/FILE`: their names, sizes and checksums."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ValidationError

from lakeloc import storage
from lakeloc.errors import InputError, StorageError
from lakeloc.storage import web

FIGSHARE = re.compile(r"figshare://(\d+)/(\d+)")
FIGSHARE_API = "https://api.figshare.com/v2"
MIRROR = "LAKELOC_MIRROR"
ATTEMPTS_AT_THE_API = 2


@dataclass(frozen=True)
class PublishedFile:
    """A file as its server describes it."""

    url: str
    name: str
    size: int | None
    md5: str | None = None
    modified: str | None = None


class _FigshareFile(BaseModel, defer_build=True):
    """The answer of figshare's API for one file. Either checksum may be empty."""

    name: str
    size: int
    download_url: str
    computed_md5: str | None = None
    supplied_md5: str | None = None


def describe(address: str) -> PublishedFile:
    """Asks the server about a file, and fetches none of it."""
    if not (FIGSHARE.fullmatch(address) or storage.is_web(address)):
        raise InputError(f"{address} cannot be downloaded. Write https://HOST/PATH, or figshare://ARTICLE/FILE.")
    try:
        file = _describe_on_the_web(address) if storage.is_web(address) else _describe_on_figshare(address)
    except web.DeadLink as error:
        raise web.DeadLink(f"{address}: {error}") from None
    if not file.name or file.name.startswith(".") or "/" in file.name:
        raise InputError(f"{address}: {file.name!r} cannot be a file's name. Give the address of one file.")
    return file


def _mirrored(url: str) -> str:
    """Returns an address as MIRROR/HOST/PATH, if the environment names a mirror."""
    mirror = os.environ.get(MIRROR)
    return f"{mirror.rstrip('/')}/{url.partition('://')[2]}" if mirror else url


def _describe_on_the_web(address: str) -> PublishedFile:
    url = _mirrored(address)
    headers = web.headers_of(url)
    if headers.content_type.startswith("text/html"):
        raise StorageError(f"{url} gives a web page, and not the file.")
    name = unquote(storage.basename(urlsplit(address).path))
    return PublishedFile(url, name, headers.size, modified=headers.modified)


def _describe_on_figshare(address: str) -> PublishedFile:
    url = _mirrored(FIGSHARE.sub(rf"{FIGSHARE_API}/articles/\1/files/\2", address))
    try:
        file = _FigshareFile.model_validate_json(b"".join(web.stream(url, attempts=ATTEMPTS_AT_THE_API)))
    except ValidationError:
        raise StorageError(f"{url} does not describe a file of figshare.") from None
    md5 = file.computed_md5 or file.supplied_md5 or None
    return PublishedFile(_mirrored(file.download_url), file.name, file.size, md5)

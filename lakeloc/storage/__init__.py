"""Files by URL: an absolute path, `s3://` or, for reading, `http(s)://` and a model's `hf://`.

An absent file raises FileNotFoundError. Any other fault of a bucket raises StorageError, and of a disk OSError.
No call reads `[` or `*` in a user's path as a pattern.
"""

import operator
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import fsspec

from lakeloc.errors import InputError, StorageError
from lakeloc.storage import hub
from lakeloc.storage.buckets import split_url

BYTES_PER_REQUEST = 64 << 20
MOST_REQUESTS_AT_ONCE = 8
CATALOGUE_SCHEMES: set[str] = set()
"""The schemes of the addresses that the families look up themselves."""
SECRET_IN_URL = re.compile(r"://[^/\s]+@|[?&](x-amz-[\w-]+|awsaccesskeyid|signature|sig|\w*token)=", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class File:
    """A file as a listing gives it."""

    url: str
    size: int
    stamp: str
    """The ETag, or the modification time: it changes when the content does."""
    modified: float


def is_local(url: str) -> bool:
    return "://" not in url


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_hub(url: str) -> bool:
    return url.startswith("hf://")


def is_catalogue(url: str) -> bool:
    """Whether an address names an entry of a public catalogue, which only its family can look up."""
    return not (is_local(url) or is_s3(url) or is_web(url) or is_hub(url))


def is_hidden(url: str, root: str) -> bool:
    """Whether a file under `root` is one that an editor, macOS or an unfinished copy leaves behind."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in url.removeprefix(root).split("/"))


def resolve(path: str, base: str) -> str:
    """Returns `path` as a full URL, taking a relative one from the folder `base`."""
    path = os.path.expanduser(path.removeprefix("file://"))
    if is_local(path) and not os.path.isabs(path):
        path = f"{base}/{path}"
    if is_web(path) or is_hub(path) or path.partition("://")[0] in CATALOGUE_SCHEMES:
        return path
    scheme, separator, rest = path.rpartition("://")
    if separator and scheme != "s3":
        raise InputError(f"{path}: {scheme}:// is not supported. Use a folder or an s3:// address.")
    return scheme + separator + os.path.normpath(rest)


def moved_url(url: str, old_root: str, new_root: str) -> str:
    """Returns a URL under one root as it is under another, and any other text as it is."""
    return new_root + url.removeprefix(old_root) if url.startswith(f"{old_root}/") else url


def basename(url: str) -> str:
    return url.rpartition("/")[2]


def parent(url: str) -> str:
    return url.rpartition("/")[0]


def is_s3(url: str) -> bool:
    return url.startswith("s3://")


def load_s3() -> Any:
    """Returns the module `lakeloc.storage.s3`. It is imported late, since that takes half a second."""
    import lakeloc.storage.s3

    return lakeloc.storage.s3


def filesystem(url: str) -> Any:
    """Returns the fsspec file system that serves the URL."""
    if is_hub(url):
        raise InputError(f"{url}: only --model and --from take an hf:// address. Use a folder or an s3:// address.")
    if is_catalogue(url):
        raise InputError(f"{url} cannot be used here. Use a folder or an s3:// address.")
    if is_s3(url):
        return load_s3().reader(url)
    if is_web(url):
        return fsspec.filesystem("http", client_kwargs={"trust_env": True})  # or it ignores the proxies
    return fsspec.filesystem("file")


def exists(url: str) -> bool:
    return is_catalogue(url) or filesystem(url).exists(url)


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    """Returns a file's content, or its bytes from `start` up to `end`."""
    if is_s3(url):
        return load_s3().read(url, start, end)
    if is_hub(url):
        return hub.read(url)
    try:
        return filesystem(url).cat_file(url, start=start, end=end)
    except Exception as error:
        if is_local(url) or isinstance(error, FileNotFoundError):
            raise
        raise StorageError(f"{url} could not be downloaded ({error}). Check the address, or try again.") from error


def call_concurrently(url: str, *calls: Callable[[], Any]) -> list[Any]:
    """Returns the results of calls that read from where `url` is. On S3 they mostly wait, so they run in threads."""
    if is_local(url) or len(calls) < 2:
        return [call() for call in calls]
    with ThreadPoolExecutor(min(len(calls), MOST_REQUESTS_AT_ONCE)) as threads:
        return list(threads.map(operator.call, calls))


def _raise_unless_gone(error: OSError) -> None:
    """Raises an error of os.walk, which would else pass over a folder that fails as if it were empty."""
    is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
    if not is_gone and basename(error.filename) != "lost+found":
        raise error


def files(url: str) -> list[File]:
    """Lists the file at `url`, or every file under it, sorted; nothing if it is absent."""
    if is_local(url):
        return sorted(_local_files(url))
    if is_catalogue(url):
        return [File(url, 0, "", 0)]
    if is_web(url) or is_hub(url):
        raise InputError(f"{url}: a web address cannot be listed. Download it into the lake or a folder first.")
    return sorted(_s3_files(url.rstrip("/")))


def first_files(url: str, most: int) -> list[File]:
    """Lists up to so many files of a folder, which on S3 takes one request."""
    if is_local(url):
        return sorted(islice(_local_files(url), most))
    return _listed_files(url, next(load_s3().list_pages(f"{url}/", MaxKeys=most)).get("Contents", []))


def _local_paths(root: str) -> Iterator[str]:
    """Yields `root` if it is a file, and else the path of every file under it."""
    if os.path.isfile(root):
        yield root
        return
    for folder, _, names in os.walk(root, onerror=_raise_unless_gone, followlinks=True):
        for name in names:
            yield f"{folder}/{name}"


def _local_files(root: str) -> Iterator[File]:
    for path in _local_paths(root):
        try:
            status = os.stat(path)
        except FileNotFoundError:
            continue
        # ctime too: a copy that preserves an old mtime has only just arrived.
        modified = max(status.st_mtime, status.st_ctime)
        yield File(path, status.st_size, str(status.st_mtime_ns), modified)


def _s3_files(url: str) -> list[File]:
    """Lists the objects under `url` as a folder, or else the one object that has that very key."""
    _, key = split_url(url)
    entries = []
    try:
        for page in load_s3().list_pages(f"{url}/"):
            entries += page.get("Contents", [])
        if key and not entries:
            first_page = next(load_s3().list_pages(url, MaxKeys=1))
            entries = [entry for entry in first_page.get("Contents", []) if entry["Key"] == key]
    except load_s3().Refused:  # a public bucket may serve its objects, and no listing
        entries = [load_s3().describe_object(url)]
        if not entries[0]:
            raise
    return _listed_files(url, entries)


def _listed_files(url: str, entries: list[Any]) -> list[File]:
    """Turns the entries of a listing under `url` into files, without the markers of folders."""
    name, _ = split_url(url)
    return [
        File(f"s3://{name}/{entry['Key']}", entry["Size"], entry["ETag"], entry["LastModified"].timestamp())
        for entry in entries
        if not entry["Key"].endswith("/")
    ]


def children(url: str) -> list[str]:
    """Lists the names directly under a folder."""
    if is_local(url):
        return sorted(os.listdir(url)) if os.path.isdir(url) else []
    keys = []
    for page in load_s3().list_pages(f"{url.rstrip('/')}/", Delimiter="/"):
        keys += [entry["Prefix"].rstrip("/") for entry in page.get("CommonPrefixes", [])]
        keys += [entry["Key"] for entry in page.get("Contents", [])]
    names = {basename(key) for key in keys}
    return sorted(names - {""})


def remove(url: str) -> None:
    """Removes a file or a whole folder of lakeloc's own, if it is there."""
    if is_s3(url):
        load_s3().delete([file.url for file in files(url)])
    while is_local(url) and os.path.lexists(url):
        with suppress(FileNotFoundError):  # another job is removing it too
            if os.path.isdir(url):
                shutil.rmtree(url)
            else:
                os.remove(url)


def _download(file: File, path: Path) -> None:
    """Copies a remote file to the local disk in pieces, so that it is never in memory as a whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as copy:
        for start in range(0, file.size, BYTES_PER_REQUEST):
            copy.write(read(file.url, start, start + BYTES_PER_REQUEST))


@contextmanager
def local_copy(url: str) -> Iterator[Path]:
    """Yields a file or folder on this machine's disk, for readers that seek. A remote one is downloaded for a while."""
    if is_local(url):
        yield Path(url)
        return
    with tempfile.TemporaryDirectory(prefix="lakeloc-") as folder:
        target = Path(folder, basename(url))
        for file in files(url):
            path = Path(str(target) + file.url.removeprefix(url))
            if path.resolve().is_relative_to(target.resolve()):  # an S3 key may hold `..`
                _download(file, path)
        yield target


@contextmanager
def creating(url: str) -> Iterator[Path]:
    """Yields a local file to fill, which appears at `url` only once it is whole."""
    check_reachable(url)
    if is_local(url):
        os.makedirs(parent(url) or "/", exist_ok=True)
    beside_target = parent(url) if is_local(url) else None  # on the same disk, so that the rename is atomic
    with tempfile.TemporaryDirectory(prefix=".lakeloc-", dir=beside_target) as folder:
        draft = Path(folder, basename(url))
        yield draft
        if is_local(url):
            os.replace(draft, url)
        else:
            upload(str(draft), url)


def upload(path: str, url: str) -> None:
    """Copies a local file to a new place that nothing points to yet."""
    if is_local(url):
        os.makedirs(parent(url), exist_ok=True)
    target = load_s3().bucket(split_url(url)[0]) if is_s3(url) else filesystem(url)
    target.put_file(path, url)


def check_reachable(url: str) -> None:
    """Fails at once if the URL is on S3, and its bucket, its server or the credentials are wrong."""
    if is_s3(url):
        load_s3().check_reachable(url)

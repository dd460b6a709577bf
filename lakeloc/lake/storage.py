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
from importlib import import_module
from pathlib import Path
from typing import Any

import fsspec

from lakeloc.contracts import InputError, StorageError
from lakeloc.lake import hub

BYTES_PER_REQUEST, MOST_REQUESTS_AT_ONCE = 64 << 20, 8
SECRET_IN_URL = re.compile(r"://[^/\s]+@|[?&](x-amz-[\w-]+|awsaccesskeyid|signature|sig|\w*token)=", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class File:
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


def is_hidden(url: str, root: str) -> bool:
    """Whether a file under `root` is one that an editor, macOS or an unfinished copy leaves behind."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in url.removeprefix(root).split("/"))


def resolve(path: str, base: str) -> str:
    """`path` as a full URL, taking a relative one from the folder `base`."""
    path = os.path.expanduser(path.removeprefix("file://"))
    if is_local(path) and not os.path.isabs(path):
        path = f"{base}/{path}"
    if is_web(path) or is_hub(path):
        return path
    scheme, separator, rest = path.rpartition("://")
    if separator and scheme != "s3":
        raise InputError(f"{path}: {scheme}:// is not supported. Use a folder or an s3:// address.")
    return scheme + separator + os.path.normpath(rest)


def basename(url: str) -> str:
    return url.rpartition("/")[2]


def parent(url: str) -> str:
    return url.rpartition("/")[0]


def is_s3(url: str) -> bool:
    return url.startswith("s3://")


def s3() -> Any:
    """Imported late, since it takes half a second."""
    return import_module("lakeloc.lake.s3")


def filesystem(url: str) -> Any:
    if is_hub(url):
        raise InputError(f"{url}: only --model and --from take an hf:// address. Use a folder or an s3:// address.")
    return s3().bucket() if is_s3(url) else fsspec.filesystem("http" if is_web(url) else "file")


def exists(url: str) -> bool:
    return filesystem(url).exists(url)


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    if is_s3(url):
        return s3().read(url, start, end)
    if is_hub(url):
        return hub.read(url)
    try:
        return filesystem(url).cat_file(url, start=start, end=end)
    except Exception as error:
        if is_local(url) or isinstance(error, FileNotFoundError):
            raise
        raise StorageError(f"{url} could not be downloaded ({error}). Check the address, or try again.") from error


def at_once(url: str, *calls: Callable[[], Any]) -> list[Any]:
    """Makes calls that read from where `url` is. On S3 they mostly wait, so there they run side by side."""
    if is_local(url) or len(calls) < 2:
        return [call() for call in calls]
    with ThreadPoolExecutor(min(len(calls), MOST_REQUESTS_AT_ONCE)) as threads:
        return list(threads.map(operator.call, calls))


def _raise_unless_gone(error: OSError) -> None:
    """os.walk would pass over a folder that fails, as if it were empty."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError) and basename(error.filename) != "lost+found":
        raise error


def files(url: str) -> list[File]:
    """The file at `url`, or every file under it; nothing if it is absent."""
    if is_local(url):
        folders = os.walk(url, onerror=_raise_unless_gone, followlinks=True)
        found = []
        for path in [url] if os.path.isfile(url) else (f"{at}/{name}" for at, _, names in folders for name in names):
            with suppress(FileNotFoundError):
                status = os.stat(path)
                # ctime too: a copy that preserves an old mtime has only just arrived.
                found.append(File(path, status.st_size, str(status.st_mtime_ns), max(status.st_mtime, status.st_ctime)))
        return sorted(found)
    if is_web(url) or is_hub(url):
        raise InputError(f"{url}: a web address cannot be listed. Download it into the lake or a folder first.")
    name, key = s3().address(url := url.rstrip("/"))
    listed = [entry for page in s3().pages(f"{url}/") for entry in page.get("Contents", [])]
    if key and not listed:
        listed = [entry for entry in next(s3().pages(url, MaxKeys=1)).get("Contents", []) if entry["Key"] == key]
    return sorted(
        File(f"s3://{name}/{entry['Key']}", entry["Size"], entry["ETag"], entry["LastModified"].timestamp())
        for entry in listed
        if not entry["Key"].endswith("/")
    )


def children(url: str) -> list[str]:
    """The names directly under a folder."""
    if is_local(url):
        return sorted(os.listdir(url)) if os.path.isdir(url) else []
    keys = []
    for page in s3().pages(f"{url.rstrip('/')}/", Delimiter="/"):
        keys += [entry["Prefix"].rstrip("/") for entry in page.get("CommonPrefixes", [])]
        keys += [entry["Key"] for entry in page.get("Contents", [])]
    return sorted(set(filter(None, map(basename, keys))))


def remove(url: str) -> None:
    """Removes a file or a whole folder of lakeloc's own, if it is there."""
    if is_s3(url):
        s3().delete([file.url for file in files(url)])
    while is_local(url) and os.path.lexists(url):
        with suppress(FileNotFoundError):  # another job is removing it too
            (shutil.rmtree if os.path.isdir(url) else os.remove)(url)


@contextmanager
def local_copy(url: str) -> Iterator[Path]:
    """A file or folder on this machine's disk, for readers that seek."""
    if is_local(url):
        yield Path(url)
        return
    with tempfile.TemporaryDirectory(prefix="lakeloc-") as folder:
        target = Path(folder, basename(url))
        for file in files(url):
            path = Path(str(target) + file.url.removeprefix(url))
            if path.resolve().is_relative_to(target.resolve()):  # an S3 key may hold `..`
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "wb") as copy:
                    for start in range(0, file.size, BYTES_PER_REQUEST):
                        copy.write(read(file.url, start, start + BYTES_PER_REQUEST))
        yield target


@contextmanager
def creating(url: str) -> Iterator[Path]:
    """Yields a local file to fill, which appears at `url` only once it is whole."""
    check_reachable(url)
    if is_local(url):
        os.makedirs(parent(url) or "/", exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lakeloc-", dir=parent(url) if is_local(url) else None) as folder:
        yield (draft := Path(folder, basename(url)))
        if is_local(url):
            os.replace(draft, url)
        else:
            filesystem(url).put_file(str(draft), url)


def check_reachable(url: str) -> None:
    if is_s3(url):
        s3().check_reachable(url)

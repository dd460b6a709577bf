"""Downloads over HTTP, through the environment's proxies. A broken transfer goes on from the byte that it reached."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple

import requests
import urllib3

from lakeloc.errors import InputError, StorageError

ATTEMPTS = 7
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300
TIMEOUT_SECONDS = 30
BYTES_PER_READ = 1 << 20
TRANSIENT_STATUSES = (403, 408, 429)  # and all from 500 on. Servers that limit their rate answer 403 too
HEADERS = {"User-Agent": "lakeloc", "Accept-Encoding": "identity"}
FAULTS = (requests.RequestException, urllib3.exceptions.HTTPError)


class DeadLink(InputError):
    """A server says that it has nothing at an address."""


class Headers(NamedTuple):
    """What a server says of a file."""

    size: int | None
    modified: str | None
    content_type: str


@contextmanager
def _get(url: str, start: int = 0) -> Iterator[requests.Response]:
    """Yields the response to a request for a file's bytes from `start` on, before its body is read."""
    headers = HEADERS | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if 400 <= status < 500 and status not in TRANSIENT_STATUSES:
            raise DeadLink(f"the link is dead (HTTP {status}). Correct it, or remove it.")
        if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):  # a filter of robots answers 202, with no file
            raise requests.HTTPError(f"HTTP Error {status}", response=response)
        yield response


def _cause(error: BaseException) -> str:
    """Returns a fault's first cause, without the libraries' wrappers, which repeat signed addresses."""
    inner = error.__cause__ or error.__context__
    return _cause(inner) if inner else str(error)


def content_length(url: str) -> int | None:
    """Returns the size that a server states for a URL, or None if it states none or does not answer soon."""
    try:
        response = requests.head(url, headers=HEADERS, timeout=5, allow_redirects=True)
        response.raise_for_status()
    except FAULTS:
        return None
    return int(response.headers.get("Content-Length", 0)) or None


def headers_of(url: str) -> Headers:
    """Asks once for a file's headers. It sends GET, since an address that is signed for that refuses HEAD."""
    try:
        with _get(url) as response:
            headers = response.headers
    except FAULTS as error:
        raise StorageError(f"{url} does not answer ({_cause(error)}).") from None
    size = int(headers.get("Content-Length", 0)) or None
    return Headers(size, headers.get("Last-Modified"), headers.get("Content-Type", ""))


def stream(url: str, start: int = 0, modified: str | None = None, attempts: int = ATTEMPTS) -> Iterator[bytes]:
    """Yields a file's bytes from `start` on, and gives up after so many requests in a row that bring none.

    `modified` is the file's time when its first bytes were fetched, if that was earlier.
    """
    position = start
    n_failures = 0
    wait = 0.0
    while True:
        time.sleep(wait)
        try:
            with _get(url, position) as response:
                modified = modified or response.headers.get("Last-Modified")
                if response.headers.get("Last-Modified", modified) != modified:
                    raise StorageError(f"{url} has changed during the download. Run the command again.")
                for chunk in _body_from(response, position):
                    position += len(chunk)
                    n_failures = 0
                    yield chunk
            return
        except FAULTS as error:
            failure = _cause(error)
            wait = max(FIRST_WAIT_SECONDS * 2**n_failures, _retry_after_seconds(error))
            n_failures += 1
        if wait > LONGEST_WAIT_SECONDS:
            failure += f", with a request to wait {wait:,.0f} s"
        if wait > LONGEST_WAIT_SECONDS or n_failures == attempts:
            raise StorageError(f"{url}: the download keeps failing ({failure}). The same command resumes it later.")


def _body_from(response: requests.Response, start: int) -> Iterator[bytes]:
    """Yields a file's bytes from `start` on, as they arrive. A server that knows no ranges sends those before too."""
    n_unwanted = 0 if response.status_code == HTTPStatus.PARTIAL_CONTENT else start
    while chunk := response.raw.read1(BYTES_PER_READ):
        if len(chunk) > n_unwanted:
            yield chunk[n_unwanted:]
        n_unwanted = max(0, n_unwanted - len(chunk))


def _retry_after_seconds(error: Exception) -> float:
    """Returns the wait that the server asked for, or 0."""
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    try:
        return urllib3.Retry().get_retry_after(error.response.raw) or 0
    except urllib3.exceptions.InvalidHeader:
        return 0

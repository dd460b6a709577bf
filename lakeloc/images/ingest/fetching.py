"""Fetching an image from a folder, S3 or the web, and bringing it into its stored form."""

import math
import os
import time
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import numpy as np
from PIL import Image

from lakeloc import storage
from lakeloc.errors import InputError, StorageError
from lakeloc.images.formats import decoding
from lakeloc.images.store import stain, tiles
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.unscanned import fill_unscanned_areas

ATTEMPTS = 7
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300
TIMEOUT_SECONDS = 30
TRANSIENT_STATUSES = (403, 408, 429)  # and all from 500 on. Servers that limit their rate answer 403 too
PARTIAL_CONTENT = 206
MOST_BYTES = 2**30


def _request(url: str, method: str = "GET", **headers: str) -> Request:
    """Returns a request for the URL, with any characters escaped that a server would refuse."""
    escaped = quote(url, safe="%/:?=&#+~,;@")
    return Request(escaped, headers={"User-Agent": "lakeloc", **headers}, method=method)


def download(url: str) -> bytes:
    """Downloads a URL, with retries after growing waits. A broken transfer goes on from the byte that it reached."""
    content = bytearray()
    wait = 0.0
    for attempt in range(ATTEMPTS):
        time.sleep(wait)
        try:
            _download_rest(url, content)
            return bytes(content)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code < 500 and error.code not in TRANSIENT_STATUSES:
                raise InputError(f"the link is dead (HTTP {error.code}). Correct it, or remove it.") from None
            failure = str(error)
            wait = max(FIRST_WAIT_SECONDS * 2**attempt, _retry_after_seconds(error))
            if wait > LONGEST_WAIT_SECONDS:
                failure += f", with a request to wait {wait:,.0f} s"
                break
    raise StorageError(f"{url}: the download keeps failing ({failure}). The same command resumes it later.")


def _download_rest(url: str, content: bytearray) -> None:
    """Appends the bytes that `content` still lacks, in one request. If the server sends the whole, it starts again."""
    headers = {"Range": f"bytes={len(content)}-"} if content else {}
    with urlopen(_request(url, **headers), timeout=TIMEOUT_SECONDS) as response:
        if response.status != PARTIAL_CONTENT:
            content.clear()
        while chunk := response.read(1 << 16):
            content += chunk
            if len(content) > MOST_BYTES:
                raise InputError(f"it is over the limit of {MOST_BYTES:,} bytes. Cut it into cores or regions.")
        if response.length:
            raise IncompleteRead(b"")


def _retry_after_seconds(error: Exception) -> float:
    """Returns the wait that the server asked for, or 0. Its header Retry-After holds seconds or a date."""
    if not isinstance(error, HTTPError):
        return 0
    header = error.headers.get("Retry-After", "").strip()
    date = parsedate_tz(header)
    if date:
        return mktime_tz(date) - time.time()
    return int(header) if header.isdecimal() else 0


def content_length(url: str) -> int | None:
    """Returns the size that a server states for a URL, or None if it states none or does not answer."""
    try:
        with urlopen(_request(url, "HEAD"), timeout=5) as response:
            return int(response.headers.get("Content-Length", 0)) or None
    except (OSError, HTTPException):
        return None


def encode_image(image: Image.Image, source_bytes: float, mpp: float | None) -> EncodedImage:
    """Measures an image's stain, and tiles it into a record whose size is bounded by that of its source."""
    rgb = tiles.as_rgb(image)
    scanned = fill_unscanned_areas(rgb)
    stained_fraction = stain.stained_fraction(scanned)
    content = tiles.encode(image if scanned is rgb else scanned, source_bytes)
    return EncodedImage(image.width, image.height, stained_fraction, content, mpp or decoding.mpp_of(image))


def fetch(url: str, mpp: float | None = None, scene: int | None = None) -> EncodedImage:
    """Reads the image at a URL, and returns its record. `mpp` overrides the file's own, and errors name the image."""
    try:
        content = download(url) if storage.is_web(url) else storage.read(url)
        return encode_image(decoding.decode(content, scene), len(content), mpp)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"{url}: no such file. Correct its path.") from None
    except InputError as error:
        raise type(error)(f"{url}: {error}") from None


def record_as_stored(
    image: str | os.PathLike[str] | Image.Image, mpp: float | None = None, scene: int | None = None
) -> EncodedImage:
    """Returns an image's record as an ingest would store it, so that a notebook and a job see the same pixels."""
    if not isinstance(image, Image.Image):
        return fetch(storage.resolve(os.fspath(image), os.getcwd()), mpp, scene)

    if image.mode.startswith(("I", "F")):  # Pillow would clip deep greys, not scale them
        image = Image.fromarray(decoding.to_eight_bits(np.asarray(image)))
    return encode_image(image, math.inf, mpp)

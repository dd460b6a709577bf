"""Fetching an image from a folder, S3 or the web, and bringing it into its stored form."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.images.formats import decoding
from lakeloc.images.measuring import stain
from lakeloc.images.measuring.unscanned import fill_unscanned_areas
from lakeloc.images.store import tiles
from lakeloc.images.store.parts import EncodedImage
from lakeloc.storage import web

MOST_BYTES = 2**30


def download(url: str) -> bytes:
    """Downloads an image, and refuses one that is too large for memory."""
    content = bytearray()
    for chunk in web.stream(url):
        content += chunk
        if len(content) > MOST_BYTES:
            raise InputError(f"it is over the limit of {MOST_BYTES:,} bytes. Cut it into cores or regions.")
    return bytes(content)


def encode_image(image: Image.Image, source_bytes: float, mpp: float | None) -> EncodedImage:
    """Measures an image's stain, and tiles it into a record whose size is bounded by that of its source."""
    rgb = tiles.as_rgb(image)
    scanned = fill_unscanned_areas(rgb)
    stained_fraction = stain.stained_fraction(scanned)
    content = tiles.encode(image if scanned is rgb else scanned, source_bytes)
    return EncodedImage(image.width, image.height, stained_fraction, content, mpp or decoding.mpp_of(image))


@contextmanager
def decoded(url: str, scene: int | None) -> Iterator[tuple[Image.Image, int]]:
    """Yields the image at a URL, with its file's size. Errors name the image."""
    try:
        content = download(url) if storage.is_web(url) else storage.read(url)
        yield decoding.decode(content, scene), len(content)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"{url}: no such file. Correct its path.") from None
    except InputError as error:
        raise type(error)(f"{url}: {error}") from None


def fetch(url: str, mpp: float | None = None, scene: int | None = None) -> EncodedImage:
    """Reads the image at a URL, and returns its record. `mpp` overrides the file's own."""
    with decoded(url, scene) as (image, n_bytes):
        return encode_image(image, n_bytes, mpp)


def record_as_stored(
    image: str | os.PathLike[str] | Image.Image, mpp: float | None = None, scene: int | None = None
) -> EncodedImage:
    """Returns an image's record as an ingest would store it, so that a notebook and a job see the same pixels."""
    if not isinstance(image, Image.Image):
        return fetch(storage.resolve(os.fspath(image), os.getcwd()), mpp, scene)

    if image.mode.startswith(("I", "F")):  # Pillow would clip deep greys, not scale them
        image = Image.fromarray(decoding.to_eight_bits(np.asarray(image)))
    return encode_image(image, math.inf, mpp)

"""All the work on an image that needs no network. CPU tasks do it, so that a GPU's one thread only runs the model."""

import pickle
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lakeloc.images.annotating import refusing
from lakeloc.images.annotating.grading import measure
from lakeloc.images.annotating.patches import Patch, guiding_map, place_patches, stained_squares
from lakeloc.images.measuring.cells import Measurement
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.scale import mpp_of
from lakeloc.images.store.standard import StandardImage

MAP_SHAPE_WITHOUT_D = 16, 16


class Cutout(NamedTuple):
    """What branch P reads of one image."""

    patches: list[Patch]
    """The places of the patches, in the image's own pixels."""
    pictures: np.ndarray
    stain_weights: np.ndarray | None


class NetworkInput(NamedTuple):
    """What both branches read of one image."""

    view: np.ndarray
    cutout: Cutout | StandardImage
    """The image itself, if its patches cannot be cut before branch D has placed them."""


class PreparedImage(NamedTuple):
    """An image's row before the model has seen it, and the model's input. A refused image has only the row."""

    row: dict[str, Any]
    input: NetworkInput | None
    measurement: Measurement | None


def waits_for_branch_d(settings: ImageSettings) -> bool:
    """Returns whether an image's patches, or their scores, depend on branch D's output."""
    return settings.branch_d and settings.placement != "stain"


@cache
def map_shape(settings: ImageSettings) -> tuple[int, ...]:
    """Returns the cells down and across the map that places the patches. With branch D, they are its features'."""
    if not settings.branch_d:
        return MAP_SHAPE_WITHOUT_D

    import torch

    from lakeloc.images.model.network import Branch

    with torch.no_grad(), torch.random.fork_rng([]):
        blank = torch.zeros(1, 3, settings.view_size, settings.view_size)
        return tuple(Branch(1, settings).eval().forward_normalised(blank).features.shape[2:])


def cut_out(image: StandardImage, view: np.ndarray, activation: np.ndarray, settings: ImageSettings) -> Cutout:
    """Places an image's patches and cuts them."""
    patches = place_patches(guiding_map(activation, view, settings), view, *image.size, settings)
    pixels = np.array([image.patch(patch.x, patch.y, patch.size) for patch in patches])
    places = [Patch(*image.to_source_pixels(patch.x, patch.y, patch.size), patch.score) for patch in patches]
    return Cutout(places, *stained_squares(pixels, settings))


def network_input(image: StandardImage, settings: ImageSettings) -> NetworkInput:
    """Returns an image's view, and its patches if those can be placed without the network."""
    view = image.view(settings)
    if waits_for_branch_d(settings):
        return NetworkInput(view, image)
    return NetworkInput(view, cut_out(image, view, np.zeros(map_shape(settings)), settings))


def prepare(record: EncodedImage, settings: ImageSettings, *, with_nuclei: bool) -> PreparedImage:
    """Decodes an image, judges its colours, focus and scale, measures its cells, and cuts the model's input from it."""
    image = record.open()
    reason = refusing.reason_from_colours(image.overview) or refusing.reason_from_detail(image, settings)
    mpp = mpp_of(image) if with_nuclei and not reason else None
    measurement = measure(image, mpp) if mpp and mpp <= refusing.COARSEST_MPP else None
    if record.is_blank and reason in (None, refusing.BLURRED, refusing.LOW_MAGNIFICATION):
        reason = refusing.NO_STAIN

    no_call: dict[str, Any] = {"locations": [], "scores": [], "patches": []}
    row = no_call | {"stained_fraction": record.stained_fraction, "unknown_reason": reason}
    model_input = None if reason else network_input(StandardImage.of(image, settings), settings)
    return PreparedImage(row, model_input, measurement)


def packed(objects: Iterable[object]) -> pa.Array:
    """Returns a column in which objects travel from a task to its reader. It is never stored."""
    return pa.array(map(pickle.dumps, objects), pa.large_binary())


def unpacked(column: pa.ChunkedArray) -> list[Any]:
    """Returns the objects of a column that `packed` has made."""
    return [pickle.loads(value.as_buffer()) for value in column]

"""All the work on an image that needs no network. CPU tasks do it, so that a GPU's one thread only runs the model."""

import pickle
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lakeloc.contracts import Arrays
from lakeloc.images.annotating import refusing
from lakeloc.images.annotating.grading import Measurement
from lakeloc.images.annotating.patches import Patch, guiding_map, place_patches, stained_squares
from lakeloc.images.measuring.patterns import measure_patterns
from lakeloc.images.measuring.stain import BACKGROUND_DAB, dye_amounts
from lakeloc.images.model.settings import TILE_MPP, ImageSettings
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.scale import mpp_of
from lakeloc.images.store.standard import StandardImage
from lakeloc.images.store.tiles import TiledImage

MAP_SHAPE_WITHOUT_D = 16, 16
POOLED_DAB = 1e-4, 1  # optical densities. A tile with no DAB is pooled evenly, and a black spot does not take over


class Cutout(NamedTuple):
    """What branch P reads of one image."""

    patches: list[Patch]
    """The places of the patches, in the image's own pixels."""
    pictures: np.ndarray
    stain_weights: np.ndarray | None


class NetworkInput(NamedTuple):
    """What the branches D and P read of one image."""

    view: np.ndarray
    cutout: Cutout | StandardImage
    """The image itself, if its patches cannot be cut before branch D has placed them."""


class StainInput(NamedTuple):
    """What branch S reads of one image: the tiles with the most detail in their DAB."""

    patches: list[Patch]
    """The places among which the tiles were chosen."""
    tiles: Arrays
    shares: np.ndarray
    """Each tile's say."""


class ModelInput(NamedTuple):
    """What a model reads of one image, with None for the branches that it lacks."""

    of_networks: NetworkInput | None
    of_s: StainInput | None


class PreparedImage(NamedTuple):
    """An image's row before the model has seen it, and the model's input. A refused image has only the row."""

    row: dict[str, Any]
    input: ModelInput | None
    measurement: Measurement | None


def waits_for_branch_d(settings: ImageSettings) -> bool:
    """Returns whether an image's patches, or their scores, depend on branch D's output."""
    return "d" in settings.branches and settings.placement != "stain"


@cache
def map_shape(settings: ImageSettings) -> tuple[int, ...]:
    """Returns the cells down and across the map that places the patches. With branch D, they are its features'."""
    if "d" not in settings.branches:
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


def read_tiles(pictures: np.ndarray) -> Arrays:
    """Returns what branch S reads of some tiles in the standard colours."""
    dab = (dye_amounts(pictures)[..., 1] - BACKGROUND_DAB).clip(*POOLED_DAB)
    return {"pixels": pictures, "dab": dab, "measurements": measure_patterns(pictures, TILE_MPP)}


def stain_input(source: TiledImage, settings: ImageSettings) -> StainInput:
    """Chooses an image's tiles, and measures them."""
    settings = settings.for_tiles()
    image = StandardImage.of(source, settings)
    patches, pictures, detail = cut_out(image, image.view(settings), np.zeros(map_shape(settings)), settings)
    assert detail is not None
    return StainInput(patches, read_tiles(pictures), detail**2 / np.sum(detail**2))


def model_input(image: TiledImage, settings: ImageSettings) -> ModelInput:
    """Returns what the model's branches read of an image."""
    of_networks = network_input(StandardImage.of(image, settings), settings) if "p" in settings.branches else None
    return ModelInput(of_networks, stain_input(image, settings) if "s" in settings.branches else None)


def prepare(
    record: EncodedImage, settings: ImageSettings, *, with_nuclei: bool, for_gpu: bool = False
) -> PreparedImage:
    """Decodes an image, judges its colours, focus and scale, and cuts the model's input from it."""
    image = record.open()
    reason = refusing.reason_from_colours(image.overview) or refusing.reason_from_detail(image, settings)
    mpp = mpp_of(image) if with_nuclei and not reason else None
    measurement = Measurement(image, mpp, ahead=for_gpu) if mpp and mpp <= refusing.COARSEST_MPP else None
    if record.is_blank and reason in (None, refusing.BLURRED, refusing.LOW_MAGNIFICATION):
        reason = refusing.NO_STAIN

    no_call: dict[str, Any] = {"locations": [], "scores": [], "patches": []}
    row = no_call | {"stained_fraction": record.stained_fraction, "unknown_reason": reason}
    return PreparedImage(row, None if reason else model_input(image, settings), measurement)


def packed(objects: Iterable[object]) -> pa.Array:
    """Returns a column in which objects travel from a task to its reader. It is never stored."""
    return pa.array(map(pickle.dumps, objects), pa.large_binary())


def unpacked(column: pa.ChunkedArray) -> list[Any]:
    """Returns the objects of a column that `packed` has made."""
    return [pickle.loads(value.as_buffer()) for value in column]

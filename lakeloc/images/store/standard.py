"""A stored image as a model sees it: at the model's scale, and in its colours."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from lakeloc.images.measuring.normalising import Normaliser
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.scale import estimated_mpp
from lakeloc.images.store.tiles import TiledImage

SAME_SCALE = 0.03  # resampling by less would only blur
NUCLEI_DIFFER = 1.5  # times in size, between tissues at one scale
SHRUNK_FOR_COLOURS = 4


def scale_of(image: TiledImage, settings: ImageSettings) -> float:
    """Returns how many of the model's pixels lie along one of the image's; 1 if either scale is not known."""
    if not settings.mpp:
        return 1
    if image.mpp:
        scale = image.mpp / settings.mpp
        return scale if abs(scale - 1) > SAME_SCALE else 1

    estimate = estimated_mpp(image) if settings.estimate_scale else None
    scale = estimate / settings.mpp if estimate else 1
    return scale if max(scale, 1 / scale) > NUCLEI_DIFFER else 1


def describe_unknown_scale(n_images: int, settings: ImageSettings) -> str:
    """Says what a model does with images of an unknown scale, for a sentence that starts with "The"."""
    cause = f"scale of {n_images:,} images is not known"
    if settings.estimate_scale:
        return f"{cause}, so it is estimated from the size of their nuclei"
    return f"{cause}, so they are taken to have {settings.mpp:g} microns a pixel"


def normaliser_of(image: TiledImage, scale: float) -> Normaliser:
    """Estimates an image's normaliser from its overview, at one scale for all images: shrinking blends the dyes."""
    overview = image.overview
    width = max(1, min(overview.width, round(image.width * scale / SHRUNK_FOR_COLOURS)))
    height = max(1, min(overview.height, round(image.height * scale / SHRUNK_FOR_COLOURS)))
    shrunk = overview.resize((width, height), Image.Resampling.BOX)
    return Normaliser.of(np.asarray(shrunk))


@dataclass(frozen=True)
class StandardImage:
    """A tiled image whose views and patches come at a model's scale, and with their stain normalised."""

    source: TiledImage
    scale: float
    normaliser: Normaliser | None

    @classmethod
    def of(cls, image: TiledImage, settings: ImageSettings) -> "StandardImage":
        """Returns the image as a model with these settings sees it."""
        scale = scale_of(image, settings)
        normaliser = normaliser_of(image, scale) if settings.normalise_stain else None
        return cls(image, scale, normaliser)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in the model's pixels."""
        return round(self.source.width * self.scale), round(self.source.height * self.scale)

    def _normalised(self, picture: Image.Image) -> np.ndarray:
        """Returns the picture's pixels, with their stain normalised if the model asks for that."""
        pixels = np.asarray(picture)
        return self.normaliser(pixels) if self.normaliser else pixels

    def view(self, settings: ImageSettings) -> np.ndarray:
        """Returns what branch D sees: the middle of the image, shrunk to a square."""
        return self._normalised(self.source.view(settings.view_share, settings.view_size))

    def to_source_pixels(self, x: int, y: int, side: float) -> tuple[int, int, int]:
        """Converts a square's corner and side from the model's pixels to the image's, and keeps it inside the image."""
        source = self.source
        source_side = min(max(1, round(side / self.scale)), source.width, source.height)
        corner = [round(x / self.scale), round(y / self.scale)]
        farthest_corner = [source.width - source_side, source.height - source_side]
        source_x, source_y = np.clip(corner, 0, farthest_corner)
        return int(source_x), int(source_y), source_side

    def raw_patch(self, x: int, y: int, side: int, zoom: float = 1) -> Image.Image:
        """Returns a square at the model's scale, magnified by `zoom`, in the image's own colours."""
        square = self.to_source_pixels(x, y, side / zoom)
        return self.source.patch(*square).resize((side, side), Image.Resampling.LANCZOS)

    def patch(self, x: int, y: int, side: int, zoom: float = 1) -> np.ndarray:
        """Returns what branch P sees of a square: `raw_patch` in the model's colours."""
        return self._normalised(self.raw_patch(x, y, side, zoom))

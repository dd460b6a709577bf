"""A stored image as a model sees it: at the model's scale, and in its colours."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.normalising import Normaliser
from lakeloc.images.store.tiles import TiledImage

SAME_SCALE = 0.03  # resampling by less would only blur
SHRUNK_FOR_COLOURS = 4


def scale_of(image_mpp: float | None, settings: ImageSettings) -> float:
    """How many of the model's pixels lie along one of the image's."""
    scale = image_mpp / settings.mpp if image_mpp and settings.mpp else 1
    return scale if abs(scale - 1) > SAME_SCALE else 1


def normaliser_of(image: TiledImage, scale: float) -> Normaliser:
    """From the overview at one scale for all images, since shrinking blends the dyes."""
    size = [
        max(1, min(side, round(whole * scale / SHRUNK_FOR_COLOURS)))
        for side, whole in zip(image.overview.size, (image.width, image.height), strict=True)
    ]
    return Normaliser.of(np.asarray(image.overview.resize((size[0], size[1]), Image.Resampling.BOX)))


@dataclass(frozen=True)
class StandardImage:
    source: TiledImage
    scale: float
    normaliser: Normaliser | None

    @classmethod
    def of(cls, image: TiledImage, settings: ImageSettings) -> "StandardImage":
        scale = scale_of(image.mpp, settings)
        return cls(image, scale, normaliser_of(image, scale) if settings.normalise_stain else None)

    @property
    def size(self) -> tuple[int, int]:
        return round(self.source.width * self.scale), round(self.source.height * self.scale)

    def _in_colour(self, picture: Image.Image) -> np.ndarray:
        return self.normaliser(np.asarray(picture)) if self.normaliser else np.asarray(picture)

    def view(self, settings: ImageSettings) -> np.ndarray:
        return self._in_colour(self.source.view(settings.view_share, settings.view_size))

    def in_the_source(self, x: int, y: int, side: float) -> tuple[int, int, int]:
        """A square's corner and side in the image's own pixels."""
        side = min(max(1, round(side / self.scale)), self.source.width, self.source.height)
        corner = np.clip(
            [round(x / self.scale), round(y / self.scale)], 0, [self.source.width - side, self.source.height - side]
        )
        return int(corner[0]), int(corner[1]), side

    def raw_patch(self, x: int, y: int, side: int, zoom: float = 1) -> Image.Image:
        return self.source.patch(*self.in_the_source(x, y, side / zoom)).resize((side, side), Image.Resampling.LANCZOS)

    def patch(self, x: int, y: int, side: int, zoom: float = 1) -> np.ndarray:
        return self._in_colour(self.raw_patch(x, y, side, zoom))

"""What stays the same of an image throughout a training: its scale, its colours and the places of its patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lakeloc.images.annotating.patches import guiding_map, place_patches
from lakeloc.images.annotating.preparing import packed, waits_for_branch_d
from lakeloc.images.measuring.normalising import Normaliser
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.parts import StoredImage
from lakeloc.images.store.standard import StandardImage

BYTES_WORTH_A_REQUEST = 100_000
REQUESTS_FOR_A_PATCH = 3.5  # the table of spans, and the tiles under it


@dataclass(frozen=True, eq=False)
class SurveyedImage:
    """A stored image, with all that is worked out about it once."""

    stored: StoredImage
    scale: float
    normaliser: Normaliser | None
    corners: np.ndarray | None = None
    """Patches × (x, y); None until they are placed."""

    def open(self, n_patches: int = 0) -> StandardImage:
        """Opens the image as the model sees it. For enough patches, its whole record is fetched in one request."""
        is_worth_loading = self.stored.n_bytes <= n_patches * REQUESTS_FOR_A_PATCH * BYTES_WORTH_A_REQUEST
        record = self.stored.load() if is_worth_loading else self.stored
        return StandardImage(record.open(), self.scale, self.normaliser)

    def with_patches(self, heatmap: np.ndarray, view: np.ndarray, settings: ImageSettings) -> "SurveyedImage":
        """Returns the image with the corners that a map gives its patches for training."""
        settings = replace(settings, patches=settings.training_patches or settings.patches)
        patches = place_patches(heatmap, view, *self.open().size, settings)
        return replace(self, corners=np.array([(patch.x, patch.y) for patch in patches]))


def survey(settings: ImageSettings, map_shape: tuple[int, ...], images: Sequence[StoredImage]) -> pa.Table:
    """Returns a row with each surveyed image. Its patches are placed too, unless that takes the trained branch D."""
    surveyed = []
    for stored in images:
        standard = StandardImage.of(stored.open(), settings)
        image = SurveyedImage(stored, standard.scale, standard.normaliser)
        if not waits_for_branch_d(settings):
            view = standard.view(settings)
            image = image.with_patches(guiding_map(np.zeros(map_shape), view, settings), view, settings)
        surveyed.append(image)
    return pa.table({"image": packed(surveyed)})

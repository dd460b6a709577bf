"""What the lake records of a dataset of images, of a model of them, and of its predictions."""

from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa

from lakeloc.images.model.settings import ImageSettings
from lakeloc.lake.records import DatasetManifest, ModelCard, Part
from lakeloc.lake.schemas import FLAG, REAL, TEXT, TEXT_MAP, TEXTS, WHOLE, result_table

IMAGE_ID, BLANK = "image_id", "lakeloc:blank"
"""Columns of a part's index."""
SEPARATOR = ";"
"""Between the locations of one image."""
SCORES, PATCHES = pa.map_(TEXT, REAL), pa.list_(pa.struct({"x": WHOLE, "y": WHOLE, "size": WHOLE, "score": REAL}))
PREDICTIONS = result_table(
    "image_predictions", row=WHOLE, image_id=TEXT, protein=TEXT, tissue=TEXT, split=TEXT, locations=TEXTS,
    scores=SCORES, stained_fraction=REAL, is_unknown=FLAG, patches=PATCHES, true_locations=TEXTS, meta=TEXT_MAP,
)  # fmt: skip
PROTEINS = result_table(
    "protein_predictions", protein=TEXT, meta=TEXT_MAP, split=TEXT, n_images=WHOLE, locations=TEXTS, scores=SCORES,
    true_locations=TEXTS,
)  # fmt: skip


class ImagePart(Part):
    n_bytes: int


class ImageManifest(DatasetManifest):
    parts: Sequence[ImagePart]
    skipped: dict[str, str]
    """Each image that could not be read, with the cause."""

    @classmethod
    def own_joined(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        return {"skipped": {path: cause for each in manifests for path, cause in each.skipped.items()}}


class ImageCard(ModelCard):
    settings: ImageSettings

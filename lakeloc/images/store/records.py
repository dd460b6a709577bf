"""What the lake records of a dataset of images, of a model of them, and of its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from lakeloc.images.model.settings import AS_PUBLISHED, ImageSettings
from lakeloc.lake.records import DatasetManifest, ModelCard, Part
from lakeloc.lake.schemas import FLAG, REAL, TEXT, TEXT_MAP, TEXTS, WHOLE, result_table

IMAGE_ID, BLANK, MPP, SLIDE, BOX = "image_id", "lakeloc:blank", "lakeloc:mpp", "lakeloc:slide", "lakeloc:region"
"""Columns of a part's index."""
SEPARATOR = ";"
"""Between the locations of one image."""
SCORES, PATCHES = pa.map_(TEXT, REAL), pa.list_(pa.struct({"x": WHOLE, "y": WHOLE, "size": WHOLE, "score": REAL}))
PREDICTIONS = result_table(
    "image_predictions", row=WHOLE, image_id=TEXT, protein=TEXT, tissue=TEXT, split=TEXT, locations=TEXTS,
    scores=SCORES, stained_fraction=REAL, is_unknown=FLAG, patches=PATCHES, true_locations=TEXTS, meta=TEXT_MAP,
)  # fmt: skip
REGION = pa.struct(dict.fromkeys(("x", "y", "width", "height"), WHOLE))
PREDICTIONS = replace(PREDICTIONS, added=[{"unknown_reason": TEXT, "slide": TEXT, "region": REGION}])
SLIDES = result_table(
    "slide_predictions", slide=TEXT, n_regions=WHOLE, n_unknown=WHOLE, locations=TEXTS, scores=SCORES, shares=SCORES
)
PROTEINS = result_table(
    "protein_predictions", protein=TEXT, meta=TEXT_MAP, split=TEXT, n_images=WHOLE, locations=TEXTS, scores=SCORES,
    true_locations=TEXTS,
)  # fmt: skip


class ImagePart(Part):
    n_bytes: int
    files: list[str] = []
    """Of its records, by the number in the index. In format 1 a part is the one file at `path`."""

    def paths(self) -> set[str]:
        return {self.index, *(self.files or [self.path])}


class ImageManifest(DatasetManifest):
    parts: Sequence[ImagePart]
    skipped: dict[str, str]
    """Each image that could not be read, with the cause."""
    n_with_mpp: int = 0

    @classmethod
    def own_joined(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        return {
            "skipped": {path: cause for each in manifests for path, cause in each.skipped.items()},
            "n_with_mpp": sum(each.n_with_mpp for each in manifests),
        }


def _without_normalising(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"settings": AS_PUBLISHED | fields.get("settings", {})}


class ImageCard(ModelCard):
    UPGRADES = (_without_normalising,)

    settings: ImageSettings
    temperature: float = 1

    def details(self) -> dict[str, str]:
        return {"scale": f"{self.settings.mpp:g} microns a pixel" if self.settings.mpp else "not known"}

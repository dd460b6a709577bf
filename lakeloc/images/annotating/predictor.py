"""A trained DeePSLoc at work, in a job and in a notebook alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lakeloc.devices import accelerate
from lakeloc.images.annotating import refusing
from lakeloc.images.annotating.calls import BRANCHES, call_columns
from lakeloc.images.annotating.int8 import Int8Logits
from lakeloc.images.annotating.locating import Finding, Locator
from lakeloc.images.annotating.patches import Patch, stained_squares
from lakeloc.images.model.network import DeePSLoc
from lakeloc.images.store.nuclei import find_nuclei
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.records import NUCLEI, PREDICTIONS, ImageCard
from lakeloc.images.store.standard import StandardImage
from lakeloc.images.store.tiles import TiledImage
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.schemas import FLOAT

CALL_COLUMNS = ["locations", "scores", "stained_fraction", "is_unknown", "patches", "unknown_reason", *NUCLEI]
CALL_FIELDS = [PREDICTIONS.schema.field(name) for name in CALL_COLUMNS]
BRANCH_FIELDS = [(branch, pa.list_(FLOAT)) for branch in BRANCHES]
SCHEMA = pa.schema([*CALL_FIELDS, *BRANCH_FIELDS])
PATCHES_JUDGED_FOR_BLUR = 3
PATCHES_FOR_CALIBRATION = 2


class ImagePredictor:
    """A trained model on a device, which calls the locations in images, or tells why it cannot."""

    def __init__(
        self, model: StoredModel[ImageCard], unknown_below: float | None, batch_size: int | None, device: str
    ) -> None:
        self.card = model.card
        self.settings = model.card.settings
        self.unknown_below = unknown_below or 0

        network = DeePSLoc(len(self.card.labels), self.settings)
        weights = {name: weight for name, weight in model.weights().items() if not name.startswith("pairs.")}
        network.load_state_dict(weights)  # only training needs the pair makers
        for branch in network.branches().values():
            branch.fuse()
        accelerate(network.eval(), torch.device(device))
        self.locator = Locator(network.d, network.p, batch_size)

    def use_int8(self, examples: Sequence[EncodedImage]) -> None:
        """Quantises branch P to eight bits. The examples calibrate it, and should be like the images to come."""
        sampler = Locator(self.locator.d, self.locator.p)
        sampler.settings = replace(self.settings, patches=PATCHES_FOR_CALIBRATION)
        findings = sampler.find([StandardImage.of(record.open(), self.settings) for record in examples])

        patches = np.concatenate([stained_squares(finding.pixels, self.settings)[0] for finding in findings])
        self.locator.p_logits = Int8Logits(self.locator.p, patches)

    def _call_from(self, image: StandardImage, finding: Finding) -> dict[str, Any]:
        """Returns the columns that follow from an image's finding. One that is refused gets only the reason."""
        if _is_blurred(image, finding):
            return {"unknown_reason": refusing.BLURRED, **dict.fromkeys(NUCLEI)}
        if not finding.fits(self.settings):
            return {"unknown_reason": refusing.NO_FIT}

        scores = finding.scores(self.settings, self.card.temperature)
        fused_scores = scores["d+p"]
        patches = [
            Patch(*image.to_source_pixels(patch.x, patch.y, patch.size), patch.score) for patch in finding.patches
        ]
        return {
            **call_columns(fused_scores, self.card.labels, self.settings),
            **{branch: values.tolist() for branch, values in scores.items()},
            "patches": [patch._asdict() for patch in patches],
            "unknown_reason": refusing.LOW_SCORE if fused_scores.max() < self.unknown_below else None,
        }

    def calls(self, records: Sequence[EncodedImage], *, with_nuclei: bool = True) -> pa.Table:
        """Returns a row for each image: its call, and each branch's scores, which the metrics need."""
        rows = []
        usable: dict[int, StandardImage] = {}
        for number, record in enumerate(records):
            image = record.open()
            reason = refusing.reason_from_colours(image.overview)
            nuclei = _count_nuclei(image) if with_nuclei and not reason else {}
            if not reason and record.is_blank:
                reason = refusing.NO_STAIN
            if not reason:
                usable[number] = StandardImage.of(image, self.settings)
            rows.append(_row_without_call(record, reason) | nuclei)

        findings = self.locator.find(list(usable.values())) if usable else []
        for (number, standard_image), finding in zip(usable.items(), findings, strict=True):
            rows[number] |= self._call_from(standard_image, finding)

        for row in rows:
            row["is_unknown"] = bool(row["unknown_reason"])
        return pa.Table.from_pylist(rows, SCHEMA)

    def __call__(self, block: pa.Table, *, with_nuclei: bool = True) -> pa.Table:
        """Returns the block with the calls' columns in place of its column `image`."""
        calls = self.calls([EncodedImage(**fields) for fields in block["image"].to_pylist()], with_nuclei=with_nuclei)
        both = pa.table(block.columns + calls.columns, block.column_names + SCHEMA.names)
        return both.drop_columns("image")


def _count_nuclei(image: TiledImage) -> dict[str, Any]:
    is_positive = find_nuclei(image).is_positive
    return {"n_nuclei": len(is_positive), "positive_fraction": is_positive.mean() if len(is_positive) else None}


def _row_without_call(record: EncodedImage, unknown_reason: str | None) -> dict[str, Any]:
    """Returns an image's row before the model has seen it. A refused image keeps this row."""
    return {
        "locations": [],
        "scores": [],
        "patches": [],
        "stained_fraction": record.stained_fraction,
        "unknown_reason": unknown_reason,
    }


def _is_blurred(image: StandardImage, finding: Finding) -> bool:
    """Returns whether none of the image's best patches is sharp. Less is asked of an image that was enlarged."""
    least_sharpness = refusing.LEAST_SHARPNESS * min(1, 1 / image.scale)
    return all(refusing.sharpness(patch) < least_sharpness for patch in finding.pixels[:PATCHES_JUDGED_FOR_BLUR])

"""A trained DeePSLoc at work, in a job and in a notebook alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lakeloc.devices import accelerate
from lakeloc.images.annotating import refusing
from lakeloc.images.annotating.calls import BRANCHES, named
from lakeloc.images.annotating.int8 import Int8Logits
from lakeloc.images.annotating.locating import Finding, Locator
from lakeloc.images.annotating.patches import Patch
from lakeloc.images.model.network import DeePSLoc
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.records import PREDICTIONS, ImageCard
from lakeloc.images.store.standard import StandardImage
from lakeloc.lake.models import StoredModel
from lakeloc.lake.schemas import REAL

CALLS = ["locations", "scores", "stained_fraction", "is_unknown", "patches", "unknown_reason"]
COLUMNS = pa.schema([*map(PREDICTIONS.schema.field, CALLS), *((branch, pa.list_(REAL)) for branch in BRANCHES)])
PATCHES_JUDGED, PATCHES_FOR_RANGES = 3, 2


class ImagePredictor:
    def __init__(
        self, model: StoredModel[ImageCard], unknown_below: float | None, batch_size: int | None, device: str
    ) -> None:
        self.card, self.settings, self.unknown_below = model.card, model.card.settings, unknown_below or 0
        network = DeePSLoc(len(self.card.labels), self.settings)
        network.load_state_dict({name: each for name, each in model.weights().items() if not name.startswith("pairs.")})
        network.d.fuse()
        network.p.fuse()
        accelerate(network.eval(), torch.device(device))
        self.locator = Locator(network.d, network.p, batch_size)

    def use_int8(self, examples: Sequence[EncodedImage]) -> None:
        """The examples should be like the images to come."""
        few = Locator(self.locator.d, self.locator.p)
        few.settings = replace(self.settings, patches=PATCHES_FOR_RANGES)
        findings = few.find([StandardImage.of(record.open(), self.settings) for record in examples])
        self.locator.p_logits = Int8Logits(self.locator.p, np.concatenate([found.pixels for found in findings]))

    def _call(self, image: StandardImage, found: Finding) -> dict[str, Any]:
        least = refusing.LEAST_SHARPNESS * min(1, 1 / image.scale)
        if all(refusing.sharpness(patch) < least for patch in found.pixels[:PATCHES_JUDGED]):
            return {"unknown_reason": refusing.BLURRED}
        multi_label = bool(self.settings.multi_label)
        scores = found.scores(self.settings, self.card.temperature)
        return {
            **named(scores["d+p"], self.card.labels, multi_label),
            **{name: each.tolist() for name, each in scores.items()},
            "patches": [Patch(*image.in_the_source(*at[:3]), at.score)._asdict() for at in found.patches],
            "unknown_reason": refusing.LOW_SCORE if scores["d+p"].max() < self.unknown_below else None,
        }

    def calls(self, records: Sequence[EncodedImage]) -> pa.Table:
        """With each branch's scores, which the metrics need."""
        rows, usable = [], {}
        for number, record in enumerate(records):
            image = record.open()
            if not (reason := refusing.by_colour(image.overview) or (refusing.NO_STAIN if record.is_blank else None)):
                usable[number] = StandardImage.of(image, self.settings)
            empty: dict[str, Any] = {"locations": [], "scores": [], "patches": []}
            rows.append(empty | {"stained_fraction": record.stained_fraction, "unknown_reason": reason})
        findings = self.locator.find(list(usable.values())) if usable else []
        for (number, standard), found in zip(usable.items(), findings, strict=True):
            rows[number] |= self._call(standard, found)
        return pa.Table.from_pylist([row | {"is_unknown": bool(row["unknown_reason"])} for row in rows], COLUMNS)

    def __call__(self, block: pa.Table) -> pa.Table:
        calls = self.calls([EncodedImage(**image) for image in block["image"].to_pylist()])
        return pa.table(block.columns + calls.columns, block.column_names + COLUMNS.names).drop_columns("image")

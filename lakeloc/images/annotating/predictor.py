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
from lakeloc.images.annotating.grading import measured_columns
from lakeloc.images.annotating.int8 import Int8Logits
from lakeloc.images.annotating.locating import Finding, Locator
from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.annotating.preparing import PreparedImage, network_input, prepare, unpacked
from lakeloc.images.annotating.scoring import indicator_matrix
from lakeloc.images.model.network import DeePSLoc
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.records import CELL, GRADES, NUCLEI, PREDICTIONS, ImageCard
from lakeloc.images.store.standard import StandardImage
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.schemas import FLOAT, INTEGER

CALL_COLUMNS = ["locations", "scores", "stained_fraction", "is_unknown", "patches", "unknown_reason", *NUCLEI, *GRADES]
CALL_FIELDS = [PREDICTIONS.schema.field(name) for name in CALL_COLUMNS]
BRANCH_FIELDS = [(branch, pa.list_(FLOAT)) for branch in BRANCHES]
SCHEMA = pa.schema([*CALL_FIELDS, *BRANCH_FIELDS, ("n_by_intensity", pa.list_(INTEGER)), ("cells", pa.list_(CELL))])
PATCHES_FOR_CALIBRATION = 2


class ImagePredictor:
    """A trained model on a device, which calls the locations in images, or tells why it cannot."""

    def __init__(
        self,
        model: StoredModel[ImageCard],
        unknown_below: float | None,
        batch_size: int | None,
        device: str,
        options: ImageAnnotateOptions | None = None,
    ) -> None:
        self.options = options or ImageAnnotateOptions()
        self.card = model.card
        self.settings = model.card.settings
        self.unknown_below = unknown_below or 0

        location_sets = indicator_matrix(self.card.location_sets, self.card.labels)
        network = DeePSLoc(len(self.card.labels), self.settings, location_sets)
        weights = {name: weight for name, weight in model.weights().items() if not name.startswith("pairs.")}
        network.load_state_dict(weights)  # only training needs the pair makers
        for branch in network.branches().values():
            branch.fuse()
        accelerate(network.eval(), torch.device(device))
        self.locator = Locator(self.settings, network.d, network.p, network.s, batch_size)

    def use_int8(self, examples: Sequence[EncodedImage]) -> None:
        """Quantises branch P to eight bits. The examples calibrate it, and should be like the images to come."""
        assert self.locator.p is not None
        sampler = Locator(replace(self.settings, patches=PATCHES_FOR_CALIBRATION), self.locator.d, self.locator.p)
        images = [StandardImage.of(record.open(), self.settings) for record in examples]
        cutouts, _ = sampler.run_branch_d([network_input(image, sampler.settings) for image in images])

        patches = np.concatenate([cutout.pictures for cutout in cutouts])
        self.locator.p_logits = Int8Logits(self.locator.p, patches)

    def _call_from(self, finding: Finding) -> dict[str, Any]:
        """Returns the columns that follow from an image's finding. One that is refused gets only the reason."""
        if not finding.fits(self.settings):
            return {"unknown_reason": refusing.NO_FIT}

        scores = finding.scores(self.settings, self.card.temperature)
        fused_scores = scores["d+p"]
        return {
            **call_columns(fused_scores, self.card.labels, self.settings),
            **{branch: values.tolist() for branch, values in scores.items()},
            "patches": [patch._asdict() for patch in finding.patches],
            "unknown_reason": refusing.LOW_SCORE if fused_scores.max() < self.unknown_below else None,
        }

    def _calls_of(self, images: Sequence[PreparedImage]) -> pa.Table:
        """Returns a row for each image: its call, and each branch's scores, which the metrics need."""
        rows = [dict(image.row) for image in images]
        inputs = {number: image.input for number, image in enumerate(images) if image.input}
        findings = self.locator.run(list(inputs.values())) if inputs else []
        for number, finding in zip(inputs, findings, strict=True):
            rows[number] |= self._call_from(finding)

        for row, image in zip(rows, images, strict=True):
            row["is_unknown"] = bool(row["unknown_reason"])
            if image.measurement:
                row |= measured_columns(image.measurement, row["locations"], self.options)
        return pa.Table.from_pylist(rows, SCHEMA)

    def calls(self, records: Sequence[EncodedImage], *, with_nuclei: bool = True) -> pa.Table:
        """Prepares the images on this thread, and returns a row for each."""
        return self._calls_of([prepare(record, self.settings, with_nuclei=with_nuclei) for record in records])

    def __call__(self, block: pa.Table) -> pa.Table:
        """Returns the block with the calls' columns in place of its column `image`, which a task has prepared."""
        calls = self._calls_of(unpacked(block["image"]))
        both = pa.table(block.columns + calls.columns, block.column_names + SCHEMA.names)
        return both.drop_columns("image")

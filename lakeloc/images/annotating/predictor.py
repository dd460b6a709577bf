"""A trained DeePSLoc at work, in a job and in a notebook alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from lakeloc.devices import accelerate, on_device
from lakeloc.images.annotating.calls import BRANCHES, named
from lakeloc.images.annotating.patches import Patch, place_patches
from lakeloc.images.model.network import Branch, BranchOutput, DeePSLoc, branch_scores
from lakeloc.images.store.parts import EncodedImage
from lakeloc.images.store.records import PREDICTIONS, ImageCard
from lakeloc.images.store.tiles import TiledImage
from lakeloc.lake.models import StoredModel
from lakeloc.lake.schemas import REAL

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # on a CPU, larger batches fall out of its cache
CALLS = ["locations", "scores", "stained_fraction", "is_unknown", "patches"]
COLUMNS = pa.schema([*map(PREDICTIONS.schema.field, CALLS), *((branch, pa.list_(REAL)) for branch in BRANCHES)])


@dataclass(frozen=True)
class Finding:
    patches: list[Patch]
    scores: dict[str, np.ndarray]


class ImagePredictor:
    def __init__(
        self, model: StoredModel[ImageCard], unknown_below: float | None, batch_size: int | None, device: str
    ) -> None:
        self.labels, self.settings = model.card.labels, model.card.settings
        self.device, self.batch_size, self.unknown_below = torch.device(device), batch_size, unknown_below or 0
        self.network = DeePSLoc(len(self.labels), self.settings)
        weights = {name: tensor for name, tensor in model.weights().items() if not name.startswith("pairs.")}
        self.network.load_state_dict(weights)
        self.network.d.fuse()
        self.network.p.fuse()
        accelerate(self.network.eval(), self.device)

    def _run(self, branch: Branch, pixels: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        """Activation maps and logits."""
        size = self.batch_size or max(1, PIXELS_AT_ONCE[self.device.type] // pixels[0, ..., 0].size)
        arrays = ({"pixels": pixels[start : start + size]} for start in range(0, len(pixels), size))
        batches = on_device(arrays, self.device)
        outputs: list[BranchOutput] = [branch(batch["pixels"]) for batch in batches]
        maps = torch.cat([each.features.mean(1) for each in outputs])
        return maps.cpu().numpy(), torch.cat([each.logits for each in outputs])

    @torch.inference_mode()
    def run_branch_d(self, images: Sequence[TiledImage]) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
        """Branch D's views, activation maps and logits."""
        views = np.array([image.view(self.settings.view_share, self.settings.view_size) for image in images])
        return views, *self._run(self.network.d, views)

    @torch.inference_mode()
    def find(self, images: Sequence[TiledImage]) -> list[Finding]:
        settings = self.settings
        views, maps, d_logits = self.run_branch_d(images)
        seen = zip(images, maps, views, strict=True)
        placed = [place_patches(heat, view, image.width, image.height, settings) for image, heat, view in seen]
        pixels = np.array([image.patch(*at[:3]) for image, own in zip(images, placed, strict=True) for at in own])
        p_logits = self._run(self.network.p, pixels)[1].unflatten(0, (len(images), -1))
        on_torch = branch_scores(d_logits, p_logits, bool(settings.multi_label))
        scores = {name: each.cpu().numpy() for name, each in on_torch.items()}
        return [Finding(placed[i], {name: each[i] for name, each in scores.items()}) for i in range(len(images))]

    def calls(self, records: Sequence[EncodedImage]) -> pa.Table:
        """With each branch's scores, which the metrics need."""
        stained = {number: record.open() for number, record in enumerate(records) if not record.is_blank}
        findings = dict(zip(stained, self.find(list(stained.values())) if stained else [], strict=True))
        rows = []
        for number, record in enumerate(records):
            found = findings.get(number)
            scores = found.scores["d+p"] if found else None
            rows.append({
                **named(scores, self.labels, bool(self.settings.multi_label)),
                **({name: each.tolist() for name, each in found.scores.items()} if found else {}),
                "stained_fraction": record.stained_fraction,
                "is_unknown": scores is None or bool(scores.max() < self.unknown_below),
                "patches": [patch._asdict() for patch in found.patches] if found else [],
            })  # fmt: skip
        return pa.Table.from_pylist(rows, COLUMNS)

    def __call__(self, block: pa.Table) -> pa.Table:
        calls = self.calls([EncodedImage(**image) for image in block["image"].to_pylist()])
        return pa.table(block.columns + calls.columns, block.column_names + COLUMNS.names).drop_columns("image")

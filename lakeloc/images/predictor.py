"""A trained DeePSLoc at work, in a Ray task and in a notebook alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from lakeloc.devices import accelerate, on_device
from lakeloc.images.calls import BRANCHES, named
from lakeloc.images.network import Branch, DeePSLoc, Seen, branch_scores
from lakeloc.images.patches import Patch, place_patches
from lakeloc.images.settings import ImageSettings
from lakeloc.images.store import Record
from lakeloc.images.tiles import TiledImage
from lakeloc.lake.models import StoredModel
from lakeloc.lake.schemas import REAL, RESULTS

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # on a CPU, larger batches fall out of its cache
COLUMNS = pa.schema(
    [
        RESULTS["image_predictions"].field(name)
        for name in ("locations", "scores", "stained_fraction", "is_unknown", "patches")
    ]
    + [(branch, pa.list_(REAL)) for branch in BRANCHES]
)


@dataclass(frozen=True)
class Finding:
    patches: list[Patch]
    scores: dict[str, np.ndarray]


class ImagePredictor:
    def __init__(self, model: StoredModel, unknown_below: float | None, batch_size: int | None, device: str) -> None:
        self.labels, self.settings = model.card["labels"], ImageSettings(**model.card["settings"])
        self.device, self.batch_size, self.unknown_below = torch.device(device), batch_size, unknown_below or 0
        self.network = DeePSLoc(len(self.labels), self.settings)
        self.network.load_state_dict(
            {name: tensor for name, tensor in model.weights().items() if not name.startswith("pairs.")}
        )
        self.network.d.fuse()
        self.network.p.fuse()
        accelerate(self.network.eval(), self.device)

    def _run(self, branch: Branch, pixels: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        """Activation maps and logits."""
        size = self.batch_size or max(1, PIXELS_AT_ONCE[self.device.type] // pixels[0, ..., 0].size)
        batches = on_device(
            ({"pixels": pixels[start : start + size]} for start in range(0, len(pixels), size)), self.device
        )
        seen: list[Seen] = [branch(batch["pixels"]) for batch in batches]
        return torch.cat([each.features.mean(1) for each in seen]).cpu().numpy(), torch.cat(
            [each.logits for each in seen]
        )

    @torch.inference_mode()
    def overlook(self, images: Sequence[TiledImage]) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
        """Branch D's views, activation maps and logits."""
        views = np.stack(
            [np.asarray(image.view(self.settings.view_share, self.settings.view_size)) for image in images]
        )
        return views, *self._run(self.network.d, views)

    @torch.inference_mode()
    def look(self, images: Sequence[TiledImage]) -> list[Finding]:
        settings = self.settings
        views, maps, d_logits = self.overlook(images)
        placed = [
            place_patches(activation, view, image.width, image.height, settings)
            for image, activation, view in zip(images, maps, views, strict=True)
        ]
        pixels = np.stack(
            [np.asarray(image.patch(*patch[:3])) for image, own in zip(images, placed, strict=True) for patch in own]
        )
        p_logits = self._run(self.network.p, pixels)[1].unflatten(0, (len(images), -1))
        scores = {
            name: each.cpu().numpy()
            for name, each in branch_scores(d_logits, p_logits, bool(settings.multi_label)).items()
        }
        return [Finding(placed[i], {name: each[i] for name, each in scores.items()}) for i in range(len(images))]

    def calls(self, records: Sequence[Record]) -> dict[str, pa.ChunkedArray]:
        """With each branch's scores, which the metrics need."""
        stained = {number: record.open() for number, record in enumerate(records) if not record.is_blank}
        findings = dict(zip(stained, self.look(list(stained.values())) if stained else [], strict=True))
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
        return dict(zip(COLUMNS.names, pa.Table.from_pylist(rows, COLUMNS).columns, strict=True))

    def __call__(self, batch: tuple[list[Record], pa.Table]) -> pa.Table:
        records, rows = batch
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | self.calls(records))

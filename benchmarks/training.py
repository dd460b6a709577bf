"""Training for the benchmarks that compare many models."""

import lakeloc
from lakeloc.images.model.settings import FOR_ONE_LABORATORY, WITHOUT_S
from lakeloc.lake.models.stored import SPLITS, StoredModel

PLAIN_IMAGES = FOR_ONE_LABORATORY | WITHOUT_S | {
    "channels": 256, "training_patch_size": 128, "learning_rate": 1e-3, "rotation": 15, "zoom": 0.15, "d_weight": 0.25,
    "patch_size": 256, "patches": 10, "training_patches": 64,
}  # fmt: skip
"""The settings with which parts of DeePSLoc itself are compared."""


def trained(lake, dataset, **keys):
    """Returns the stored model, and each row's split."""
    runs = lakeloc.run({"kind": "train", "dataset": dataset, "model": "trial", **keys}, lake=lake.root)
    model = StoredModel.open(lake, f"trial@v{int(runs['model_version'].iloc[-1])}")
    return model, model.table(SPLITS)["split"].to_numpy()

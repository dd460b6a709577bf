"""The part of a report on a dataset of images."""

from typing import Any

import numpy as np

from lakeloc.images.patches import Patch
from lakeloc.images.predictor import ImagePredictor
from lakeloc.images.store import places
from lakeloc.lake.models import StoredModel
from lakeloc.report import figures
from lakeloc.results.predictions import Predictions

MOST_CORES, MOST_PROTEINS = 150, 1000


def dataset_section(predictions: Predictions, model: StoredModel) -> dict[str, Any]:
    """Patches and scores are the published ones. Only the activation maps, which no table holds, are computed here."""
    dataset, table = predictions.dataset, predictions.read()
    rows = table.take(np.unique(np.linspace(0, table.num_rows - 1, MOST_CORES).astype(int))).to_pylist()
    tags = np.full(dataset.offsets[-1], -1, np.int8)
    tags[[row["row"] for row in rows]] = 0
    predictor = ImagePredictor(model, None, None, "cpu")
    for row, place in zip(
        rows, (place for piece in dataset.pieces(tags) for place in places(dataset.lake, piece)), strict=True
    ):
        image, patches = place.open(), [Patch(**patch) for patch in row["patches"]]
        activation = predictor.overlook([image])[1][0] if patches else None
        row["picture"] = figures.core(image.overview, image.width, activation, patches, predictor.settings.view_share)
    proteins = predictions.read("protein_predictions")
    return {"cores": rows, "proteins": proteins[:MOST_PROTEINS].to_pylist(), "n_proteins": proteins.num_rows}

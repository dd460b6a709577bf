"""The part of a report on a dataset of images."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

from lakeloc.images.annotating.patches import Patch
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.store.parts import stored_images
from lakeloc.images.store.records import PROTEINS, SLIDES, ImageCard, ImageManifest
from lakeloc.images.store.standard import StandardImage
from lakeloc.lake.datasets import rows_by_part
from lakeloc.lake.models import StoredModel
from lakeloc.report.figures import data_url
from lakeloc.report.page import template
from lakeloc.results.predictions import Predictions

MOST_CORES, MOST_PROTEINS = 150, 1000
CORE_PIXELS, CORES_OF_A_CONDITION = 260, 4


def dataset_section(predictions: Predictions[ImageManifest], model: StoredModel[ImageCard]) -> str:
    """Patches and scores are the published ones. Only the maps, which no table holds, are computed here."""
    dataset, table, proteins = predictions.dataset, predictions.read(), predictions.read(PROTEINS.name)
    cores = table.take(np.unique(np.linspace(0, table.num_rows - 1, MOST_CORES).astype(int)))
    chosen = rows_by_part(dataset.manifest.parts, dataset.codes(cores["row"].to_numpy()))
    images = (image.open() for own in chosen for image in stored_images(dataset.lake, own))
    predictor, rows = ImagePredictor(model, None, None, "cpu"), cores.to_pylist()
    for row, image in zip(rows, images, strict=True):
        patches = [Patch(**patch) for patch in row["patches"]]
        view = StandardImage.of(image, predictor.settings).view(predictor.settings) if patches else None
        heat = None if view is None else predictor.locator.look(view[None].copy())[0][0]
        row["picture"] = _picture(image.overview, image.width, heat, patches, predictor.settings.view_share)
    listed, section = proteins[:MOST_PROTEINS].to_pylist(), template("images/results/report.html")
    slides = (
        predictions.read(SLIDES.name)[:MOST_PROTEINS].to_pylist() if SLIDES.name in predictions.footer.tables else []
    )
    return section.render(
        cores=rows, n_rows=table.num_rows, proteins=listed, n_proteins=proteins.num_rows, slides=slides
    )


def candidates_section(predictions: Predictions[ImageManifest], proteins: Sequence[str], by: str) -> str:
    """For each protein and condition, cores from the whole range of its images, each with its best patch."""
    dataset, found = predictions.dataset, []
    rows = predictions.read(columns=["row", "image_id", "protein", "locations", "patches", "is_unknown"]).to_pandas()
    rows["level"] = dataset.categories([by])[by].take(rows["row"].to_numpy()).to_pylist()
    rows = rows[~rows["is_unknown"]]
    for protein in proteins:
        for level, own in rows[rows["protein"] == protein].groupby("level"):
            cores = own.iloc[np.unique(np.linspace(0, len(own) - 1, CORES_OF_A_CONDITION).astype(int))].to_dict(
                "records"
            )
            chosen = rows_by_part(dataset.manifest.parts, dataset.codes(np.array([core["row"] for core in cores])))
            images = (image.open() for each in chosen for image in stored_images(dataset.lake, each))
            for core, image in zip(cores, images, strict=True):
                best = Patch(**core["patches"][0])
                pair = [each.resize((CORE_PIXELS // 2,) * 2) for each in (image.overview, image.patch(*best[:3]))]
                core["picture"] = _side_by_side(*pair)
            found.append({"protein": protein, "level": level, "cores": cores, "n": len(own)})
    return template("images/results/candidates.html").render(groups=found)


def _picture(
    overview: Image.Image, width: int, activation: np.ndarray | None, patches: Sequence[Patch], view_share: float
) -> str:
    """The core with its patches, and beside it with its activation map."""
    left = overview.copy()
    left.thumbnail((CORE_PIXELS, CORE_PIXELS))
    right, scale = left.copy(), left.width / width
    for patch in patches:
        corners = [scale * value for value in (patch.x, patch.y, patch.x + patch.size, patch.y + patch.size)]
        ImageDraw.Draw(left).rectangle(corners, outline="#00a83e", width=2)
    if activation is not None:
        level = (activation - activation.min()) / max(1e-9, np.ptp(activation))
        size = [max(1, round(side * view_share)) for side in left.size]
        heat = Image.fromarray(matplotlib.colormaps["inferno"](level, alpha=0.6, bytes=True))
        heat = heat.resize((size[0], size[1]), Image.Resampling.BILINEAR)
        right.paste(heat, ((left.width - size[0]) // 2, (left.height - size[1]) // 2), heat)
    return _side_by_side(left, right)


def _side_by_side(left: Image.Image, right: Image.Image) -> str:
    both = Image.fromarray(np.hstack([np.asarray(left), np.asarray(right)]))
    both.save(file := io.BytesIO(), "JPEG", quality=70)
    return data_url(file.getvalue(), "jpeg")

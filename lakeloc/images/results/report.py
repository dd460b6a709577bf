"""The part of a report on a dataset of images."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

from lakeloc.errors import InputError
from lakeloc.images.annotating.grading import Measurement, graded_cells
from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.annotating.patches import Patch
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.measuring.cells import Cells
from lakeloc.images.results.geojson import COLOURS_OF_INTENSITIES
from lakeloc.images.store.parts import stored_images
from lakeloc.images.store.records import PROTEINS, SLIDES, ImageCard, ImageManifest
from lakeloc.images.store.scale import mpp_of
from lakeloc.images.store.standard import StandardImage
from lakeloc.images.store.tiles import TiledImage
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.reports.figures import data_url
from lakeloc.reports.sections import FamilySections, template
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.sampling import evenly_spaced

MOST_CORES = 150
MOST_PROTEINS = 1000
CORE_PIXELS = 260
RADII_IN_A_DETAIL = 50
CORES_OF_A_CONDITION = 4
MOST_CANDIDATES_WITH_PICTURES = 5


class ImageSections(FamilySections):
    """The parts of a report that are about images."""

    def __init__(self, model: StoredModel[ImageCard]) -> None:
        self.model = model

    def on_predictions(self, predictions: Predictions[ImageManifest], genes: Sequence[str]) -> str:
        if genes:
            raise InputError(f"--genes is for cells, and {predictions.dataset} holds images. Leave it out.")
        return dataset_section(predictions, self.model)

    def under_comparison(self, predictions: Predictions[ImageManifest], effects: Any) -> str:
        proteins = effects["protein"][effects["protein"] != ""].unique()
        return candidates_section(predictions, proteins[:MOST_CANDIDATES_WITH_PICTURES], effects["by"].iloc[0])


def dataset_section(predictions: Predictions[ImageManifest], model: StoredModel[ImageCard]) -> str:
    """Returns the HTML on a dataset's proteins and slides, and on a sample of its tissue cores.

    Patches and scores are the published ones. Only the heatmaps, which no table holds, are computed here.
    """
    table = predictions.read()
    proteins = predictions.read(PROTEINS.name)

    sample = table.take(evenly_spaced(np.arange(table.num_rows), MOST_CORES))
    images = _open_images(predictions.dataset, sample["row"].to_numpy())
    predictor = ImagePredictor(model, None, None, "cpu")
    job_keys = predictions.options().items()
    options = ImageAnnotateOptions(
        **{key: value for key, value in job_keys if key in ImageAnnotateOptions.model_fields}
    )
    cores = sample.to_pylist()
    for core, image in zip(cores, images, strict=True):
        patches = [Patch(**patch) for patch in core["patches"]]
        heatmap = _heatmap_of(image, predictor) if patches else None
        core["picture"] = _core_with_heatmap(image, heatmap, patches, predictor.settings.view_share)
        if core["n_nuclei"] and (mpp := mpp_of(image)):
            cells, grades = graded_cells(Measurement(image, mpp), core["locations"], options)
            core["nuclei"] = _outlined_nuclei(image, cells, grades) if len(grades) else None

    slides = []
    if SLIDES.name in predictions.footer.tables:
        slides = predictions.read(SLIDES.name)[:MOST_PROTEINS].to_pylist()

    return template("images/results/report.html").render(
        cores=cores,
        n_rows=table.num_rows,
        proteins=proteins[:MOST_PROTEINS].to_pylist(),
        n_proteins=proteins.num_rows,
        slides=slides,
    )


def candidates_section(predictions: Predictions[ImageManifest], proteins: Sequence[str], by: str) -> str:
    """Returns HTML that shows, for each protein and condition, cores from the whole range of its images.

    Each core comes with its best patch.
    """
    dataset = predictions.dataset
    rows = predictions.read(columns=["row", "image_id", "protein", "locations", "patches", "is_unknown"]).to_pandas()
    levels = dataset.categories([by])[by]
    rows["level"] = levels.take(rows["row"].to_numpy()).to_pylist()
    rows = rows[~rows["is_unknown"]]

    groups = []
    for protein in proteins:
        for level, level_rows in rows[rows["protein"] == protein].groupby("level"):
            sample = level_rows.iloc[evenly_spaced(np.arange(len(level_rows)), CORES_OF_A_CONDITION)]
            cores = sample.to_dict("records")
            _add_best_patch_pictures(cores, dataset)
            groups.append({"protein": protein, "level": level, "cores": cores, "n": len(level_rows)})
    return template("images/results/candidates.html").render(groups=groups)


def _open_images(dataset: Dataset[ImageManifest], rows: np.ndarray) -> Iterator[TiledImage]:
    """Returns the images at some rows of a dataset, in the dataset's order. Each is opened when it is reached."""
    selected = rows_by_part(dataset.manifest.parts, dataset.codes(rows))
    return (image.open() for part_rows in selected for image in stored_images(dataset.lake, part_rows))


def _heatmap_of(image: TiledImage, predictor: ImagePredictor) -> np.ndarray:
    """Returns the map that placed an image's patches."""
    view = StandardImage.of(image, predictor.settings).view(predictor.settings)
    return predictor.locator.heatmaps(view[None].copy())[0]


def _add_best_patch_pictures(cores: list[dict[str, Any]], dataset: Dataset[ImageManifest]) -> None:
    """Gives each core's row a `picture`: the whole core, and beside it its best patch."""
    size = CORE_PIXELS // 2, CORE_PIXELS // 2
    images = _open_images(dataset, np.array([core["row"] for core in cores]))
    for core, image in zip(cores, images, strict=True):
        best = Patch(**core["patches"][0])
        whole = image.overview.resize(size)
        detail = image.patch(best.x, best.y, best.size).resize(size)
        core["picture"] = _side_by_side(whole, detail)


def _core_with_heatmap(
    image: TiledImage, heatmap: np.ndarray | None, patches: Sequence[Patch], view_share: float
) -> str:
    """Returns a data URL of a picture: the core with its patches outlined, and beside it the core under its heatmap."""
    left = image.overview.copy()
    left.thumbnail((CORE_PIXELS, CORE_PIXELS))
    right = left.copy()

    scale = left.width / image.width
    for patch in patches:
        corners = [scale * value for value in (patch.x, patch.y, patch.x + patch.size, patch.y + patch.size)]
        ImageDraw.Draw(left).rectangle(corners, outline="#00a83e", width=2)

    if heatmap is not None:
        _overlay_heatmap(right, heatmap, view_share)
    return _side_by_side(left, right)


def _outlined_nuclei(image: TiledImage, nuclei: Cells, grades: np.ndarray) -> str:
    """Returns a data URL of the place with the most nuclei, with a circle around each that was counted."""
    side = min(round(RADII_IN_A_DETAIL * nuclei.radius.min()), image.width, image.height)
    squares, counts = np.unique(np.column_stack([nuclei.x, nuclei.y]) // side, axis=0, return_counts=True)
    left, top = np.minimum(squares[counts.argmax()] * side, [image.width - side, image.height - side]).astype(int)

    detail = image.patch(left, top, side).resize((CORE_PIXELS, CORE_PIXELS))
    pen = ImageDraw.Draw(detail)
    scale = CORE_PIXELS / side
    for x, y, radius, grade in zip(nuclei.x, nuclei.y, nuclei.radius, grades, strict=True):
        pen.circle((scale * (x - left), scale * (y - top)), scale * radius, outline=COLOURS_OF_INTENSITIES[grade])
    return _as_data_url(detail)


def _overlay_heatmap(picture: Image.Image, heatmap: np.ndarray, view_share: float) -> None:
    """Paints a heatmap in translucent colours over the middle of a picture, which is the part that branch D saw."""
    rescaled = (heatmap - heatmap.min()) / max(1e-9, np.ptp(heatmap))
    colours = matplotlib.colormaps["inferno"](rescaled, alpha=0.6, bytes=True)

    width = max(1, round(picture.width * view_share))
    height = max(1, round(picture.height * view_share))
    overlay = Image.fromarray(colours).resize((width, height), Image.Resampling.BILINEAR)
    corner = (picture.width - width) // 2, (picture.height - height) // 2
    picture.paste(overlay, corner, overlay)


def _side_by_side(left: Image.Image, right: Image.Image) -> str:
    """Returns a data URL of one JPEG with both pictures, which must be of one height."""
    return _as_data_url(Image.fromarray(np.hstack([np.asarray(left), np.asarray(right)])))


def _as_data_url(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=70)
    return data_url(file.getvalue(), "jpeg")

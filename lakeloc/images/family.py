"""Images, and DeePSLoc. Each room is imported when it is first needed: some take seconds to load."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakeloc.contracts import Map
from lakeloc.engine.tasks import Annotation, TrainingTask
from lakeloc.errors import InputError
from lakeloc.evaluation.plan import FamilyRules, TrainingInputs
from lakeloc.evaluation.splits import TRAIN
from lakeloc.family import AnnotationInputs, Demo, Family, ModelSettings
from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.ingest.options import IngestImages
from lakeloc.images.model.settings import PRESETS, SHAPE, TILES_READ, ImageSettings
from lakeloc.images.store.records import (
    BLANK,
    CELLS,
    PREDICTIONS,
    PROTEINS,
    SLIDES,
    ImageCard,
    ImageManifest,
    ImagePart,
)
from lakeloc.lake.commits.drafts import Ingestion
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.registry import FamilyFormats
from lakeloc.lake.root import Lake
from lakeloc.results.export import ExportOptions, Writer
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Annotate, Compare
from lakeloc.storage import File

if TYPE_CHECKING:
    from lakeloc.evaluation.design import StudyColumns
    from lakeloc.evaluation.effects import Comparison
    from lakeloc.reports.sections import FamilySections
    from lakeloc.results.methods import MethodsText
    from lakeloc.results.model import Model

READY_MADE = Path(__file__).with_name("ready")
COMPARTMENTS_MODEL = "ihc-compartments"
CITATION = (
    "Liu, Wang and Du (2022). Multi-marginal contrastive learning for multi-label subcellular protein localization. "
    "CVPR."
)
DINOV2_CITATION = "Oquab et al. (2023). DINOv2: learning robust visual features without supervision. arXiv:2304.07193."


def _write_geojson(predictions: Predictions[ImageManifest], path: Path, options: ExportOptions) -> None:
    from lakeloc.images.results.geojson import write_geojson

    write_geojson(predictions, path, options.slide)


def _choose_model(dataset: Any, is_wanted: Any, spec: Annotate, models: Any) -> tuple[Annotate, str]:
    return spec.with_keys(model=COMPARTMENTS_MODEL), f"The data are images, and {COMPARTMENTS_MODEL} is chosen"


class Images(Family[IngestImages, ImageManifest, ImageCard]):
    """Images of stained tissue, and the model that tells where in the cell the protein lies."""

    formats = FamilyFormats(
        name="images",
        manifest=ImageManifest,
        card=ImageCard,
        predictions=PREDICTIONS,
        call_column="locations",
        headline=("image", "d+p"),
        other_tables=[PROTEINS, SLIDES, CELLS],
        ready_made=READY_MADE,
    )
    ingest_spec = IngestImages
    settings = ModelSettings(ImageSettings, PRESETS, SHAPE, files=["weights"])
    options = {"annotate": ImageAnnotateOptions}
    measures = ("locations", "positive_fraction", "intensity", "h_score")
    choose_model = staticmethod(_choose_model)

    def recognises(self, files: Sequence[File]) -> bool:
        from lakeloc.images.formats import hpa_xml, manifest

        names = [file.url.lower() for file in files]
        mostly_images = 2 * sum(name.endswith(manifest.SUFFIXES) for name in names) > len(names)
        return mostly_images or any(name.endswith(hpa_xml.SUFFIXES) for name in names) or manifest.is_manifest(files[0])

    def inbox_items(self, files: Mapping[str, File], inbox: str) -> dict[str, list[File]]:
        from lakeloc.images.formats.manifest import inbox_items

        return inbox_items(files, inbox)

    def ingestion(self, lake: Lake, spec: IngestImages, in_memory: Any = None) -> Ingestion:
        from lakeloc.images.ingest.ingestion import ImageIngestion

        return ImageIngestion(lake, spec)

    def decode_part(self, lake: Lake, part: ImagePart) -> None:
        from lakeloc.images.store.parts import decode_all

        decode_all(lake, part)

    def split_rules(
        self, settings: ImageSettings, manifest: ImageManifest, terms: str | None, parent: object
    ) -> FamilyRules:
        """Keeps each protein on one side of the split, since a protein's images look alike."""
        if terms:
            raise InputError("--terms maps cell types. For locations, ingest the images with a location_map.")
        return FamilyRules("a locations column or --labels", default_group="protein", unusable=BLANK)

    def training_task(self, inputs: TrainingInputs[ImageManifest, ImageCard], map_ranges: Map) -> TrainingTask:
        from lakeloc.images.training.task import ImageTask

        return ImageTask(inputs)

    def training_operations(self, inputs: TrainingInputs[ImageManifest, ImageCard]) -> float:
        from lakeloc.images.training.stage import training_operations

        return training_operations(inputs.settings, len(inputs.plan.rows(TRAIN)))

    def annotation(self, inputs: AnnotationInputs[ImageManifest, ImageCard]) -> Annotation:
        from lakeloc.images.annotating.annotation import ImageAnnotation

        return ImageAnnotation(inputs.dataset, inputs.model, inputs.spec, inputs.splits)

    def python_model(self, model: StoredModel[ImageCard], device: str) -> "Model[ImageCard]":
        from lakeloc.images.api import ImageModel

        return ImageModel(model, device)

    def writers(self) -> Mapping[str, Writer]:
        return {".geojson": Writer(_write_geojson)}

    def report_sections(self, model: StoredModel[ImageCard]) -> "FamilySections":
        from lakeloc.images.results.report import ImageSections

        return ImageSections(model)

    def compare(self, predictions: Predictions[ImageManifest], study: "StudyColumns", spec: Compare) -> "Comparison":
        from lakeloc.images.results.comparing import compare

        return compare(predictions, study, spec)

    def methods(self, predictions: Predictions[ImageManifest], model: StoredModel[ImageCard]) -> "MethodsText":
        from lakeloc.results.methods import MethodsText

        settings = model.card.settings
        uses = {
            "d": f"Each image was read whole by a {settings.backbone} network.",
            "p": f"Each image was read in {settings.patches} patches, by a {settings.backbone} network.",
            "s": f"The {TILES_READ} tiles of each image with the most detail in their DAB were classified by logistic "
            "regressions on frozen features of DINOv2 (Oquab et al. 2023) and on measurements of the stain.",
        }
        citations = {"p": CITATION, "s": DINOV2_CITATION}
        return MethodsText(
            method="DeePSLoc (Liu et al. 2022)" if "p" in settings.branches else "logistic regression",
            sentences=[uses[name] for name in settings.branches],
            citations=[citations[name] for name in settings.branches if name in citations],
            describe_test=lambda _: "a linear model of the mean scores, within tissues",
        )

    def demo(self, lake: Lake) -> Demo:
        from lakeloc.images.demo import prepare_demo

        return prepare_demo(lake)

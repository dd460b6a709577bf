"""How the pipelines train and apply DeePSLoc."""

from typing import TYPE_CHECKING

from lakeloc.evaluation.plan import SplitPlan
from lakeloc.images.annotation import ImageAnnotation as Annotation
from lakeloc.images.settings import PRESETS, SHAPE
from lakeloc.images.settings import ImageSettings as Settings
from lakeloc.images.store import BLANK
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import StoredModel

if TYPE_CHECKING:
    from lakeloc.images.task import ImageTask

__all__ = ["PRESETS", "SHAPE", "Annotation", "Settings", "split_rules", "task"]


def split_rules(settings: Settings) -> dict[str, object]:
    """A protein's images look alike, so a score means something for new proteins only if each stays on one side."""
    return {"default_group": "protein", "unusable": BLANK}


def task(dataset: Dataset, plan: SplitPlan, settings: Settings, seed: int, parent: StoredModel | None) -> "ImageTask":
    from lakeloc.images.task import ImageTask

    return ImageTask(dataset, plan, settings, seed, parent)

"""How the pipelines train and apply scTransSort."""

from typing import TYPE_CHECKING

from lakeloc.cells.annotation import CellAnnotation as Annotation
from lakeloc.cells.settings import PRESETS, SHAPE
from lakeloc.cells.settings import CellSettings as Settings
from lakeloc.cells.store import EMPTY
from lakeloc.evaluation.plan import SplitPlan
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import StoredModel

if TYPE_CHECKING:
    from lakeloc.cells.task import CellTask

__all__ = ["PRESETS", "SHAPE", "Annotation", "Settings", "split_rules", "task"]


def split_rules(settings: Settings) -> dict[str, object]:
    return {"fewest_of_a_label": settings.min_cells, "unusable": EMPTY}


def task(dataset: Dataset, plan: SplitPlan, settings: Settings, seed: int, parent: StoredModel | None) -> "CellTask":
    from lakeloc.cells.task import CellTask

    return CellTask(dataset, plan, settings, seed, parent)

"""The keys that say how cells are counted."""

from typing import Literal

from lakeloc.spec import FamilyOptions, Texts

Counted = Literal["final_type", "broad_type", "cell_type", "voted_type", "resolved_type"]


class CountOptions(FamilyOptions):
    """Which name each cell is counted under."""

    level: Texts = []
    count: Counted = "final_type"
    quality: bool = True
    """Leave out the barcodes that are not good cells."""


class CellCompareOptions(CountOptions):
    """The keys that cells add to a comparison."""

    transform: Literal["logit", "arcsin"] = "logit"

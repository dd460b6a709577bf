"""The keys that images add to an annotation, and to a route of the inbox."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from lakeloc.spec import Commas, FamilyOptions
from lakeloc.spec.keys import split_at_commas


def _check_limits(limits: list[float]) -> list[float]:
    if len(limits) != 3 or not 0 < limits[0] < limits[1] < limits[2]:
        raise ValueError("give three rising optical densities, such as 0.2,0.4,0.6")
    return limits


Limits = Annotated[list[float], BeforeValidator(split_at_commas), AfterValidator(_check_limits)]


class ImageAnnotateOptions(FamilyOptions):
    """The options of an annotation of images. docs/jobs.md explains each key."""

    group_by: Commas = []
    int8: bool = False
    nuclei: bool = True
    cells: bool = False
    compartment: Literal["nucleus", "cytoplasm", "membrane"] | None = None
    intensity_limits: Limits = [0.2, 0.4, 0.6]  # as in QuPath

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        if self.cells and not self.nuclei:
            raise ValueError("cells are found by their nuclei, so leave out nuclei=false")
        return self

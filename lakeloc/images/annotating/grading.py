"""How strongly an image's cells are stained in the compartment that was called, as pathologists report it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.ingest.options import SHIPPED_MAPS
from lakeloc.images.measuring.cells import COMPARTMENTS, NUCLEUS, WORKING_MPP, Cells, Finder, measure_cells
from lakeloc.images.measuring.nuclei import find_nuclei, find_unstained_nuclei
from lakeloc.images.store.records import CELL
from lakeloc.images.store.tiles import TiledImage
from lakeloc.tabular.sheets import read_map

COMPARTMENT_OF_ANSWER = dict(zip(("nuclear", "cytoplasmic", "membranous"), COMPARTMENTS, strict=True))
LEAST_POSITIVE_FRACTION = 0.01  # under which an image's intensity is 0


class Measurement:
    """The cells of an image with so many microns a pixel. Whether a brown spot is a nucleus follows only from the call.

    So they are found once that is known. With `ahead` they are found now, in both ways, and the image is let go.
    """

    def __init__(self, image: TiledImage, mpp: float, *, ahead: bool = False) -> None:
        self.mpp = mpp
        self.glass = image.glass
        self.image = None if ahead else replace(image)  # without its decoded overview, since it is pickled
        self.found = self._find(image, find_nuclei, find_unstained_nuclei) if ahead else {}

    def _find(self, image: TiledImage, *finders: Finder) -> dict[Finder, Cells]:
        shrink = max(1, WORKING_MPP / self.mpp)
        return measure_cells(image.shrunk(shrink), self.glass, self.mpp * shrink, shrink, finders)

    def cells(self, compartments: Collection[str]) -> Cells:
        """Returns the cells, if the protein lies in these compartments."""
        finder = find_nuclei if NUCLEUS in compartments else find_unstained_nuclei
        found = self._find(self.image, finder) if self.image else self.found
        return found[finder]


@cache
def _answer_of_location() -> dict[str, str]:
    return {name.casefold(): answer.casefold() for name, answer in read_map(SHIPPED_MAPS["compartments"]).items()}


def compartments_of(locations: Sequence[str]) -> Sequence[str]:
    """Returns the compartments in which some locations lie; all of them, if the names tell none."""
    names = [name for location in locations for name in location.casefold().split(" or ")]
    answers = [_answer_of_location().get(name, name) for name in names]
    return [COMPARTMENT_OF_ANSWER[name] for name in answers if name in COMPARTMENT_OF_ANSWER] or COMPARTMENTS


def graded_cells(
    measurement: Measurement, locations: Sequence[str], options: ImageAnnotateOptions
) -> tuple[Cells, np.ndarray]:
    """Returns the cells of an image with this call, and the intensity of each."""
    compartments = [options.compartment] if options.compartment else compartments_of(locations)
    cells = measurement.cells(compartments)
    return cells, cells.grades(compartments, options.intensity_limits)


def stain_columns(n_by_intensity: np.ndarray) -> dict[str, Any]:
    """Returns the columns of an image or a slide that has so many cells of the intensities 0 to 3."""
    n_cells = int(n_by_intensity.sum())
    if not n_cells:
        return {"n_nuclei": 0}
    n_positive = n_cells - n_by_intensity[0]
    points = n_by_intensity @ np.arange(4)
    is_positive = n_positive >= LEAST_POSITIVE_FRACTION * n_cells
    return {
        "n_nuclei": n_cells,
        "positive_fraction": n_positive / n_cells,
        "intensity": int(points / n_positive + 0.5) if is_positive else 0,
        "h_score": 100 * points / n_cells,
    }


def measured_columns(
    measurement: Measurement, locations: Sequence[str], options: ImageAnnotateOptions
) -> dict[str, Any]:
    """Returns an image's columns on its stain, with the counts behind them and, on request, its cells."""
    cells, grades = graded_cells(measurement, locations, options)
    counts = np.bincount(grades, minlength=4)
    columns = stain_columns(counts) | {"n_by_intensity": counts}
    if options.cells:
        arrays = cells.x, cells.y, cells.radius, *cells.dab.T, grades
        columns["cells"] = pa.StructArray.from_arrays(arrays, CELL.names).tolist()
    return columns

"""A slide's regions with their locations, and its cells, as the GeoJSON that QuPath imports."""

import colorsys
import json
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.images.store.records import (
    CELLS,
    CORE,
    GRADES,
    IMAGE_ID,
    NUCLEI,
    ORIGIN,
    OUTLINE,
    REGION_CLASS,
    ImageManifest,
)
from lakeloc.lake.migrations.tables import read_upgraded
from lakeloc.results.predictions import Predictions

COLUMNS = [
    "row", IMAGE_ID, "slide", "region", CORE, REGION_CLASS, "locations", "scores", "stained_fraction", "unknown_reason",
    *NUCLEI, *GRADES,
]  # fmt: skip
REGION_MEASUREMENTS = {
    "Stained fraction": "stained_fraction",
    "Nuclei": "n_nuclei",
    "Positive fraction": "positive_fraction",
    "Intensity": "intensity",
    "H-score": "h_score",
}
CELL_MEASUREMENTS = {"Nucleus: DAB": "dab_nucleus", "Cytoplasm: DAB": "dab_cytoplasm", "Membrane: DAB": "dab_membrane"}
CLASSES_OF_INTENSITIES = "Negative", "1+", "2+", "3+"  # QuPath's own, from which it works out an H-score
COLOURS_OF_INTENSITIES = (0, 168, 62), (255, 215, 0), (255, 130, 0), (230, 0, 0)
ANGLES = np.radians(np.arange(0, 361, 45) % 360)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])

Feature = dict[str, Any]


def _classification(row: dict[str, Any]) -> dict[str, Any]:
    """Returns a region's class for QuPath: its locations, in a colour that follows from them; or grey if unknown."""
    if row["unknown_reason"]:
        name = f"Unknown ({row['unknown_reason']})"
        saturation = 0.0
    else:
        name = " + ".join(sorted(row["locations"]))
        saturation = 0.8

    hue = zlib.crc32(name.encode()) / 2**32
    colour = colorsys.hsv_to_rgb(hue, saturation, 0.7)
    return {"name": name, "color": [round(255 * value) for value in colour]}


def _region_feature(row: dict[str, Any], origin: list[int], outline: str | None) -> Feature:
    """Returns a region's prediction as an annotation: its outline or its rectangle, with its class and scores."""
    x, y, width, height = row["region"].values()
    x -= origin[0]
    y -= origin[1]
    corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    measurements = {name: row[column] for name, column in REGION_MEASUREMENTS.items() if row[column] is not None}
    name = " ".join(filter(None, [row[CORE], row[REGION_CLASS]]))
    return {
        "type": "Feature",
        "geometry": json.loads(outline) if outline else {"type": "Polygon", "coordinates": [corners]},
        "properties": {
            "objectType": "annotation",
            **({"name": name} if name else {}),
            "classification": _classification(row),
            "measurements": measurements | dict(row["scores"]),
        },
    }


def _cell_feature(cell: dict[str, Any], origin: list[int]) -> Feature:
    """Returns a cell as a detection: the outline of its nucleus, with its intensity as its class."""
    corners = cell["radius"] * CIRCLE + [cell["x"] - origin[0], cell["y"] - origin[1]]
    grade = cell["intensity"]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [corners.round(1).tolist()]},
        "properties": {
            "objectType": "detection",
            "classification": {"name": CLASSES_OF_INTENSITIES[grade], "color": COLOURS_OF_INTENSITIES[grade]},
            "measurements": {name: round(cell[column], 4) for name, column in CELL_MEASUREMENTS.items()},
        },
    }


def _cell_features(predictions: Predictions[ImageManifest], rows: list[int], origin: list[int]) -> Iterator[Feature]:
    """Yields the cells of some rows, if the run has kept them."""
    if CELLS.name in predictions.footer.tables:
        for batch in read_upgraded(
            predictions.dataset.lake, CELLS, predictions.publication.history_path(CELLS.name), None
        ):
            cells = batch.filter(pc.field("row").isin(rows))
            yield from (_cell_feature(cell, origin) for cell in cells.to_pylist())


def _rows_of_one_slide(predictions: Predictions[ImageManifest], wanted: str | None) -> list[dict[str, Any]]:
    """Returns the rows of the one slide with the wanted path or file name; if none is wanted, of the only slide.

    A plain image counts as one if its cells were kept.
    """
    table = predictions.read(columns=COLUMNS)
    names = pc.coalesce(table["slide"], table[IMAGE_ID]) if CELLS.name in predictions.footer.tables else table["slide"]
    slides = names.drop_null().unique().to_pylist()
    if not slides:
        cause = f"GeoJSON holds the regions of a slide, and {predictions.dataset} has no slide."
        raise InputError(f"{cause} For the cells of an image, annotate it with --cells.")

    matches = [slide for slide in slides if wanted in (None, slide, storage.basename(slide))]
    if len(matches) != 1:
        raise InputError(
            f"A GeoJSON file holds one slide. Run `lakeloc export` with --slide and one of: {short_list(slides)}."
        )
    return table.filter(pc.equal(names, matches[0])).to_pylist()


def write_geojson(predictions: Predictions[ImageManifest], path: Path, wanted: str | None) -> None:
    """Writes the wanted slide. QuPath adds all that it imports to the open image, so a file has one."""
    rows = _rows_of_one_slide(predictions, wanted)
    numbers = [row["row"] for row in rows]
    index = predictions.dataset.categories([ORIGIN, OUTLINE]).take(numbers)
    origin = list(map(int, (index[ORIGIN][0].as_py() or "0,0").split(",")))  # QuPath crops a slide to what was scanned
    outlines = index[OUTLINE].to_pylist()
    regions = [
        _region_feature(row, origin, outline) for row, outline in zip(rows, outlines, strict=True) if row["region"]
    ]

    with open(path, "w") as file:  # a feature at a time, since a slide has a million cells
        file.write('{"type": "FeatureCollection", "features": [')
        for number, feature in enumerate(chain(regions, _cell_features(predictions, numbers, origin))):
            file.write(("," if number else "") + "\n" + json.dumps(feature))
        file.write("]}\n")

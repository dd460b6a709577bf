"""A slide's regions with their locations, as the GeoJSON that QuPath imports."""

import colorsys
import json
import zlib
from pathlib import Path
from typing import Any

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.images.store.records import NUCLEI, ORIGIN, SLIDES, ImageManifest
from lakeloc.results.predictions import Predictions

COLUMNS = ["row", "slide", "region", "locations", "scores", "stained_fraction", "unknown_reason", *NUCLEI]
COLOURS_OF_INTENSITIES = (0, 168, 62), (255, 215, 0), (255, 130, 0), (230, 0, 0)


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


def _feature(row: dict[str, Any], origin: str | None) -> dict[str, Any]:
    """Returns a region's prediction as a GeoJSON feature: a rectangle with its class and scores."""
    x, y, width, height = row["region"].values()
    left, top = map(int, (origin or "0,0").split(","))  # QuPath crops a slide to the area that was scanned
    x -= left
    y -= top
    corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    nuclei = {"Nuclei": row["n_nuclei"], "Positive fraction": row["positive_fraction"]} if row["n_nuclei"] else {}
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [corners]},
        "properties": {
            "objectType": "annotation",
            "classification": _classification(row),
            "measurements": {"Stained fraction": row["stained_fraction"], **nuclei, **dict(row["scores"])},
        },
    }


def _choose_slide(predictions: Predictions[ImageManifest], wanted: str | None) -> str:
    """Returns the id of the one slide that has the wanted path or file name; if none is wanted, of the only slide."""
    slides = []
    if SLIDES.name in predictions.footer.tables:
        slides = predictions.read(SLIDES.name, ["slide"])["slide"].to_pylist()
    if not slides:
        raise InputError(f"GeoJSON holds the regions of a slide, and {predictions.dataset} has no slide.")

    matches = [slide for slide in slides if wanted in (None, slide, storage.basename(slide))]
    if len(matches) != 1:
        raise InputError(
            f"A GeoJSON file holds one slide. Run `lakeloc export` with --slide and one of: {short_list(slides)}."
        )
    return matches[0]


def write_geojson(predictions: Predictions[ImageManifest], path: Path, wanted: str | None) -> None:
    """Writes the regions of the wanted slide. QuPath adds all that it imports to the open image, so a file has one."""
    slide = _choose_slide(predictions, wanted)
    origins = predictions.dataset.categories([ORIGIN])[ORIGIN]
    features = []
    for batch in predictions.batches(COLUMNS):
        features += [_feature(row, origins[row["row"]].as_py()) for row in batch.to_pylist() if row["slide"] == slide]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))

"""A slide's regions with their locations, as the GeoJSON that QuPath imports."""

import colorsys
import json
import zlib
from pathlib import Path
from typing import Any

from lakeloc.contracts import InputError, short_list
from lakeloc.images.store.records import SLIDES, ImageManifest
from lakeloc.lake import storage
from lakeloc.results.predictions import Predictions

COLUMNS = ["slide", "region", "locations", "scores", "stained_fraction", "unknown_reason"]


def _feature(row: dict[str, Any]) -> dict[str, Any]:
    x, y, width, height = row["region"].values()
    name = f"Unknown ({row['unknown_reason']})" if row["unknown_reason"] else " + ".join(sorted(row["locations"]))
    colour = colorsys.hsv_to_rgb(zlib.crc32(name.encode()) / 2**32, 0 if row["unknown_reason"] else 0.8, 0.7)
    corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [corners]},
        "properties": {
            "objectType": "annotation",
            "classification": {"name": name, "color": [round(255 * value) for value in colour]},
            "measurements": {"Stained fraction": row["stained_fraction"], **dict(row["scores"])},
        },
    }


def write_geojson(predictions: Predictions[ImageManifest], path: Path, wanted: str | None) -> None:
    """QuPath adds all that it imports to the open image, so a file holds one slide."""
    slides = (
        predictions.read(SLIDES.name, ["slide"])["slide"].to_pylist()
        if SLIDES.name in predictions.footer.tables
        else []
    )
    if not slides:
        raise InputError(f"GeoJSON holds the regions of a slide, and {predictions.dataset} has no slide.")
    fitting = [slide for slide in slides if wanted in (None, slide, storage.basename(slide))]
    if len(fitting) != 1:
        raise InputError(
            f"A GeoJSON file holds one slide. Run `lakeloc export` with --slide and one of: {short_list(slides)}."
        )
    rows = (row for batch in predictions.batches(COLUMNS) for row in batch.to_pylist() if row["slide"] == fitting[0])
    path.write_text(json.dumps({"type": "FeatureCollection", "features": list(map(_feature, rows))}))

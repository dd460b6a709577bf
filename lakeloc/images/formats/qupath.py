"""The annotations in a GeoJSON file, as QuPath 0.2 to 0.6 write them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import shapely

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.tabular.errors import errors_naming

OTHER_OBJECTS = {"cell", "detection", "tile", "tmaCore", "tma_core", "root"}
OTHER_OBJECTS_OF_0_2 = {"PathCellObject", "PathDetectionObject", "PathTileObject", "TMACoreObject", "PathRootObject"}
UNCLASSIFIED = "Unclassified"
REMEDY = "In QuPath, draw the areas and choose File > Export objects as GeoJSON."


class Outline(NamedTuple):
    """An annotated area, in the pixels of the image at full resolution."""

    shape: shapely.Geometry
    name: str
    classification: str


def _features(content: Any) -> Iterator[dict[str, Any]]:
    """Yields the features of a collection, a list or a single one, with those that are nested in them."""
    if isinstance(content, list):
        for each in content:
            yield from _features(each)
    elif "features" in content:
        yield from _features(content["features"])
    elif "geometry" in content:
        yield content
        yield from _features((content.get("properties") or {}).get("childObjects", []))
    else:
        yield {"geometry": content}


def _is_annotation(feature: dict[str, Any]) -> bool:
    properties = feature.get("properties") or {}
    object_type = properties.get("objectType") or properties.get("object_type")
    return (
        bool(feature["geometry"]) and object_type not in OTHER_OBJECTS and feature.get("id") not in OTHER_OBJECTS_OF_0_2
    )


def _class_name(classification: Any) -> str:
    """Returns the name of a class, as QuPath shows it. A derived one has several parts, as in "Tumor: Positive"."""
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", []))
    return str(classification or UNCLASSIFIED)


def areas_of(shape: shapely.Geometry) -> shapely.Geometry:
    """Returns a shape without its points and lines, as one valid polygon or several."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    return shapely.union_all([part for part in parts if part.area])


def read_outlines(url: str) -> list[Outline]:
    """Reads a file's annotations that have an area. Where some overlap, the smallest keeps what they share."""
    outlines: list[Outline] = []
    with errors_naming(url):
        try:
            for feature in filter(_is_annotation, _features(json.loads(storage.read(url)))):
                shape = areas_of(shapely.geometry.shape(feature["geometry"]))
                properties = feature.get("properties") or {}
                name = str(properties.get("name") or len(outlines) + 1)
                if shape.area:
                    outlines.append(Outline(shape, name, _class_name(properties.get("classification"))))
        except (ValueError, TypeError, KeyError, AttributeError, shapely.errors.ShapelyError) as error:
            raise InputError(f"it is not GeoJSON ({error}). {REMEDY}") from None
        if not outlines:
            raise InputError(f"it has no annotation with an area. {REMEDY}")

    tree = shapely.STRtree([outline.shape for outline in outlines])
    ranks = [(outline.shape.area, number) for number, outline in enumerate(outlines)]
    apart = []
    for outline, rank in zip(outlines, ranks, strict=True):
        smaller = [outlines[other].shape for other in tree.query(outline.shape) if ranks[other] < rank]
        apart.append(outline._replace(shape=outline.shape.difference(shapely.union_all(smaller))))
    return [outline for outline in apart if outline.shape.area]

"""Which of the pictures in a TIFF are its scenes, and not the macro image, the label or a smaller copy."""

import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

FINEST_MPP = 0.05
COARSEST_MPP = 5
MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25_400}
MICRONS_BY_TIFF_UNIT = {2: MICRONS["inch"], 3: MICRONS["cm"], 4: MICRONS["mm"], 5: 1}
ASSOCIATED = re.compile(
    r"(?<![a-z])(macro|label|overview|preview|thumbnail|barcode|slide ?view)(?![a-z])", re.IGNORECASE
)
SMALLEST_SIDE = 256


class Scene(NamedTuple):
    """One scanned area of a TIFF."""

    number: int
    """The scene's position among the file's series."""
    name: str
    width: int
    height: int
    mpp: float | None


def plausible_mpp(value: Any) -> float | None:
    """Returns the value as microns a pixel if a microscope could have it, and else None.

    Most programs write 72 or 300 dots an inch, whatever the picture shows.
    """
    if value and FINEST_MPP <= float(value) <= COARSEST_MPP:
        return float(value)
    return None


def scenes_of(tiff: Any) -> list[Scene]:
    """Returns the scenes of an open TIFF. It has at least one, however that is called."""
    ome_mpps = _ome_mpps(tiff.ome_metadata) if tiff.is_ome else []
    pictures = []
    for number, series in enumerate(tiff.series):
        page = series.keyframe
        mpp = ome_mpps[number] if len(ome_mpps) == len(tiff.series) else None
        name = series.name or f"scene {number + 1}"
        pictures.append(Scene(number, name, page.imagewidth, page.imagelength, mpp or _mpp_of_page(page)))

    largest = max(pictures, key=lambda picture: picture.width * picture.height)
    scenes = [picture for picture in pictures if not ASSOCIATED.search(picture.name)] or [largest]
    scenes = [scene for scene in scenes if scene.mpp] or scenes  # only the camera's pictures lack the scan's scale
    scenes = [scene for scene in scenes if min(scene.width, scene.height) >= SMALLEST_SIDE] or scenes[:1]
    return [scene for scene in scenes if not any(_is_smaller_copy(scene, other) for other in scenes)]


def _is_smaller_copy(scene: Scene, other: Scene) -> bool:
    """Whether a picture is a level of another's pyramid, which older converters save as an image of its own."""
    shrink = other.width / scene.width
    has_own_scale = bool(scene.mpp and other.mpp) and scene.mpp == other.mpp
    return shrink > 1.9 and abs(other.height / shrink - scene.height) <= 2 and not has_own_scale


def _ome_mpps(metadata: str) -> list[float | None]:
    """Returns the microns a pixel of each image that OME's metadata describes."""
    return [
        plausible_mpp(float(pixels.get("PhysicalSizeX", 0)) * MICRONS.get(pixels.get("PhysicalSizeXUnit", ""), 1))
        for pixels in ElementTree.fromstring(metadata).iterfind("{*}Image/{*}Pixels")
    ]


def _mpp_of_page(page: Any) -> float | None:
    """Returns a page's microns a pixel, from Aperio's description or from its resolution tags."""
    aperio_mpp = re.search(r"\|MPP = ([\d.]+)", page.description)
    if aperio_mpp:
        return plausible_mpp(aperio_mpp[1])

    imagej_microns = re.search(r"^unit=(micron|um|\\u00B5m)", page.description, re.MULTILINE)
    microns_per_unit = 1 if imagej_microns else MICRONS_BY_TIFF_UNIT.get(page.resolutionunit)
    if microns_per_unit and "XResolution" in page.tags and page.resolution[0]:
        return plausible_mpp(microns_per_unit / page.resolution[0])
    return None

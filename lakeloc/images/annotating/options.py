"""The keys that images add to an annotation, to a route of the inbox, and to a comparison."""

from typing import Literal

from lakeloc.spec import Commas, FamilyOptions


class ImageAnnotateOptions(FamilyOptions):
    """The options of an annotation of images. docs/jobs.md explains each key."""

    group_by: Commas = []
    int8: bool = False
    nuclei: bool = True


class ImageCompareOptions(FamilyOptions):
    """The options of a comparison of images between conditions."""

    measure: Literal["locations", "positive_fraction"] = "locations"

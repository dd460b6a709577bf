"""What the lake records of a dataset of images, of a model of them, and of its predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from lakeloc.errors import short_list
from lakeloc.images.model.settings import AS_PUBLISHED, FOR_ONE_LABORATORY, WITHOUT_S, ImageSettings
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.manifests import DatasetManifest, Part
from lakeloc.lake.records.schemas import BOOLEAN, FLOAT, INTEGER, TEXT, TEXT_MAP, TEXTS, result_table

# Columns of a part's index.
IMAGE_ID = "image_id"
BLANK = "lakeloc:blank"
MPP = "lakeloc:mpp"
SLIDE = "lakeloc:slide"
BOX = "lakeloc:region"
ORIGIN = "lakeloc:origin"
"""Where on a slide the scanned area starts, if not in its corner."""
OUTLINE = "lakeloc:outline"
"""The part of a region that the user has outlined, as GeoJSON in QuPath's coordinates."""
CORE = "core"
REGION_CLASS = "region_class"
REGION_NAME = "region_name"

DIRECT_COLUMNS = (IMAGE_ID, "protein", "tissue")
"""The dataset's columns that are columns of the predictions too. The others go into the map `meta`."""

SEPARATOR = ";"
"""What stands between the locations of one image."""

SCORES = pa.map_(TEXT, FLOAT)
PATCHES = pa.list_(pa.struct({"x": INTEGER, "y": INTEGER, "size": INTEGER, "score": FLOAT}))
REGION = pa.struct(dict.fromkeys(("x", "y", "width", "height"), INTEGER))
NUCLEI = {"n_nuclei": INTEGER, "positive_fraction": FLOAT}
GRADES = {"intensity": INTEGER, "h_score": FLOAT}
CELL = pa.struct({
    **dict.fromkeys(("x", "y", "radius", "dab_nucleus", "dab_cytoplasm", "dab_membrane"), FLOAT), "intensity": INTEGER,
})  # fmt: skip

PREDICTIONS = result_table(
    "image_predictions", row=INTEGER, image_id=TEXT, protein=TEXT, tissue=TEXT, split=TEXT, locations=TEXTS,
    scores=SCORES, stained_fraction=FLOAT, is_unknown=BOOLEAN, patches=PATCHES, true_locations=TEXTS, meta=TEXT_MAP,
)  # fmt: skip
PREDICTIONS = replace(
    PREDICTIONS,
    added=[
        {"unknown_reason": TEXT, "slide": TEXT, "region": REGION},
        NUCLEI,
        GRADES | {CORE: TEXT, REGION_CLASS: TEXT},
    ],
)
SLIDES = result_table(
    "slide_predictions", slide=TEXT, n_regions=INTEGER, n_unknown=INTEGER, locations=TEXTS, scores=SCORES, shares=SCORES
)
SLIDES = replace(SLIDES, added=[NUCLEI, GRADES | {REGION_CLASS: TEXT}])
CELLS = result_table(
    "image_cells", row=INTEGER, image_id=TEXT, slide=TEXT, **{field.name: field.type for field in CELL}
)
PROTEINS = result_table(
    "protein_predictions", protein=TEXT, meta=TEXT_MAP, split=TEXT, n_images=INTEGER, locations=TEXTS, scores=SCORES,
    true_locations=TEXTS,
)  # fmt: skip


class ImagePart(Part):
    """A part of a dataset of images: some files of records, and their index."""

    n_bytes: int
    files: list[str] = []
    """The files of records, by their number in the index. In format 1 a part is the one file at `path`."""

    def paths(self) -> set[str]:
        """Returns the paths of all the part's files."""
        return {self.index, *(self.files or [self.path])}


class ImageManifest(DatasetManifest):
    """The record of one version of a dataset of images."""

    parts: Sequence[ImagePart]
    skipped: dict[str, str]
    """Each image that could not be read, with the cause."""
    n_with_mpp: int = 0

    @classmethod
    def concatenated_family_fields(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        """Returns the fields that only images have, for the dataset that joins these."""
        return {
            "skipped": {path: cause for manifest in manifests for path, cause in manifest.skipped.items()},
            "n_with_mpp": sum(manifest.n_with_mpp for manifest in manifests),
        }


def _add_published_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a card of format 1, whose model has the paper's value for each setting that was added since."""
    return fields | {"settings": AS_PUBLISHED | fields.get("settings", {})}


def _switch_off_later_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a card of format 2, whose model goes on reading images as it did then."""
    return fields | {"settings": FOR_ONE_LABORATORY | fields["settings"]}


def _leave_out_branch_s(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a card of format 3, whose model has no branch S."""
    return fields | {"settings": WITHOUT_S | fields["settings"]}


class ImageCard(ModelCard):
    """The record of a trained model of images."""

    UPGRADES = (_add_published_settings, _switch_off_later_settings, _leave_out_branch_s)

    settings: ImageSettings
    temperature: float = 1
    """The divisor of the logits that calibrates the scores."""
    location_sets: list[list[str]] = []
    """The classes of branch S."""
    n_proteins: dict[str, int] = {}
    """How many proteins each location was learned from, if the images name theirs."""

    def caveats(self) -> list[str]:
        """Returns a warning about the locations that the model has seen for one protein alone."""
        locations = [location for location, n in self.n_proteins.items() if n == 1]
        if not locations:
            return []
        risk = "It may know that protein's look rather than the location, so check its calls on other proteins"
        return [f"{self.name} has seen a single protein for {short_list(locations, 10)}. {risk}."]

    def label_lines(self) -> list[str]:
        """Returns a line for each location. An image with several counts for each of them."""
        counts = Counter[str]()
        for label_set, n_images in self.n_of_label.items():
            counts.update(dict.fromkeys(label_set.split(SEPARATOR), n_images))
        return [f"{name}: {counts[name]:,} in training" if counts[name] else name for name in self.labels]

    def details(self) -> dict[str, str]:
        """Returns the model's scale and its proteins, in words for a user."""
        details = {"scale": f"{self.settings.mpp:g} microns a pixel" if self.settings.mpp else "not known"}
        if self.n_proteins:
            details["proteins"] = short_list([f"{n:,} for {location}" for location, n in self.n_proteins.items()], 10)
        return details

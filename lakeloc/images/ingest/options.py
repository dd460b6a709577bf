"""The keys of an ingest of images."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from lakeloc.spec import Commas, Ingest, PathMark, Positive, SourcePaths, TablePath

SHIPPED_MAPS = {name: str(Path(__file__).with_name(f"{name}.csv")) for name in ("hpa18", "compartments")}


def _is_users_map(name: str) -> bool:
    return name not in SHIPPED_MAPS


class IngestImages(Ingest):
    """A job that ingests images: their sources, and the filters and labels that apply to them."""

    kind: Literal["ingest-images"] = "ingest-images"
    sources: SourcePaths = Field(min_length=1)
    label_column: str | None = None
    """The column of a manifest that has the locations, if it is not called that."""
    skip_bad: bool = False
    tissues: Commas = Field(default=[])
    intensity: Commas = Field(default=[])
    quantity: Commas = Field(default=[])
    reliability: Commas = Field(default=[])
    location_map: Annotated[str | None, PathMark("table", _is_users_map)] = None
    labels_from: Literal["cell lines", "tissue"] = "cell lines"
    """Which of the locations in the Human Protein Atlas's XML become the labels."""
    mpp: float | None = Field(default=None, gt=0, le=100)
    regions: TablePath = None
    """QuPath's annotations of the one image, or a folder with a file for each. Only what they outline is stored."""
    cores: TablePath = None
    """A sheet with columns for each position of an array."""
    connections: Positive = 8

    NO_EFFECT_ON_RESULT = ("if_missing", "downloads", "connections")

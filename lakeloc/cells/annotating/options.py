"""The keys that cells add to an annotation, and to a route of the inbox."""

from typing import Annotated, Literal

from pydantic import Field

from lakeloc.spec import FamilyOptions, Positive, TablePath


class CellAnnotateOptions(FamilyOptions):
    """How cells are labelled. docs/jobs.md explains each key."""

    vote_by: str | None = None
    shared_clusters: bool = False
    gene_map: TablePath = None
    tissue: str | None = None
    tissue_table: TablePath = None
    fallback: Literal["human-atlas", "mouse-atlas"] | None = None
    min_genes: Positive = 50
    quality: bool = True
    max_pct_mt: Annotated[float, Field(gt=0, le=100)] | None = None
    doublet_rate: Annotated[float, Field(ge=0, le=0.5)] | None = None
    malignant: bool = True

"""Either kind of ingest, importing only the one that is asked for."""

from typing import Any

from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt
from lakeloc.spec import IngestCells, IngestImages


def ingest(
    lake: Lake, spec: IngestCells | IngestImages, parent: Attempt | None = None, *, revive: bool = True
) -> Attempt:
    """Without `revive`, inputs whose version was removed raise `Withdrawn`."""
    if isinstance(spec, IngestCells):
        from lakeloc.pipelines.ingest_cells import ingest_cells

        return ingest_cells(lake, spec, parent, revive=revive)
    from lakeloc.pipelines.ingest_images import ingest_images

    return ingest_images(lake, spec, parent, revive=revive)


def preview(lake: Lake, spec: IngestCells | IngestImages) -> tuple[list[str], dict[str, Any]]:
    """Lines on what would be read, and the labels and warnings found."""
    if isinstance(spec, IngestCells):
        from lakeloc.pipelines import ingest_cells

        found = ingest_cells.preview(lake, spec)
        return [*map(ingest_cells.describe_file, found["files"]), f"{found['n_rows']:,} cells in all"], found
    from lakeloc.pipelines import ingest_images

    return ingest_images.preview(lake, spec)

"""Files from archives, handed to the workers of a cluster. They cannot see the driver's temporary folder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lakeloc import storage
from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.lake.commits.drafts import Draft
from lakeloc.threads import map_in_threads


def share_unpacked(items: list[MatrixFile], folders: Sequence[str], draft: Draft) -> list[MatrixFile]:
    """Copies the folders of unpacked archives into the ingest's work folder, and returns the items there."""
    for number, folder in enumerate(folders):
        target = draft.lake.url(f"{draft.work}/unpacked-{storage.basename(draft.folder)}/{number}")
        copies = [(file.url, storage.moved_url(file.url, folder, target)) for file in storage.files(folder)]
        list(map_in_threads(lambda urls: storage.upload(*urls), copies, storage.MOST_REQUESTS_AT_ONCE))
        items = [_moved(item, folder, target) for item in items]
    return items


def _moved(item: MatrixFile, folder: str, target: str) -> MatrixFile:
    def moved(url: str) -> str:
        return target if url == folder else storage.moved_url(url, folder, target)

    urls = {name: getattr(item, name) for name in ("url", "labels", "tissue_labels", "metadata")}
    changes: dict[str, Any] = {name: moved(url) for name, url in urls.items() if url}
    return replace(item, **changes)

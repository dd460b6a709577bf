"""Opening a lake."""

import os

from lakeloc import storage
from lakeloc.lake.commits.journal import recover
from lakeloc.lake.root import Lake


def open_lake(uri: str | os.PathLike[str] | None = None) -> Lake:
    """Opens a lake, and finishes any commit that was interrupted."""
    lake = Lake(Lake.locate(uri))
    storage.check_reachable(lake.root)
    return recover(lake)

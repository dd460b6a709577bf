"""`lakeloc clean`: abandoned work, old versions and history if it is told to, and the files that have become many."""

from lakeloc import console
from lakeloc.errors import StorageError
from lakeloc.lake.commits import catalogue
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep import compaction
from lakeloc.lake.upkeep.abandoned import abandoned, stale_marks
from lakeloc.lake.upkeep.expiry import Expiry, Retention


def clean(lake: Lake, *, keep_versions: int | None, keep_days: float | None, dry_run: bool) -> list[str]:
    """Cleans a lake, and returns the paths of what it removes. A version stands for all that goes with it."""
    expiry = Expiry(lake, [], [])
    if keep_versions is not None or keep_days is not None:
        expiry = Expiry.plan(lake, Retention(1 if keep_versions is None else keep_versions, keep_days or 0))
    paths = abandoned(lake)
    if dry_run:
        return paths + expiry.paths()

    for path in paths:
        lake.remove(path)
    expiry.carry_out()
    try:
        if n_merged := compaction.compact(lake):
            console.say(f"Merged {n_merged:,} files of the table runs")
        catalogue.rebuild(lake, stale_marks(lake))
    except (StorageError, OSError) as error:  # both only save time, and both need room
        console.warn(f"the table runs and the catalogue are left as they are: {error}")
    return paths + expiry.paths()

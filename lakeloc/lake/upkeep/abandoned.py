"""Work that no job will finish: the folders of killed and failed jobs."""

import time
from typing import Any

from lakeloc import storage
from lakeloc.lake.commits import catalogue, journal
from lakeloc.lake.commits.changes import unfinished_folders
from lakeloc.lake.records.footers import WorkOwners
from lakeloc.lake.records.versions import KINDS, Versions, all_versions
from lakeloc.lake.root import SCRATCH, Lake

ABANDONED_AFTER_SECONDS = 24 * 3600
BYTES_THAT_A_JOB_NEEDS = 32 << 20


def _is_stale(lake: Lake, path: str, seconds: float = ABANDONED_AFTER_SECONDS) -> bool:
    """Whether no file at or under the path has changed for so long."""
    last_change = max((file.modified for file in storage.files(lake.url(path))), default=0)
    return time.time() - last_change >= seconds


def stale_marks(lake: Lake) -> list[str]:
    """Lists the catalogue's marks of the jobs that were killed or have failed."""
    return [path for path in lake.files(catalogue.MARKS) if _is_stale(lake, path)]


def abandoned(lake: Lake) -> list[str]:
    """Lists the work folders, and the data folders of no version, in which nothing has changed for a day.

    On a full disk no job can go on, so all of them count as abandoned. A work folder comes before its data.
    """
    journal.require_recovered(lake)
    seconds = 0 if lake.is_full(BYTES_THAT_A_JOB_NEEDS) else ABANDONED_AFTER_SECONDS

    work_folders = [f"work/{run}" for run in lake.children("work")]
    run_folders = [folder for folder in work_folders if folder not in (SCRATCH, journal.PENDING)]
    stale = [path for path in run_folders + lake.files(SCRATCH) if _is_stale(lake, path, seconds)]
    stale += [path for path in lake.files(journal.PENDING) if _is_stale(lake, path)]

    # An ingest that has resumed builds on the folders of its earlier attempts, however old they are.
    active = [lake.read_record(f"{folder}/owners.json", WorkOwners) for folder in run_folders if folder not in stale]
    for kind in KINDS:
        being_made = {getattr(owners, kind.name) for owners in active if owners and not owners.version_of(kind.name)}
        for versions in all_versions(lake, kind):
            if versions.name not in being_made:
                stale += [folder for folder in _unused_data_folders(versions) if _is_stale(lake, folder, seconds)]
    return stale


def _unused_data_folders(versions: Versions[Any]) -> list[str]:
    """Lists the data folders of a dataset or model that none of its versions uses."""
    attempts = versions.lake.children(f"{versions.path}/data")
    used = {folder for version in versions.newest_first() for folder in version.manifest.folders}
    unused = {versions.data_folder(attempt) for attempt in attempts} - used
    return sorted(unused.difference(unfinished_folders(versions))) if unused else []

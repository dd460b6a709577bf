"""What a submitted job runs on the cluster: checks first, then the same pipelines as anywhere else."""

import sys
from functools import partial

from lakeloc import console, storage
from lakeloc.cli.cluster import RESULT_PREFIX
from lakeloc.cli.exits import exiting_cleanly, run_and_exit
from lakeloc.cli.printing import outcome_lines
from lakeloc.engine.ray import resources
from lakeloc.engine.ray.submission import CHECKS_PASSED, decode_job
from lakeloc.errors import InputError
from lakeloc.lake.opening import open_lake
from lakeloc.lake.root import Lake
from lakeloc.pipelines import jobs
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.version import __version__


def _require_same_release(needed: str) -> None:
    """Refuses a job that another release of lakeloc has submitted."""
    if needed != __version__:
        raise InputError(
            f"The cluster has lakeloc {__version__}, and the job needs {needed}. Install the same on both."
        )


def _require_visible(lake: Lake, sources: list[str]) -> None:
    """Refuses sources that the cluster cannot see, and local paths that only some of its nodes can."""
    for url in sources:
        storage.check_reachable(url)
        if not storage.exists(url):
            raise InputError(f"The cluster cannot see {url}. {resources.SHARED_STORAGE_REMEDY}")
    local_paths = [url for url in (lake.root, *sources) if storage.is_local(url)]
    resources.require_visible(local_paths)


def main(encoded: str) -> None:
    """Checks that the cluster can run the submitted job, runs it, and prints its results into the job's log."""
    submitted = decode_job(encoded)
    _require_same_release(submitted["version"])
    lake = open_lake(submitted["lake"])
    spec = parse_spec(submitted["spec"], "the submitted job")

    if submitted["probe"] and not lake.exists(submitted["probe"]):
        raise InputError(f"The cluster cannot see the lake {lake.root}. {resources.SHARED_STORAGE_REMEDY}")
    _require_visible(lake, jobs.required_paths(lake, spec))
    resources.require_room(spec)
    console.say(CHECKS_PASSED)

    outcome = jobs.run(lake, spec)
    for line in outcome_lines(lake, spec, outcome):
        print(f"{RESULT_PREFIX}{line}", flush=True)


if __name__ == "__main__":
    run_and_exit(exiting_cleanly()(partial(main, sys.argv[1])))

"""What a submitted job runs on the cluster: checks first, then the same pipelines as anywhere else."""

import sys

from lakeloc import __version__, console
from lakeloc.cli.cluster import RESULT
from lakeloc.cli.exits import exiting_cleanly
from lakeloc.cli.printing import outcome_lines
from lakeloc.contracts import InputError
from lakeloc.engine.ray import resources
from lakeloc.engine.ray.submission import CHECKS_PASSED, read_order
from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from lakeloc.pipelines import jobs
from lakeloc.spec import parse_spec


def main(encoded: str) -> None:
    order = read_order(encoded)
    if (needed := order["version"]) != __version__:
        raise InputError(
            f"The cluster has lakeloc {__version__}, and the job needs {needed}. Install the same on both."
        )
    lake, spec = Lake.at(order["lake"]), parse_spec(order["spec"], "the submitted job")
    if order["probe"] and not lake.exists(order["probe"]):
        raise InputError(f"The cluster cannot see the lake {lake.root}. {resources.SHARE_IT}")
    sources = jobs.sources(lake, spec)
    for url in sources:
        storage.check_reachable(url)
        if not storage.exists(url):
            raise InputError(f"The cluster cannot see {url}. {resources.SHARE_IT}")
    resources.require_visible([url for url in (lake.root, *sources) if storage.is_local(url)])
    resources.choose(spec)
    console.say(CHECKS_PASSED)
    for line in outcome_lines(lake, spec, jobs.run(lake, spec)):
        print(f"{RESULT}{line}", flush=True)


if __name__ == "__main__":
    with exiting_cleanly():
        main(sys.argv[1])

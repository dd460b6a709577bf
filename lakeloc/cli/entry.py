"""What a submitted job runs on the cluster: checks first, then the same pipelines as anywhere else."""

import sys

from lakeloc import __version__, console
from lakeloc.cli.cluster import RESULT
from lakeloc.cli.exits import exiting_cleanly
from lakeloc.cli.printing import outcome_lines
from lakeloc.contracts import InputError
from lakeloc.engine import resources
from lakeloc.engine.submission import CHECKS_PASSED, read_order
from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from lakeloc.pipelines import jobs
from lakeloc.spec import parse_spec


def main(encoded: str) -> None:
    order = read_order(encoded)
    if order["version"] != __version__:
        raise InputError(
            f"The cluster has lakeloc {__version__}, and the job needs {order['version']}. Install the same on both."
        )
    lake, spec = Lake.at(order["lake"]), parse_spec(order["spec"], "the submitted job")
    if order["probe"] and not lake.exists(order["probe"]):
        raise InputError(
            f"The cluster cannot see the lake {lake.root}. Use s3://, or a folder that every node mounts at that path."
        )
    sources = jobs.sources(lake, spec)
    for url in sources:
        storage.check_reachable(url)
        if not storage.exists(url):
            raise InputError(
                f"The cluster cannot see {url}. Copy it into the lake, or to a folder that every node mounts."
            )
    resources.require_visible([url for url in (lake.root, *sources) if storage.is_local(url)])
    resources.choose(resources.Request(spec.device, spec.workers))
    console.say(CHECKS_PASSED)
    for line in outcome_lines(lake, jobs.run(lake, spec)):
        print(f"{RESULT}{line}", flush=True)


if __name__ == "__main__":
    with exiting_cleanly():
        main(sys.argv[1])

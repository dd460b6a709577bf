"""What is checked before a cluster does any work."""

import base64
import json
import re
import subprocess
import sys

import pytest

from lakeloc.engine.ray.submission import decode_job, entry_point
from tests.servers import RayCluster, free_port
from tests.support import finished


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": "0.0.1"}, "Install the same"), ({"probe": "absent"}, "cannot see the lake")]
)
def test_the_entry_point_checks_the_version_and_the_lake(cli, change, cause):
    order = decode_job(entry_point(cli.root, '{"kind": "annotate-new"}').split()[-1]) | change
    encoded = base64.urlsafe_b64encode(json.dumps(order).encode())
    outcome = subprocess.run([sys.executable, "-m", "lakeloc.cli.entry", encoded], capture_output=True, text=True)
    assert outcome.returncode == 2 and cause in outcome.stderr


def test_an_unreachable_cluster_is_named(cli):
    address = f"http://127.0.0.1:{free_port()}"
    assert (
        f"{address} cannot be reached"
        in finished(cli.start("submit", "annotate-new", RAY_ADDRESS=address), status=1).err
    )


@pytest.mark.ray
def test_the_advice_for_a_cluster_without_tokens_works(cli):
    with RayCluster("head", RAY_AUTH_MODE="disabled") as open_cluster:
        refused = finished(open_cluster.start(cli, "jobs", "list"), status=2).err
        name, value = re.search(r"without tokens, set (\w+)=(\w+)", refused).groups()
        listed = finished(cli.start("jobs", "list", "--address", open_cluster.address, **{name: value})).out
    assert listed.split()[:3] == ["id", "job", "status"]

import os
import re
import shlex
import shutil
import sys
import uuid
from contextlib import chdir
from pathlib import Path

import anndata
import hypothesis
import pytest

from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from tests.servers import RayCluster, S3Server, free_port, s3_settings
from tests.support import Cli, blocks

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Before Ray starts, so that its workers inherit them; and so that no test can reach a real account or cluster.
S3_PORT = free_port()
for name in [name for name in os.environ if name.startswith("AWS_")] + [
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "LAKELOC_LAKE",
]:
    os.environ.pop(name, None)
os.environ.update(s3_settings(S3_PORT), PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("LAKELOC_DATA"):
        pytest.skip("LAKELOC_DATA does not name the folder of public data")
    return Path(os.environ["LAKELOC_DATA"]).resolve()


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "lake")


@pytest.fixture(scope="session")
def baron(data):
    return anndata.read_h5ad(data / "cells/pancreas_baron_human.h5ad")


@pytest.fixture(scope="session")
def pancreas(data, tmp_path_factory):
    """A lake after the README's commands, with Baron's cells as `reference` and Segerstolpe's as `atlas`."""
    folder = tmp_path_factory.mktemp("pancreas")
    shutil.copy(data / "cells/pancreas_baron_human.h5ad", folder / "reference.h5ad")
    shutil.copy(data / "cells/pancreas_segerstolpe_2000genes.h5ad", folder / "atlas.h5ad")
    commands = [
        shlex.split(command)
        for block in blocks("README.md", "sh")
        for command in re.findall(r'^lakeloc ((?:"[^"]*"|[^"\n])*)', block, re.MULTILINE)
    ]
    cli = Cli(folder / "lake")
    with chdir(folder):
        cli.printed = {command[0]: cli(*command).out for command in commands}
    return cli


@pytest.fixture(scope="session")
def exported(pancreas, tmp_path_factory):
    """That model as a folder, for tests with lakes of their own."""
    folder = tmp_path_factory.mktemp("exported") / "pancreas"
    pancreas("export", "--model", "pancreas", "--to", folder)
    return folder


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """A lake after `lakeloc demo images`."""
    cli = Cli(tmp_path_factory.mktemp("synthetic") / "lake")
    cli.demo = cli("demo", "images")
    return cli


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(S3_PORT, tmp_path_factory.mktemp("s3")) as server:
        storage.filesystem("s3://").mkdir("bucket")
        yield server


@pytest.fixture
def s3_cli(s3_server):
    return Cli(f"s3://bucket/{uuid.uuid4().hex}")


@pytest.fixture(params=["folder", "s3"])
def lake(request):
    return Lake.at(request.getfixturevalue("cli" if request.param == "folder" else "s3_cli").root)


@pytest.fixture(scope="module")
def cluster(s3_server):
    with RayCluster() as running:
        yield running

import json
import os
import re
import shlex
import shutil
import signal
import sys
import uuid
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import anndata
import hypothesis
import pandas as pd
import pytest

import lakeloc.families  # noqa: F401  (a test may open a lake before it has run any command)
from lakeloc import storage
from lakeloc.lake.opening import open_lake
from tests.publisher import publishing
from tests.servers import S3Server, free_port, s3_settings
from tests.simulated import simulated_islets
from tests.support import Cli, blocks, released_lake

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
# No test can reach a publisher: the jobs' downloads go to a closed port, unless a test serves them.
os.environ.update(LAKELOC_MIRROR="http://127.0.0.1:9", no_proxy="127.0.0.1,localhost")

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if "data" in item.fixturenames:
            item.add_marker(pytest.mark.public_data)
        if "s3_server" in item.fixturenames:
            item.add_marker(pytest.mark.s3)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("LAKELOC_DATA"):
        pytest.skip("LAKELOC_DATA does not name the folder of public data")
    return Path(os.environ["LAKELOC_DATA"]).resolve()


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "lake")


@pytest.fixture
def publisher(monkeypatch):
    """The server that the jobs' downloads come from."""
    with publishing() as server:
        monkeypatch.setenv("LAKELOC_MIRROR", server.address)
        yield server


@pytest.fixture(scope="session")
def baron(data):
    return anndata.read_h5ad(data / "cells/pancreas_baron_human.h5ad")


@pytest.fixture(scope="session")
def census(data, built_once):
    """A small Census of the public studies: its folder, and its human datasets."""
    from tests import census_builder

    studies = census_builder.studies(data)
    folder = built_once("census", lambda folder: census_builder.write_census(folder / "soma", studies))
    return folder / "soma", studies["homo_sapiens"]


@pytest.fixture(scope="session")
def islets():
    return simulated_islets(1200, seed=0)


@pytest.fixture(scope="session")
def pancreas(islets, built_once, tmp_path_factory):
    """This worker's copy of a lake after the README's commands, on simulated cells."""

    def build(folder):
        islets.write_h5ad(folder / "reference.h5ad")
        simulated_islets(700, seed=1).write_h5ad(folder / "atlas.h5ad")
        commands = [
            shlex.split(command)
            for block in blocks("README.md", "sh")
            for command in re.findall(r'^lakeloc ((?:"[^"]*"|[^"\n])*)', block, re.MULTILINE)
        ]
        with chdir(folder), patch("lakeloc.cells.training.stage.FEWEST_STEPS", 400):  # these cells are easy
            printed = {command[0]: Cli(folder / "lake")(*command).out for command in commands}
        (folder / "printed.json").write_text(json.dumps(printed))

    original = built_once("pancreas", build)
    cli = Cli(shutil.copytree(original, tmp_path_factory.mktemp("pancreas") / "copy") / "lake")
    cli.printed = json.loads((original / "printed.json").read_text())
    return cli


@pytest.fixture(scope="session")
def exported(pancreas, tmp_path_factory):
    """That model as a folder, for tests with lakes of their own."""
    folder = tmp_path_factory.mktemp("exported") / "pancreas"
    pancreas("export", "--model", "pancreas", "--to", folder)
    return folder


@pytest.fixture(scope="session")
def synthetic(built_once, tmp_path_factory):
    """A lake with the images of `lakeloc demo images`, and a model that tells only nucleus from vesicles."""
    proteins = ",".join(f"synthetic-{number:02}" for number in range(1, 41) if number % 8 in (2, 4))
    quick = {"d_steps": 30, "p_steps": 40, "view_size": 128, "batch_size": 8, "training_patch_size": 64}
    changes = [f"where=protein={proteins}", *(f"settings.{key}={value}" for key, value in quick.items())]
    demo = "demo", "images", "--engine=local", *(f"--set={change}" for change in changes)
    original = built_once("synthetic", lambda folder: Cli(folder / "lake")(*demo))
    return Cli(shutil.copytree(original / "lake", tmp_path_factory.mktemp("synthetic") / "lake"))


@pytest.fixture
def few_cores(synthetic, cli, tmp_path):
    """A dataset with one image each of ten of those proteins, since a training run goes on to annotate all it has."""
    folder = Path(synthetic.root, "raw/demo/synthetic")
    cores = pd.read_csv(folder / "manifest.csv").query("locations in ['Nucleus', 'Vesicles']")
    cores = cores.drop_duplicates("protein")
    cores.assign(path=[folder / name for name in cores["path"]]).to_csv(tmp_path / "few.csv", index=False)
    cli("ingest", "images", tmp_path / "few.csv", "--name=few")
    return "few"


@pytest.fixture
def old_lake(tmp_path):
    """A lake as the release of format 1 wrote it."""
    return released_lake(1, tmp_path)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(S3_PORT, tmp_path_factory.mktemp("s3")) as server:
        storage.filesystem("s3://").mkdir("bucket")
        yield server


@pytest.fixture
def s3_cli(s3_server):
    return Cli(f"s3://bucket/{uuid.uuid4().hex}")


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.s3)])
def lake(request):
    return open_lake(request.getfixturevalue("cli" if request.param == "folder" else "s3_cli").root)

"""A cluster that starts as a head alone, under Ray's own autoscaler."""

import os
import sys
import time
from pathlib import Path

import pytest
import torch

from lakeloc.lake.models.stored import StoredModel
from tests.servers import RayCluster
from tests.support import ROOT, finished, wait_until

pytestmark = [pytest.mark.ray, pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")]
SHORT_WAIT = "--set=wait_for_nodes_seconds=120"
# Ray Data renews its request every 20 s, and Ray Train by itself waits four minutes for a lost node.
SECONDS_WITHOUT_A_SECOND_NODE, SECONDS_WITHOUT_THE_LOST_NODE = (75, 300) if os.environ.get("LONG_WAITS") else (22, 3)


@pytest.fixture(scope="module")
def no_capacity(tmp_path_factory):
    """While this file exists, the autoscaler gets no new node."""
    return tmp_path_factory.mktemp("cloud") / "no-capacity"


@pytest.fixture(scope="module")
def head_alone(no_capacity):
    limits = {"LAKELOC_MAX_CPUS": "2", "LAKELOC_MAX_GPUS": "2"}
    with RayCluster("autoscaling", NO_CAPACITY=str(no_capacity), PYTHONPATH=str(ROOT), **limits) as cluster:
        yield cluster


def checkpoints(cli):
    return [path for path in cli.lake.files("work") if path.endswith("checkpoint.pt")]


def test_a_job_waits_for_its_nodes_outlives_the_loss_of_one_and_lets_them_go(head_alone, no_capacity, cli, pancreas):
    train = "train", Path(pancreas.root).with_name("reference.h5ad"), "--model=m", "--preset=tiny", "--device=cpu"
    train += "--set=settings.steps=200", "--set=settings.checkpoint_seconds=0.5"
    assert "at most 2" in finished(head_alone.start(cli, *train, "--workers=3"), status=2).err
    assert head_alone.workers() == []

    job = head_alone.start(cli, *train, "--set=ingest.workers=1", "--workers=2")
    wait_until(head_alone.workers)
    no_capacity.touch()
    wait_until(lambda: cli.lake.exists("datasets/reference/v1.json"))
    time.sleep(SECONDS_WITHOUT_A_SECOND_NODE)
    assert job.poll() is None and not checkpoints(cli)
    no_capacity.unlink()

    wait_until(lambda: checkpoints(cli))
    no_capacity.touch()
    worker = head_alone.processes("RayTrainWorker")[-1]
    worker.parent().kill()  # its node's raylet
    time.sleep(SECONDS_WITHOUT_THE_LOST_NODE)
    assert job.poll() is None and not cli.lake.exists("models/m/v1.json")
    no_capacity.unlink()

    assert "Waiting up to 900 s for nodes with 2 CPU" in finished(job).err
    assert StoredModel.open(cli.lake, "m").card.trained_on == "2 CPU worker(s)"
    assert cli.metric("accuracy", "test") > 0.9
    wait_until(lambda: head_alone.workers() == [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_job_waits_for_its_gpu_and_fails_on_one_that_cannot_be_used(head_alone, cli, pancreas, exported):
    annotate = "annotate", Path(pancreas.root).with_name("atlas.h5ad"), "--model", exported, SHORT_WAIT
    err = finished(head_alone.start(cli, *annotate, "--device=gpu"), status=1).err
    assert "1 GPU(s)" in err and "The cluster's GPU cannot be used: this torch" in err
    assert any("GPU" in node for node in head_alone.workers()) and cli.table("cell_predictions").empty

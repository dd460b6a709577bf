"""A cluster that starts as a head alone, under Ray's own autoscaler."""

import sys
from pathlib import Path

import pytest
import torch

from lakeloc.lake.models import StoredModel
from tests.servers import RayCluster
from tests.support import finished, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
SHORT_WAIT = "--set=wait_for_nodes_seconds=120"


@pytest.fixture(scope="module")
def head_alone():
    with RayCluster("autoscaling", LAKELOC_MAX_CPUS="4", LAKELOC_MAX_GPUS="2") as cluster:
        yield cluster


def test_a_job_gets_its_workers_and_they_go_when_it_has_finished(head_alone, cli, pancreas):
    train = "train", Path(pancreas.root).with_name("reference.h5ad"), "--model=m", "--preset=tiny", "--device=cpu"
    train += (SHORT_WAIT,)
    assert "at most 4" in finished(head_alone.start(cli, *train, "--workers=5"), status=2).err
    assert head_alone.workers() == []
    assert "Waiting up to 120 s for nodes with 2 CPU" in finished(head_alone.start(cli, *train, "--workers=2")).err
    assert StoredModel.open(cli.lake, "m").card.trained_on == "2 CPU worker(s)" and cli.metric("accuracy", "test") > 0.9
    assert head_alone.workers()
    wait_until(lambda: head_alone.workers() == [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_auto_asks_for_a_gpu_and_fails_on_one_that_cannot_be_used(head_alone, cli, pancreas, exported):
    annotate = "annotate", Path(pancreas.root).with_name("atlas.h5ad"), "--model", exported, SHORT_WAIT
    err = finished(head_alone.start(cli, *annotate), status=1).err
    assert "1 GPU(s)" in err and "The cluster's GPU cannot be used: this torch" in err
    assert any("GPU" in node for node in head_alone.workers()) and cli.table("cell_predictions").empty

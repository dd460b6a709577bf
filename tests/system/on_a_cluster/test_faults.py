"""Things break in mid-job; each cell still ends up in the table once, with the label of an undisturbed run."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import lakeloc
from tests.checkpoints import checkpoint_past
from tests.support import Cli, finished, wait_until

pytestmark = [pytest.mark.faults, pytest.mark.ray]


@pytest.fixture(scope="module")
def undisturbed(exported, islets):
    return lakeloc.load_model(exported).predict(islets)["cell_type"].tolist()


def stage(cli, pancreas, exported):
    for path in exported.iterdir():
        cli.lake.write(f"raw/model/{path.name}", path.read_bytes())
    cli.lake.write("inbox/z/islets.h5ad", Path(pancreas.root).with_name("reference.h5ad").read_bytes())
    cli.annotate = "annotate", "cells", "--model", f"{cli.root}/raw/model"
    return cli


@pytest.fixture
def staged(s3_cli, pancreas, exported):
    return stage(s3_cli, pancreas, exported)


@pytest.fixture(scope="module")
def ingested_in_parts(s3_server, pancreas, exported):
    cli = stage(Cli("s3://bucket/in-parts"), pancreas, exported)
    cli.ingest("inbox/z/islets.h5ad", "--set", "part_cells=12")
    return cli


@pytest.fixture
def in_parts(ingested_in_parts):
    """Its many small parts take long to store, so the tests share them."""
    for folder in ("tables", "history", "work"):
        ingested_in_parts.lake.remove(folder)
    return ingested_in_parts


def in_mid_annotation(cli):
    wait_until(lambda: sum("/parts/" in path for path in cli.lake.files("work")) >= 5)
    assert cli.lake.files("tables/cell_predictions") == []


def check_table(cli, undisturbed):
    cells = cli.table("cell_predictions")
    assert cells["row"].tolist() == list(range(len(undisturbed))) and cells["cell_type"].tolist() == undisturbed


def test_the_driver_is_killed_and_a_rerun_resumes(cluster, in_parts, undisturbed):
    job = cluster.start(in_parts, *in_parts.annotate)
    in_mid_annotation(in_parts)
    for driver in cluster.processes("lakeloc.cli.entry"):
        driver.kill()
    finished(job, status=1)
    assert in_parts.table("cell_predictions").empty
    assert "Resuming" in finished(cluster.start(in_parts, *in_parts.annotate)).err
    check_table(in_parts, undisturbed)


def test_a_node_is_lost_in_mid_annotation(cluster, in_parts, undisturbed):
    job = cluster.start(in_parts, *in_parts.annotate)
    in_mid_annotation(in_parts)
    cluster.tell("lose 0")
    finished(job)
    cluster.tell("add 0")
    check_table(in_parts, undisturbed)


def test_the_s3_server_is_down_for_ten_seconds(cluster, in_parts, undisturbed, s3_server):
    if not s3_server.is_minio:
        pytest.skip("moto forgets its files when it stops")
    job = cluster.start(in_parts, *in_parts.annotate)
    in_mid_annotation(in_parts)
    s3_server.__exit__()
    time.sleep(10)
    s3_server.__enter__()
    finished(job)
    check_table(in_parts, undisturbed)


def test_a_lost_worker_is_replaced_and_training_goes_on_from_the_checkpoint(cluster, staged):
    staged.ingest("inbox/z/islets.h5ad")
    settings = "--set=settings.steps=300", "--set=settings.checkpoint_seconds=0.5"
    job = cluster.start(staged, "train", "cells", "--model", "m", "--workers", "2", *settings)
    reached = wait_until(lambda: checkpoint_past(staged, 100))["position"]["step"]
    cluster.processes("RayTrainWorker")[0].kill()
    status, steps = next(path for path in staged.lake.files("work") if path.endswith("status.json")), []
    while content := staged.lake.read(status):  # a restart reports its first step, and a report stands for a second
        steps.append(json.loads(content)["step"])
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.3)
    finished(job)
    assert steps[0] < steps[-1] == 300 and min(set(steps) - {steps[0]}) >= reached
    losses = staged.table("curves").query("split == 'train'")
    assert losses["step"].tolist() == list(range(30, 301, 30)) and staged.metric("accuracy", "test") > 0.95
    assert staged.table("cell_predictions")["row"].tolist() == list(range(1200))


def test_two_runs_of_annotate_new_at_once_among_more_than_a_thousand_objects(cluster, staged, undisturbed, tmp_path):
    staged.lake.write_new({f"inbox/notes/{number}.md": b"" for number in range(1100)})
    job = {
        "kind": "annotate-new",
        "settle_seconds": 0,
        "routes": [{"match": "**", "model": "raw/model", "ingest": {"part_cells": 15}}],
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(finished, [cluster.start(staged, "submit", tmp_path / "job.yaml") for _ in range(2)]))
    check_table(staged, undisturbed)
    assert staged.lake.children("datasets/islets") == ["cache", "data", "log", "v1.json"]
    assert len(staged.lake.files("datasets")) > 1000
    staged("rm", "islets", "--yes")
    assert staged.lake.files("datasets/islets/data") == []


def test_jobs_stop_ends_a_job_and_is_recorded(cluster, staged):
    staged.ingest("inbox/z/islets.h5ad")
    train = "train", "cells", "--model", "m", "--set=settings.steps=100000", "--no-wait"
    job = finished(cluster.start(staged, *train)).out.strip()
    wait_until(lambda: any(path.endswith("status.json") for path in staged.lake.files("work")))
    finished(cluster.start(staged, "jobs", "stop", job))
    wait_until(lambda: finished(cluster.start(staged, "jobs", "status", job)).out == "STOPPED\n")
    assert staged.table("runs").query("kind == 'train'")["error"].item() == "interrupted"
    assert staged.lake.files("models") == []

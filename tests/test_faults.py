"""Things break in mid-job; each cell still ends up in the table once, with the label of an undisturbed run."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import lakeloc
from tests.support import finished, wait_until

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def undisturbed(exported, baron):
    return lakeloc.load_model(exported).predict(baron)["cell_type"].tolist()


@pytest.fixture
def staged(s3_cli, data, exported):
    for path in exported.iterdir():
        s3_cli.lake.write(f"raw/model/{path.name}", path.read_bytes())
    s3_cli.lake.write("inbox/z/baron.h5ad", (data / "cells/pancreas_baron_human.h5ad").read_bytes())
    s3_cli.annotate = "annotate", "cells", "--model", f"{s3_cli.root}/raw/model"
    return s3_cli


@pytest.fixture
def in_parts(staged):
    staged.ingest("inbox/z/baron.h5ad", "--set", "part_cells=30")
    return staged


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


def test_a_worker_is_lost_in_mid_training(cluster, staged):
    staged.ingest("inbox/z/baron.h5ad")
    job = cluster.start(
        staged,
        "train",
        "cells",
        "--model",
        "m",
        "--workers",
        "2",
        "--set=settings.steps=600",
        "--set=settings.checkpoint_seconds=1",
    )
    wait_until(lambda: any(path.endswith("checkpoint.pt") for path in staged.lake.files("work")))
    cluster.processes("RayTrainWorker")[0].kill()
    finished(job)
    losses = staged.table("curves").query("split == 'train'")
    assert losses["step"].tolist() == list(range(60, 601, 60)) and staged.metric("accuracy", "test") > 0.95
    assert staged.table("cell_predictions")["row"].tolist() == list(range(2142))


def test_two_runs_of_annotate_new_at_once_among_more_than_a_thousand_objects(cluster, staged, undisturbed, tmp_path):
    staged.lake.write_new({f"inbox/notes/{number}.md": b"" for number in range(1100)})
    job = {
        "kind": "annotate-new",
        "settle_seconds": 0,
        "routes": [{"match": "**", "model": "raw/model", "ingest": {"part_cells": 30}}],
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(finished, [cluster.start(staged, "submit", tmp_path / "job.yaml") for _ in range(2)]))
    check_table(staged, undisturbed)
    assert staged.lake.children("datasets/z-baron") == ["data", "v1.json"] and len(staged.lake.files("datasets")) > 1000
    staged("rm", "z-baron", "--yes")
    assert staged.lake.files("datasets") == ["datasets/z-baron/v1.json"]


def test_jobs_stop_ends_a_job_and_is_recorded(cluster, staged):
    staged.ingest("inbox/z/baron.h5ad")
    train = "train", "cells", "--model", "m", "--set=settings.steps=100000", "--no-wait"
    job = finished(cluster.start(staged, *train)).out.strip()
    wait_until(lambda: any(path.endswith("status.json") for path in staged.lake.files("work")))
    finished(cluster.start(staged, "jobs", "stop", job))
    wait_until(lambda: finished(cluster.start(staged, "jobs", "status", job)).out == "STOPPED\n")
    assert staged.table("runs").query("kind == 'train'")["error"].item() == "interrupted"
    assert staged.lake.files("models") == []


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_training_stops_cleanly_and_resumes_from_its_checkpoint(cli, data, interruption):
    cli.ingest(data / "cells/pancreas_baron_human.h5ad")
    train = "train", "cells", "--model", "m", "--set=settings.checkpoint_seconds=1"
    job = cli.start(*train)
    wait_until(lambda: any(path.endswith("checkpoint.pt") for path in cli.lake.files("work")))
    job.send_signal(interruption)
    err = finished(job, status=130).err
    assert "Interrupted" in err and "Traceback" not in err and cli.lake.files("models") == []
    assert "Resuming from the checkpoint" in cli(*train).err and cli.metric("accuracy", "test") > 0.95

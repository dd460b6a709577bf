"""Submitting to a real cluster of several nodes, with the lake on S3."""

import json
import shutil
from pathlib import Path

import pytest
import requests

from lakeloc.engine.ray.submission import entry_point
from lakeloc.lake.records.datasets import Dataset
from tests.support import column, finished

pytestmark = pytest.mark.ray


@pytest.fixture
def staged(s3_cli, pancreas, exported):
    for path in (Path(pancreas.root).with_name("atlas.h5ad"), *exported.iterdir()):
        s3_cli.lake.write(f"raw/{path.name}", path.read_bytes())
    return s3_cli


def test_a_job_runs_with_the_token_and_is_refused_without(cluster, staged, pancreas):
    ingest = "ingest", "cells", "raw/atlas.h5ad", "--name", "atlas", "--set", "part_cells=200"
    refused = staged.start(*ingest, "--address", cluster.address, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="wrong")
    assert "RAY_AUTH_TOKEN" in finished(refused, status=2).err
    assert (
        "RAY_AUTH_TOKEN"
        in finished(staged.start(*ingest, "--address", cluster.address, RAY_AUTH_MODE="disabled"), status=2).err
    )
    outcome = finished(cluster.start(staged, *ingest))
    assert outcome.out == "Dataset atlas@v1: 700 cells\n" and "2,600 genes" in outcome.err

    annotate = "annotate", "atlas", "--model", f"{staged.root}/raw", "--to", f"{staged.root}/out/atlas.csv"
    job = finished(cluster.start(staged, *annotate, "--no-wait")).out.strip()
    log = finished(cluster.start(staged, "jobs", "logs", job, "--follow")).out
    listed = json.loads(finished(cluster.start(staged, "jobs", "list", "--format", "json")).out)
    assert (listed[-1]["id"], listed[-1]["status"]) == (job, "SUCCEEDED")
    assert staged.lake.read("out/atlas.csv").count(b"\n") == 701
    assert staged.table("cell_predictions")["cell_type"].equals(
        pancreas.table("cell_predictions", dataset="atlas")["cell_type"]
    )
    assert (
        "test-secret-key" not in log + staged.table("runs").to_string() and cluster.token["RAY_AUTH_TOKEN"] not in log
    )


def test_the_workers_read_the_files_of_an_archive_and_their_labels(cluster, s3_cli, islets, tmp_path):
    (folder := tmp_path / "dge").mkdir()
    for sample, cells in (("AdultLung1", islets[:30]), ("AdultLung2", islets[30:50])):
        cells.to_df().T.astype(int).to_csv(folder / f"{sample}_dge.txt.gz")
        cells.obs[["cell_type"]].rename_axis("Cell_id").to_csv(folder / f"{sample}_Anno.csv")
    s3_cli.lake.write("raw/dge.tar.gz", Path(shutil.make_archive(folder, "gztar", folder)).read_bytes())
    err = finished(cluster.start(s3_cli, "ingest", "cells", "raw/dge.tar.gz", "--name=hcl")).err
    assert column(Dataset.open(s3_cli.lake, "hcl"), "cell_type") == list(islets.obs["cell_type"][:50])
    assert "chunks of files" in err and s3_cli.lake.files("work") == []


def test_what_the_cluster_lacks_is_told_before_work_starts(cluster, s3_cli):
    unseen = cluster.start(s3_cli, "ingest", "cells", "/not/mounted.h5ad", "--name", "a", "--no-wait")
    assert "cannot see /not/mounted.h5ad" in finished(unseen, status=2).err
    too_many = cluster.start(s3_cli, "train", "a", "--model", "m", "--workers", "9")
    assert "at most 2" in finished(too_many, status=2).err and s3_cli.table("runs").empty


def test_a_cluster_without_lakeloc_is_told_to_install_it(cluster, cli):
    without_packages = entry_point(cli.root, "{}").replace("python", "python -I -S")
    job = requests.post(
        f"{cluster.address}/api/jobs/",
        json={"entrypoint": without_packages},
        headers={"Authorization": f"Bearer {cluster.token['RAY_AUTH_TOKEN']}"},
    ).json()["submission_id"]
    assert "does not have lakeloc" in finished(cluster.start(cli, "jobs", "logs", job, "--follow"), status=2).err

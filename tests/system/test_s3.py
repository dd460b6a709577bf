"""A lake on an S3 server."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from lakeloc import storage
from lakeloc.lake.commits.changes import Change
from lakeloc.lake.records.manifests import ModelManifest, TrainedOn
from lakeloc.lake.records.versions import MODEL, Versions
from tests.servers import free_port
from tests.support import WRITERS, finished, small_cells, stored_cells, write_mtx


def test_racing_commits_get_a_number_each_and_equal_runs_share_one(lake):
    raced = Versions(lake, MODEL, "raced")
    change = Change.of(raced)
    facts = {"family": "cells", "ancestors": [], "dataset": TrainedOn(name="a", version=1, run=""), "n_rows": {}}

    def commit(number):
        manifest = ModelManifest(folders=[str(number)], run=f"run{number % 4}", **facts)
        return change.add(manifest, may_follow=True, may_renumber=True)

    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(commit, range(8)))
    assert raced.numbers() == [1, 2, 3, 4]
    assert [version.number for version in versions[:4]] == [version.number for version in versions[4:]]


def test_the_whole_flow_on_s3(s3_cli, islets, tmp_path):
    islets[:702].copy().write_h5ad(tmp_path / "cells.h5ad")
    s3_cli.lake.write("raw/cells.h5ad", (tmp_path / "cells.h5ad").read_bytes())
    train = "train", "raw/cells.h5ad", "--model=m", "--preset=tiny", "--set=ingest.part_cells=300"
    s3_cli(*train, "--to", f"{s3_cli.root}/out/labelled.h5ad")
    assert "written already" in s3_cli(*train, "--to", f"{s3_cli.root}/out/labelled.h5ad").err
    assert s3_cli.sql("SELECT count(*) AS n, count(DISTINCT cell_id) AS ids FROM cell_predictions") == [
        {"n": 702, "ids": 702}
    ]
    assert s3_cli.metric("accuracy", "test") > 0.9 and s3_cli.lake.files("work") == []
    for file in write_mtx(small_cells(), tmp_path).iterdir():
        s3_cli.lake.write(f"raw/run [1]/{file.name}", file.read_bytes())
    assert (stored_cells(s3_cli.ingest("raw/run [1]", name="run")).X != small_cells().X).nnz == 0
    s3_cli("export", "cells", "--model", "m", "--to", tmp_path / "a.h5ad")
    assert "m@v1" in s3_cli("ls").out and (tmp_path / "a.h5ad").stat().st_size > 100_000


@pytest.mark.parametrize(
    ("problem", "cause"),
    [("bucket", "does not exist"), ("key", "refused the credentials"), ("server", "AWS_ENDPOINT_URL")],
)
def test_s3_problems_are_told_at_once_and_without_the_secret(s3_cli, s3_server, problem, cause):
    if problem == "key" and not s3_server.is_minio:
        pytest.skip("moto checks no credentials")
    s3_cli.root = "s3://absent/lake" if problem == "bucket" else s3_cli.root
    changes = {
        "key": {"AWS_SECRET_ACCESS_KEY": "wrong-secret"},
        "server": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"},
    }
    err = finished(s3_cli.start("submit", "annotate-new", **changes.get(problem, {})), status=2).err
    assert cause in err and "-secret" not in err


@pytest.mark.parametrize("kind", ["h5ad csr", "zarr", "10x h5"])
def test_a_file_on_s3_is_read_by_ranges_and_never_copied(s3_cli, tmp_path, kind):
    source = WRITERS[kind](adata := small_cells(95), tmp_path)
    storage.filesystem(s3_cli.root).put(str(source), url := s3_cli.lake.url(f"raw/{source.name}"), recursive=True)
    with (
        patch.object(storage, "local_copy", side_effect=AssertionError),
        patch("lakeloc.cells.ingest.ingestion.BYTES_WORTH_SPLITTING", 0),
    ):
        dataset = s3_cli.ingest(url, "--set=part_cells=10")
    assert (stored_cells(dataset).X != adata.X).nnz == 0

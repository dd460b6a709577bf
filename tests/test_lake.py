"""Versions, publishing and removal, on a folder and on S3."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

import lakeloc
from lakeloc.cells.store import parts as store
from lakeloc.lake.schemas import RESULTS
from lakeloc.lake.versions import Versions
from tests.servers import free_port
from tests.support import finished, small_cells, stored_cells, write_mtx

WITHOUT_LAKELOC = """
import json, sys
sys.modules["lakeloc"] = None
import duckdb, pandas
folder = sys.argv[1] + "/tables/cell_predictions"
query = f"SELECT count(*), count(DISTINCT row), max(model_version) FROM '{folder}/**/*.parquet'"
counts = duckdb.sql(query).fetchall()[0]
print(json.dumps([*counts, len(pandas.read_parquet(folder))]))
"""


def test_racing_commits_get_a_number_each_and_equal_runs_share_one(lake):
    shelf = Versions(lake, "dataset", "raced")
    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(lambda n: shelf.commit({"run": f"run{n % 4}", "by": n}), range(8)))
    assert shelf.numbers() == [1, 2, 3, 4]
    assert [version.number for version in versions[:4]] == [version.number for version in versions[4:]]


def test_a_later_format_is_refused(lake):
    lake.write_json("datasets/new/v1.json", {"format_version": 99})
    with pytest.raises(lakeloc.InputError, match="format version 99"):
        Versions(lake, "dataset", "new").get(1)


def test_a_glob_counts_each_cell_once_after_a_rerun_a_retraining_and_a_rollback(cli, data):
    def seen_from_outside():
        return json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_LAKELOC, cli.root]))

    cli.ingest(data / "cells/pbmc_ding_indrops_2000genes.h5ad")
    train = "train", "cells", "--model", "m", "--preset", "tiny"
    cli(*train)
    assert "trained already" in cli(*train).err and seen_from_outside() == [644, 644, 1, 644]
    first = cli.table("cell_predictions")
    cli(*train, "--seed", "1", "--set", "settings.steps=3")
    assert seen_from_outside() == [644, 644, 2, 644]
    changed = (cli.table("cell_predictions")["cell_type"] != first["cell_type"]).sum()
    assert cli.sql("SELECT count(*) AS n FROM changed_cells") == [{"n": changed}] and changed
    cli("annotate", "cells", "--model", "m@v1")
    assert seen_from_outside() == [644, 644, 1, 644] and set(cli.table("curves")["model_version"]) == {1}
    assert cli.sql("SELECT count(*) AS n FROM history.cell_predictions") == [{"n": 2 * 644}]
    for path in Path(cli.root, "tables").glob("*/*/*/data.parquet"):
        schema = pq.read_schema(path)
        assert schema.names == RESULTS[path.parts[-4]].names and schema.metadata[b"lakeloc.format_version"] == b"1"

    assert "Remove the model m@v2" in cli("rm", "m@v2", typed="n\n", status=1).err
    cli("rm", "m@v2", typed="y\n")
    assert set(cli.table("cell_predictions", history=True)["model_version"]) == {1} and seen_from_outside()[0] == 644
    left = cli("rm", "cells", "--yes").out
    assert "pbmc_ding_indrops_2000genes.h5ad" in left and "model m@v1" in left
    assert cli.lake.files("history") == cli.lake.files("datasets/cells/data") == [] and cli.table("metrics").empty
    assert cli.ingest(data / "cells/pbmc_ding_indrops_2000genes.h5ad").version.number == 2


def test_the_whole_flow_on_s3(s3_cli, data, tmp_path):
    s3_cli.lake.write("raw/seger.h5ad", (data / "cells/pancreas_segerstolpe_2000genes.h5ad").read_bytes())
    s3_cli.ingest("raw/seger.h5ad", "--set", "part_cells=300")
    s3_cli("train", "cells", "--model", "m", "--preset", "tiny")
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


def test_an_interrupted_ingest_shows_nothing_and_resumes_from_its_parts(cli, tmp_path):
    small_cells(40).write_h5ad(tmp_path / "a.h5ad")
    ingest = "ingest", "cells", tmp_path / "a.h5ad", "--name", "cells", "--set", "part_cells=10"
    write = store.write_part

    def until_the_third(lake, path, *rest):
        if "00002" in path.rpartition("/")[2]:
            raise KeyboardInterrupt
        write(lake, path, *rest)

    with patch.object(store, "write_part", until_the_third):
        assert "Interrupted" in cli(*ingest, status=130).err
    assert "nothing yet" in cli("ls").err and cli.table("runs")["error"].item() == "interrupted"
    with patch.object(store, "write_part", wraps=write) as counted:
        dataset = cli.ingest(*ingest[2:3], *ingest[5:])
    assert counted.call_count == 2 and (stored_cells(dataset).X != small_cells(40).X).nnz == 0
    assert sum(dataset.manifest["labels"].values()) == 40
    assert "stored already" in cli(*ingest).err and "cells@v2" in cli(*ingest, "--force").out


def test_clean_removes_only_work_abandoned_for_a_day(cli, tmp_path):
    small_cells().write_h5ad(tmp_path / "a.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    cli.lake.write("raw/mine.txt", b"")
    kept = cli.lake.files("")
    for path in ("work/old/checkpoint.pt", "datasets/cells/data/dead/part", "work/recent/part"):
        cli.lake.write(path, b"")
    assert cli("clean").out == ""
    later = time.time() + 25 * 3600
    os.utime(cli.lake.url("work/recent/part"), (later, later))
    with patch("time.time", lambda: later):
        cli("clean")
    assert set(cli.lake.files("")) == {*kept, "work/recent/part"}

"""Versions, publishing and removal."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pyarrow.parquet as pq
import pytest

import lakeloc
from lakeloc.cells.store import parts as store
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.records.registry import result_tables
from lakeloc.lake.root import Lake
from tests.support import Cli, finished, small_cells, stored_cells

WITHOUT_LAKELOC = """
import json, sys
sys.modules["lakeloc"] = None
import duckdb, pandas
folder = sys.argv[1] + "/tables/cell_predictions"
query = f"SELECT count(*), count(DISTINCT row), max(model_version) FROM '{folder}/**/*.parquet'"
counts = duckdb.sql(query).fetchall()[0]
print(json.dumps([*counts, len(pandas.read_parquet(folder))]))
"""


def test_a_glob_counts_each_cell_once_after_a_rerun_a_retraining_and_a_rollback(cli, islets, tmp_path):
    def seen_from_outside():
        return json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_LAKELOC, cli.root]))

    islets[:644].copy().write_h5ad(source := tmp_path / "islets.h5ad")
    cli.ingest(source)
    train = "train", "cells", "--model", "m", "--preset", "tiny"
    cli(*train)
    assert "trained already" in cli(*train).err and seen_from_outside() == [644, 644, 1, 644]
    first = cli.table("cell_predictions")
    cli(*train, "--seed", "1", "--set", "settings.steps=3")
    assert seen_from_outside() == [644, 644, 2, 644]
    changed = (cli.table("cell_predictions")["cell_type"].fillna("") != first["cell_type"].fillna("")).sum()
    assert cli.sql("SELECT count(*) AS n FROM changed_cells") == [{"n": changed}] and changed
    cli("annotate", "cells", "--model", "m@v1")
    assert seen_from_outside() == [644, 644, 1, 644] and set(cli.table("curves")["model_version"]) == {1}
    assert cli.sql("SELECT count(*) AS n FROM history.cell_predictions") == [{"n": 2 * 644}]
    for path in Path(cli.root, "tables").glob("*/*/*/data.parquet"):
        schema = pq.read_schema(path)
        table = result_tables()[path.parts[-4]]
        assert schema.names == table.schema.names and int(schema.metadata[b"lakeloc.format_version"]) == table.version

    assert "Remove the model m@v2" in cli("rm", "m@v2", typed="n\n", status=1).err
    cli("rm", "m@v2", typed="y\n")
    assert set(cli.table("cell_predictions", history=True)["model_version"]) == {1} and seen_from_outside()[0] == 644
    left = cli("rm", "cells", "--yes").out
    assert "islets.h5ad" in left and "model m@v1" in left
    assert cli.lake.files("history") == cli.lake.files("datasets/cells/data") == [] and cli.table("metrics").empty
    assert cli.ingest(source).number == 2


def test_an_interrupted_ingest_shows_nothing_and_resumes_from_its_parts(cli, tmp_path):
    small_cells(40).write_h5ad(tmp_path / "a.h5ad")
    ingest = "ingest", "cells", tmp_path / "a.h5ad", "--name", "cells", "--set", "part_cells=10"
    write = store.write_part

    def until_the_third(lake, path, *rest):
        if path.endswith(("00002.zarr", "00003.zarr")):
            raise KeyboardInterrupt
        return write(lake, path, *rest)

    with patch.object(store, "write_part", until_the_third):
        assert "Interrupted" in cli(*ingest, status=130).err
    assert "nothing yet" in cli("ls").err and cli.table("runs")["error"].item() == "interrupted"
    with patch.object(store, "write_part", wraps=write) as counted:
        dataset = cli.ingest(*ingest[2:3], *ingest[5:])
    assert counted.call_count == 2 and (stored_cells(dataset).X != small_cells(40).X).nnz == 0
    assert sum(dataset.manifest.labels.values()) == 40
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


def test_a_model_that_is_only_in_the_log_survives_clean_and_is_not_trained_again(cli, tmp_path):
    small_cells(60).write_h5ad(tmp_path / "a.h5ad")
    train = "train", tmp_path / "a.h5ad", "--model=m", "--preset=tiny", "--set=settings.steps=2"
    create = Lake.create

    def until_the_manifest(lake, path, content):
        if path == "models/m/v1.json":
            raise KeyboardInterrupt
        return create(lake, path, content)

    with patch.object(Lake, "create", until_the_manifest):
        cli(*train, status=130)
    later = time.time() + 25 * 3600
    with patch("time.time", lambda: later):
        cli("clean")
    assert "trained already, as m@v1" in cli(*train).err
    assert "No damage" in cli("verify").out


def test_rm_leaves_the_parts_of_an_ingest_that_is_running(cli, tmp_path):
    for name, n_cells in (("old", 10), ("new", 40)):
        small_cells(n_cells).write_h5ad(tmp_path / f"{name}.h5ad")
    cli.ingest(tmp_path / "old.h5ad")
    write, said = store.write_part, []

    def with_a_removal_in_between(lake, path, *rest):
        if path.endswith("00002.zarr"):
            said.append(finished(cli.start("rm", "cells", "--yes")).out)
        return write(lake, path, *rest)

    with patch.object(store, "write_part", with_a_removal_in_between):
        dataset = cli.ingest(tmp_path / "new.h5ad", "--set", "part_cells=10")
    assert "may be running" in said[0] and (stored_cells(dataset).X != small_cells(40).X).nnz == 0


def test_of_two_runs_that_publish_at_once_one_gets_all_the_current_tables(pancreas, tmp_path):
    cli, copy, others = Cli(shutil.copytree(pancreas.root, tmp_path / "lake")), Lake.copy, ["0.9"]

    def overtaken(lake, source, target):
        if target.startswith("tables/metrics") and others:
            cli("annotate", "atlas", "--model=pancreas", "--unknown-below", others.pop())
        copy(lake, source, target)

    with patch.object(Lake, "copy", overtaken):
        cli("annotate", "atlas", "--model=pancreas", "--unknown-below=0.5")
    runs = {
        run for name in ("cell_predictions", "metrics", "confusion") for run in cli.table(name, dataset="atlas").run
    }
    assert len(runs) == 1 and not others


def test_clusters_vote_within_their_own_file_unless_they_are_shared(cli, islets, exported, tmp_path):
    (folder := tmp_path / "study").mkdir()
    for name, n_cells in (("alpha", 30), ("beta", 20)):
        cells = islets[islets.obs["cell_type"] == name][:n_cells].copy()
        cells.obs["leiden"] = "0"
        cells.write_h5ad(folder / f"{name}.h5ad")
    model = lakeloc.load_model(exported)
    for flags, votes in (((), ["alpha"] * 30 + ["beta"] * 20), (("--shared-clusters",), ["alpha"] * 50)):
        cli("annotate", folder, "--model", exported, "--vote-by=leiden", *flags)
        assert cli.table("cell_predictions")["voted_type"].tolist() == votes
        assert model.predict(folder, vote_by="leiden", shared_clusters=bool(flags))["voted_type"].tolist() == votes


@pytest.mark.parametrize("start", ["1234567890123456", "37e7157134310612"])
def test_pandas_reads_the_id_of_a_run_as_text_and_the_run_is_known_again(cli, islets, exported, tmp_path, start):
    islets[:20].copy().write_h5ad(tmp_path / "a.h5ad")
    annotate = "annotate", tmp_path / "a.h5ad", "--model", exported, "--to", tmp_path / "a.csv"

    def digest_with_that_start(*inputs):
        decimal_digits = str(int(digest(*inputs), 16))
        return start + decimal_digits[-4:]

    with patch("lakeloc.lake.fingerprints.digest", digest_with_that_start):
        cli(*annotate)
        cli(*annotate)
    assert set(pd.read_csv(tmp_path / "a.csv")["run"]) == set(cli.table("cell_predictions")["run"])
    assert set(cli.table("cell_predictions")["dataset_version"]) == {1}

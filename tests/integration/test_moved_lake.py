"""A lake under another path goes on as it was."""

import json
import os
import shutil
from pathlib import Path

import duckdb
import pytest
import yaml

from lakeloc import storage
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.records.registry import all_tables
from lakeloc.lake.records.versions import DATASET, Versions
from tests.support import Cli, released_lake


@pytest.fixture
def nightly_job(tmp_path):
    job = {"kind": "annotate-new", "engine": "local", "settle_seconds": 0}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"routes": [{"match": "**", "model": "raw/model"}]}))
    return tmp_path / "job.yaml"


@pytest.fixture
def after_a_night(cli, islets, exported, nightly_job):
    shutil.copytree(exported, f"{cli.root}/raw/model")
    Path(cli.root, "inbox").mkdir()
    islets[:20].copy().write_h5ad(f"{cli.root}/inbox/first.h5ad")
    islets[:25].copy().write_h5ad(f"{cli.root}/raw/own.h5ad")
    cli("submit", nightly_job)
    cli("annotate", "raw/own.h5ad", "--model", f"{cli.root}/raw/model")
    return cli


def moved(cli):
    return Cli(shutil.move(cli.root, f"{cli.root}-moved"))


def linked(cli):
    Path(f"{cli.root}-link").symlink_to(cli.root)
    return Cli(f"{cli.root}-link")


def copied(cli):
    """With new times on every file, and with the first lake still in its place."""
    return Cli(shutil.copytree(cli.root, f"{cli.root}-copy", copy_function=shutil.copyfile))


def check_that_nothing_is_done_twice(cli, nightly_job):
    assert "Nothing new" in cli("submit", nightly_job).out
    assert "already" in cli("annotate", "raw/own.h5ad", "--model", f"{cli.root}/raw/model").err
    assert cli.lake.children("datasets") == ["first", "own"]
    assert cli.sql("SELECT DISTINCT dataset_version AS version FROM cell_predictions") == [{"version": 1}]
    assert f"{cli.root}/inbox/first.h5ad" in cli("show", "first").out


@pytest.mark.parametrize("elsewhere", [moved, linked, copied])
def test_a_folder_under_another_path(after_a_night, nightly_job, elsewhere):
    cli = elsewhere(after_a_night)
    check_that_nothing_is_done_twice(cli, nightly_job)
    assert "your own file" in cli.refuses("export", "own", "--model=pancreas", "--to", f"{cli.root}/raw/own.h5ad")


def test_a_folder_copied_to_a_bucket_and_back(after_a_night, nightly_job, s3_cli, tmp_path):
    bucket = storage.filesystem(s3_cli.root)
    bucket.put(after_a_night.root, s3_cli.root, recursive=True)
    check_that_nothing_is_done_twice(s3_cli, nightly_job)
    bucket.get(s3_cli.root, str(tmp_path / "back"), recursive=True)
    check_that_nothing_is_done_twice(Cli(tmp_path / "back"), nightly_job)


def test_a_file_that_is_replaced_and_then_put_back_gets_its_own_results_again(after_a_night, nightly_job, tmp_path):
    cli = after_a_night
    item = Path(cli.root, "inbox/first.h5ad")
    item.rename(tmp_path / "aside.h5ad")
    shutil.copy(f"{cli.root}/raw/own.h5ad", item)
    cli("submit", nightly_job)
    assert len(cli.table("cell_predictions", dataset="first")) == 25

    (tmp_path / "aside.h5ad").rename(item)
    cli("submit", nightly_job)
    assert len(cli.table("cell_predictions", dataset="first")) == 20
    assert "on 20 labelled cells" in cli("show", "first").out
    assert "Nothing new" in cli("submit", nightly_job).out


def all_rows(cli):
    """Every table's rows as text, in an order that does not depend on its files."""
    return {name: sorted(map(str, cli.table(name).to_dict("records"))) for name in all_tables()}


@pytest.mark.parametrize("release", [1, 2])
def test_the_lake_of_a_release_is_moved_and_compacted_and_gives_the_same_rows(release, tmp_path):
    cli = released_lake(release, tmp_path)
    before = all_rows(cli)
    listed = cli("ls").out
    cli = moved(cli)
    cli("clean")

    assert len(cli.lake.files("tables/runs")) == 1 < len(before["runs"])
    assert all_rows(cli) == before
    assert cli("ls").out == listed
    assert len(duckdb.sql(f"FROM '{cli.root}/tables/runs/*.parquet'")) == len(before["runs"])

    job = {"kind": "annotate-new", "settle_seconds": 0, "routes": [{"match": "night/**", "model": "islets"}]}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    datasets = cli.lake.children("datasets")
    cli("submit", tmp_path / "job.yaml", "--engine=local")
    assert cli.lake.children("datasets") == datasets


def as_the_release_left_it(tmp_path):
    """Unpacks the lake of format 2. Its inbox gets back the nanoseconds of its time, which the archive has rounded."""
    cli = released_lake(2, tmp_path)
    item = Path(cli.root, "inbox/night/atlas.h5ad")
    address, size = json.loads(cli.lake.read("seen/names/night-atlas.json")), item.stat().st_size
    names = set(cli.lake.children("seen"))
    times = range(item.stat().st_mtime_ns - 1000, item.stat().st_mtime_ns + 1000)
    then = next(ns for ns in times if f"{digest('done', [(address, size, str(ns))], 'islets', False)}.json" in names)
    os.utime(item, ns=(then, then))
    return cli


@pytest.fixture
def old_night(tmp_path):
    job = {"kind": "annotate-new", "settle_seconds": 0, "routes": [{"match": "night/**", "model": "islets"}]}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    return "submit", tmp_path / "job.yaml", "--engine=local"


def test_the_inbox_of_an_old_lake_is_not_ingested_again_and_a_path_finds_its_dataset(old_night, tmp_path):
    cli = as_the_release_left_it(tmp_path)
    assert "Nothing new" in cli(*old_night).out
    assert "night-atlas@v1" in cli("show", f"{cli.root}/inbox/night/atlas.h5ad").out
    assert "reference@v1" in cli("show", f"{cli.root}/raw/reference.h5ad").out
    assert "stored already" in cli(*old_night, "--set=reannotate=true").err
    assert Versions(cli.lake, DATASET, "night-atlas").numbers() == [1]


def test_a_dataset_that_was_removed_from_an_old_lake_does_not_return(old_night, tmp_path):
    cli = as_the_release_left_it(tmp_path)
    cli("rm", "night-atlas", "--yes")
    cli(*old_night)
    cli(*old_night, "--set=reannotate=true")
    assert not Versions(cli.lake, DATASET, "night-atlas").newest()

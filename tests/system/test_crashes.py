"""Each command is stopped at every one of its writes in turn."""

import itertools
import shutil
from pathlib import Path

import duckdb
import pytest

from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.registry import result_tables
from lakeloc.lake.records.versions import KINDS, all_versions
from lakeloc.pipelines import jobs
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.results import tables
from lakeloc.results.predictions import current_results
from tests.killing import before_write, killed_at, read_only
from tests.support import Cli

pytestmark = pytest.mark.faults
TABLES = "cell_predictions", "metrics", "confusion", "markers", "curves"
TRAIN = "train", "cells", "--model=m", "--preset=tiny", "--set=settings.steps=2", "--set=settings.min_cells=2"


@pytest.fixture(scope="module")
def before(islets, tmp_path_factory):
    """One dataset, and two versions of a model of it."""
    folder = tmp_path_factory.mktemp("crashes")
    for name, cells in (("old", islets[:60, :300]), ("new", islets[60:100, :300])):
        cells = cells.copy()
        cells.obs = cells.obs[["cell_type"]]
        cells.write_h5ad(folder / f"{name}.h5ad")
    cli = Cli(folder / "lake")
    cli.ingest(folder / "old.h5ad")
    for seed in range(2):
        cli(*TRAIN, "--seed", seed)
    return cli


def rows(table):
    return sorted(map(repr, table.to_pylist()))


def seen_by_lakeloc(cli):
    """The versions, and the results."""
    lake = cli.lake
    versions = [str(each) for kind in KINDS for one in all_versions(lake, kind) for each in one.newest_first()]
    results = {(name, past): rows(tables.read(lake, name, history=past)) for name in TABLES for past in (False, True)}
    if results["cell_predictions", False]:
        results["export"] = [rows(result.read()) for result in current_results(Dataset.open(lake, "cells"))]
    return versions, results


def seen_by_a_glob(cli):
    files = {name: sorted(map(str, Path(cli.root, "tables", name).glob("*/*/*.parquet"))) for name in result_tables()}
    return {name: duckdb.read_parquet(found).order("ALL").fetchall() for name, found in files.items() if found}


@pytest.mark.parametrize(
    "command",
    [
        ("ingest", "cells", "NEW", "--name=cells", "--set=part_cells=20"),
        (*TRAIN, "--seed=2"),
        ("annotate", "cells", "--model=m@v1", "--unknown-below=0.9"),
        ("rm", "m@v2", "--yes"),
        ("rm", "cells", "--yes"),
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_readers_see_the_old_state_or_the_new_and_a_rerun_gives_the_new(before, command, tmp_path):
    command = [Path(before.root).with_name("new.h5ad") if word == "NEW" else word for word in command]
    cli = Cli(shutil.copytree(before.root, tmp_path / "lake"))
    old, old_glob = seen_by_lakeloc(cli), seen_by_a_glob(cli)
    cli(*command)
    new, new_glob = seen_by_lakeloc(cli), seen_by_a_glob(cli)
    # A training and an ingest are two steps: each commits a version, and then annotates.
    allowed = [old, new, *([(new[0], old[1])] if command[0] in ("train", "ingest") else [])]
    found = set()
    for n_writes in itertools.count():
        shutil.rmtree(cli.root)
        shutil.copytree(before.root, cli.root)
        if not killed_at(n_writes, cli, *command):
            break
        with read_only(cli):
            found.add(allowed.index(seen := seen_by_lakeloc(cli)))
        cli("clean", "--dry-run")  # any command finishes the files
        assert seen_by_lakeloc(cli) == seen and seen_by_a_glob(cli) == (new_glob if seen == new else old_glob)
        if seen != new or command[0] != "rm":
            cli(*command)
        assert seen_by_lakeloc(cli) == new and seen_by_a_glob(cli) == new_glob
        assert "No damage" in cli("verify").out
        if command[:2] == ["rm", "cells"]:
            assert not cli.lake.files("datasets/cells/data")
    assert old != new and found == set(range(len(allowed)))


def test_a_killed_jobs_commit_is_not_replayed_over_a_newer_result(before, tmp_path):
    cli = Cli(shutil.copytree(before.root, tmp_path / "lake"))
    opened_earlier = cli.lake
    for n_writes in itertools.count():
        assert killed_at(n_writes, cli, "annotate", "cells", "--model=m@v1", "--unknown-below=0.9")
        if opened_earlier.files("work/commits"):
            break

    newer = parse_spec({"kind": "annotate", "dataset": "cells", "model": "m@v2", "unknown_below": 0.2}, "the job")
    run = jobs.run(opened_earlier, newer).runs[-1].run
    cli("ls")
    assert set(cli.table("cell_predictions")["run"]) == set(cli.table("metrics")["run"]) == {run}


def test_a_query_sees_the_tables_of_one_run_while_a_job_publishes(before, tmp_path):
    cli = Cli(tmp_path / "lake")
    query = "SELECT run FROM cell_predictions UNION SELECT run FROM metrics UNION SELECT run FROM confusion"
    seen = []
    for n_writes in itertools.count():
        shutil.rmtree(cli.root, ignore_errors=True)
        shutil.copytree(before.root, cli.root)
        reader = cli.lake  # opened before the job starts, so it does not finish the job's commit itself
        with before_write(n_writes, cli.root, lambda lake=reader: seen.append(tables.query(lake, query).num_rows)):
            cli("annotate", "cells", "--model=m@v1", "--unknown-below=0.9")
        if len(seen) == n_writes:
            break
    assert set(seen) == {1}

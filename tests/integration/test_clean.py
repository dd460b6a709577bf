"""`lakeloc clean` with old versions, and the merging of `runs`."""

import time
from unittest.mock import patch

import duckdb
import pytest

from lakeloc.lake.upkeep import compaction

TRAIN = "--preset=tiny", "--set=settings.steps=20"


@pytest.fixture
def grown(cli, islets, exported, tmp_path):
    """A lake whose dataset has had four samples added one by one, with a result for each version."""
    for number in range(4):
        islets[60 * number : 60 * (number + 1)].copy().write_h5ad(tmp_path / f"s{number}.h5ad")
        cli.ingest(tmp_path / f"s{number}.h5ad", *["--append"] * (number > 0))
        cli("annotate", "cells", "--model", exported)
    return cli


def versions(cli, name="cells"):
    return {number for number in range(1, 6) if not cli("show", f"{name}@v{number}", status=(0, 2)).err}


def versions_with_history(cli):
    return set(cli.table("cell_predictions", history=True, model="pancreas")["dataset_version"])


def test_old_versions_and_their_history_go_and_the_rest_stays_whole(grown):
    current = grown.table("cell_predictions")
    files = grown.lake.files("")
    planned = grown("clean", "--keep-versions=2", "--dry-run").out
    assert "Would remove datasets/cells/v1.json" in planned and "v3.json" not in planned
    assert grown.lake.files("") == files

    grown("clean", "--keep-versions=2")
    assert versions(grown) == versions_with_history(grown) == {3, 4}
    assert grown.table("cell_predictions").equals(current)
    assert "No damage" in grown("verify").out  # the later versions share the first ones' parts


def test_what_is_young_stays(grown):
    assert "Nothing to remove" in grown("clean", "--keep-versions=1", "--keep-days=30").err
    with patch("time.time", return_value=time.time() + 31 * 24 * 3600):
        grown("clean", "--keep-days=30")
    assert versions(grown) == {4}


def test_a_version_stays_for_its_current_result_and_for_a_model(grown):
    grown("train", "cells@v1", "--model=base", *TRAIN)
    grown("train", "cells", "--model=tuned", "--from=base", *TRAIN)
    grown("train", "cells", "--model=base", *TRAIN)
    grown("annotate", "cells@v2", "--model=human-pancreas")
    grown("clean", "--keep-versions=1")
    assert versions(grown) == {1, 2, 4}
    assert versions(grown, "base") == {1, 2}
    assert set(grown.table("cell_predictions", model="human-pancreas")["dataset_version"]) == {2}


def test_nothing_can_be_told_to_go_altogether(grown):
    assert "1 or more" in grown.refuses("clean", "--keep-versions=0")


def test_jobs_merge_the_runs_as_they_go_and_a_plain_glob_reads_each_once(grown, exported, monkeypatch):
    before = grown.table("runs")
    monkeypatch.setattr(compaction, "MOST_SMALL_FILES", len(before))
    grown("annotate", "cells", "--model", exported, "--force")

    assert len(grown.lake.files("tables/runs")) == 1
    attempts = duckdb.sql(f"SELECT attempt FROM '{grown.root}/tables/runs/*.parquet'").df()["attempt"]
    assert len(attempts) == len(before) + 1 and set(attempts) > set(before["attempt"])

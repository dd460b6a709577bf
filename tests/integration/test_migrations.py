"""A table gains a column, as a later release would give it one, and an old lake follows."""

import itertools
import os
import shutil
from dataclasses import replace
from unittest.mock import patch

import duckdb
import pandas as pd
import polars as pl
import pytest

from lakeloc.lake.formats import Record
from lakeloc.lake.migrations import tables as migrations
from lakeloc.lake.records import registry
from lakeloc.lake.records.schemas import TEXT
from lakeloc.results.predictions import Predictions
from tests.support import Cli

ANNOTATE = "annotate", "reference", "--model", "islets@v1"
TRAIN_IN_VAIN = "train", "reference", "--model=m", "--where=cell_type=none"  # a job that publishes nothing


@pytest.fixture
def with_a_new_column(monkeypatch):
    cells = registry.formats_of("cells")
    table = replace(cells.predictions, added=[*cells.predictions.added, {"remark": TEXT}])
    monkeypatch.setitem(registry.REGISTERED, "cells", replace(cells, predictions=table))


def from_outside(root):
    """What plain globs find of the current table and of its history."""
    folders = (f"{root}/{area}/cell_predictions" for area in ("tables", "history"))
    frames = [
        frame
        for folder in folders
        for frame in (duckdb.sql(f"FROM '{folder}/*/*/*.parquet'").df(), pd.read_parquet(folder))
    ]
    return [len(frame) for frame in frames], {"remark" in frame for frame in frames}


def test_reading_changes_nothing_and_the_first_write_upgrades_every_file(old_lake, with_a_new_column, tmp_path):
    before = old_lake.table("cell_predictions", history=True)
    old_lake("export", "reference", "--model", "islets", "--to", tmp_path / "a.parquet")
    assert before["remark"].isna().all() and pd.read_parquet(tmp_path / "a.parquet")["remark"].isna().all()
    assert Predictions.open(old_lake.lake, "reference", "islets").read(columns=["remark"]).num_rows == 90
    assert from_outside(old_lake.root) == ([120, 120, 210, 210], {False})
    assert "Upgrading the table cell_predictions" in old_lake(*TRAIN_IN_VAIN, status=2).err
    assert from_outside(old_lake.root) == ([120, 120, 210, 210], {True})
    assert len(pl.read_parquet(f"{old_lake.root}/tables/cell_predictions/")) == 120
    assert old_lake.table("cell_predictions", history=True).equals(before)
    assert "Upgrading" not in old_lake(*ANNOTATE).err


def test_a_kill_at_any_write_leaves_the_globs_working_and_the_next_job_finishes(old_lake, with_a_new_column, tmp_path):
    class Killed(BaseException):
        pass

    for n_writes in itertools.count():
        cli, left, rename = (
            Cli(shutil.copytree(old_lake.root, tmp_path / str(n_writes))),
            iter(range(n_writes)),
            os.replace,
        )

        def until_killed(*paths, left=left, rename=rename):
            if next(left, None) is None:
                raise Killed
            rename(*paths)

        try:
            with patch("os.replace", until_killed):
                migrations.upgrade_tables(cli.lake)
            break
        except Killed:
            assert from_outside(cli.root)[0] == [120, 120, 210, 210]
            cli(*TRAIN_IN_VAIN, status=2)
            assert from_outside(cli.root) == ([120, 120, 210, 210], {True})
    assert n_writes == 2 + 3 + 2 + 1  # the cells' files, the images', and the note of the formats


def test_a_result_that_is_published_during_the_upgrade_is_kept(old_lake, with_a_new_column):
    upgrade = migrations._upgrade_file

    def overtaken(lake, table, file):
        with patch.object(migrations, "_upgrade_file", upgrade):
            conform = type(table).conform

            def publish_first(*arguments):
                with patch.object(type(table), "conform", conform):
                    old_lake(*ANNOTATE)
                return conform(*arguments)

            with patch.object(type(table), "conform", publish_first):
                upgrade(lake, table, file)

    with patch.object(migrations, "_upgrade_file", overtaken):
        migrations.upgrade_tables(old_lake.lake)
    assert set(old_lake.table("cell_predictions", dataset="reference")["model_version"]) == {1}


def test_an_upgraded_lake_asks_an_older_lakeloc_to_upgrade(old_lake, with_a_new_column, monkeypatch):
    old_lake(*ANNOTATE)
    monkeypatch.undo()
    for command in (ANNOTATE, ("query", "FROM cell_predictions"), ("composition", "reference", "--model", "islets")):
        assert "Upgrade lakeloc" in old_lake.refuses(*command)


def test_a_record_is_read_through_each_upgrade_since_its_format():
    class Sample(Record):
        UPGRADES = (lambda old: {"donors": [old["donor"]]}, lambda old: old | {"tissue": None})
        donors: list[str]
        tissue: str | None

    expected = Sample(donors=["P7"], tissue=None)
    for stored in ('{"donor": "P7"}', '{"format_version": 2, "donors": ["P7"]}', expected.encoded()):
        assert Sample.parse(stored, "A sample") == expected

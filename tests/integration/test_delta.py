"""A Delta Lake table that jobs keep current."""

import sys

import yaml
from deltalake import DeltaTable


def contents(path):
    table = DeltaTable(path)
    return table.version(), table.to_pandas().groupby("dataset").size().to_dict()


def test_each_run_is_one_commit_that_replaces_only_its_own_rows(cli, islets, exported, tmp_path):
    (inbox := tmp_path / "lake/inbox").mkdir(parents=True)
    job = {"kind": "annotate-new", "settle_seconds": 0, "delta": "all.delta"}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"routes": [{"match": "*", "model": str(exported)}]}))
    night, table = ("submit", tmp_path / "job.yaml", "--engine=local"), tmp_path / "lake/all.delta"
    islets[:20].copy().write_h5ad(inbox / "a.h5ad")
    islets[:30].copy().write_h5ad(inbox / "b.h5ad")
    cli(*night)
    assert contents(table) == (1, {"a": 20, "b": 30})
    islets[:25].copy().write_h5ad(inbox / "a.h5ad")
    cli(*night)
    assert "has this result already" in cli("export", "a", "--model", exported, "--to", table).err
    assert contents(table) == (2, {"a": 25, "b": 30})
    held = DeltaTable(table).to_pyarrow_table().to_pandas(maps_as_pydicts="strict").sort_values(["dataset", "row"])
    published = cli.table("cell_predictions").sort_values(["dataset", "row"])
    assert held[published.columns].reset_index(drop=True).equals(published.reset_index(drop=True))


def test_a_table_of_cells_takes_no_images_and_a_folder_of_other_files_is_left_alone(pancreas, synthetic, tmp_path):
    images = "export", "demo-synthetic", "--model=demo-synthetic", "--to"
    synthetic(*images, tmp_path / "images.delta")
    assert contents(tmp_path / "images.delta") == (0, {"demo-synthetic": 120})
    pancreas("export", "atlas", "--model=pancreas", "--to", tmp_path / "cells.delta")
    assert "something else than image_predictions" in synthetic.refuses(*images, tmp_path / "cells.delta")
    (tmp_path / "mine.delta").mkdir()
    (tmp_path / "mine.delta/notes.txt").touch()
    assert "other files" in synthetic.refuses(*images, tmp_path / "mine.delta")


def test_without_the_extra_a_job_names_it_before_any_work(cli, exported, islets, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    islets[:20].copy().write_h5ad(tmp_path / "a.h5ad")
    for option in (f"--to={tmp_path}/a.delta", f"--set=delta={tmp_path}/a"):
        assert "[delta]" in cli.refuses("annotate", tmp_path / "a.h5ad", "--model", exported, option)
    assert cli.lake.files("datasets") == []

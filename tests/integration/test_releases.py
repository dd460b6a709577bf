"""What earlier releases offered and stored still works. tests/releases has a lake and the interface of each."""

import inspect
import json
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import typer

import lakeloc
import lakeloc.api
from lakeloc.cells.model.settings import CellSettings
from lakeloc.cli.main import app
from lakeloc.families import family
from lakeloc.lake.registry import all_tables
from lakeloc.pipelines.jobfile import shipped_names
from lakeloc.pipelines.kinds import family_keys, job_kinds
from lakeloc.spec import Route
from tests.support import ROOT, released_lake

TRAIN_AS_THEN = "train", "reference", "--model=islets", "--preset=tiny", "--set=settings.steps=60"


@pytest.fixture(params=[1, 2], ids="format-{}".format)
def release(request):
    return request.param


@pytest.fixture
def offered(release):
    return json.loads((ROOT / f"tests/releases/format-{release}.json").read_text())


@pytest.fixture
def old_lake(release, tmp_path):
    return released_lake(release, tmp_path)


def test_every_command_flag_key_job_name_and_column_is_still_there(offered):
    for name, flags in offered["flags"].items():
        command = reduce(lambda group, word: group.commands[word], name.split(), typer.main.get_command(app))
        assert set(flags) <= {flag for option in command.params for flag in option.opts}, name
    for kind, keys in offered["keys"].items():
        assert set(keys) <= set((job_kinds() | {"route": Route})[kind].key_names(family_keys())), kind
    assert set(offered["jobs"]) <= set(shipped_names())
    assert set(offered["names"]) <= set(lakeloc.__all__)
    for name, arguments in offered["arguments"].items():
        function = reduce(getattr, name.split("."), lakeloc)
        assert list(inspect.signature(function).parameters)[: len(arguments)] == arguments
    for name, columns in offered["columns"].items():
        today = [(field.name, str(field.type)) for field in all_tables()[name].schema]
        assert today[: len(columns)] == list(columns.items())


def test_an_old_lake_opens_whole(old_lake, offered, tmp_path):
    listed = old_lake("ls").out
    assert all(name in listed for name in ("reference@v1", "night-atlas@v1", "islets@v3", "locations@v1"))
    assert "v1, v3" in old_lake("show", "islets").out
    assert "no model islets@v2" in old_lake.refuses("report", "islets@v2", "--to=a.html")
    assert all(len(old_lake.table(name)) for name in offered["columns"].keys() - {"slide_predictions"})
    history = old_lake.sql("SELECT count(*) AS n FROM history.cell_predictions WHERE dataset != 'study'")
    assert history == [{"n": 2 * 90 + 30}]
    assert "No damage" in old_lake("verify").out

    old_lake("export", "reference", "--model", "islets@v1", "--to", tmp_path / "a.h5ad")
    source = anndata.read_h5ad(old_lake.lake.url("raw/reference.h5ad"))
    assert (anndata.read_h5ad(tmp_path / "a.h5ad").X != source.X).nnz == 0
    old_lake("report", "locations", "--dataset", "cores", "--to", tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().count("<figcaption") == 16


def test_old_models_give_the_labels_that_they_gave_then(old_lake):
    cells = old_lake.table("cell_predictions", dataset="reference")
    images = old_lake.table("image_predictions")
    for dataset, model in (("reference", "islets"), ("cores", "locations")):
        assert "already" not in old_lake("annotate", dataset, "--model", model).err  # those releases wrote less

    again = old_lake.table("cell_predictions", dataset="reference")
    same = ["cell_id", "split", "cell_type", "second_type", "is_unknown"]
    assert again[same].equals(cells[same])
    assert np.allclose(again["confidence"], cells["confidence"], atol=1e-5)
    again = old_lake.table("image_predictions")
    assert list(map(list, again["locations"])) == list(map(list, images["locations"]))
    assert np.allclose(pd.DataFrame(list(again["scores"])), pd.DataFrame(list(images["scores"])), atol=1e-4)


def test_an_old_lake_takes_new_work_and_remembers_the_old(old_lake):
    assert "islets@v4" in old_lake(*TRAIN_AS_THEN, "--from", "islets@v1").out
    old_lake("rm", "islets@v1", "--yes")
    assert set(old_lake.table("cell_predictions", history=True, model="islets")["model_version"]) == {3, 4}


@pytest.mark.parametrize("release", [2])
def test_a_model_is_trained_again_when_a_default_that_it_relied_on_has_changed(old_lake, monkeypatch):
    @dataclass(frozen=True)
    class LaterSettings(CellSettings):
        __annotations__ = CellSettings.__annotations__
        weight_decay = 0.2

    assert "islets@v4: trained" in old_lake(*TRAIN_AS_THEN).out
    cells = family("cells")
    monkeypatch.setattr(cells, "settings", replace(cells.settings, fields=LaterSettings))
    assert "islets@v5: trained" in old_lake(*TRAIN_AS_THEN).out
    assert "trained already, as islets@v5" in old_lake(*TRAIN_AS_THEN).err
    monkeypatch.undo()
    assert "trained already, as islets@v4" in old_lake(*TRAIN_AS_THEN).err


@pytest.mark.parametrize("release", [2])
def test_an_old_study_keeps_its_corrections_apart_from_its_files_labels(old_lake, tmp_path):
    assert "propeller" in old_lake("methods", "study", "--model", "islets").out
    old_lake("annotate", "study", "--model", "islets")
    cells = old_lake.table("cell_predictions", dataset="study", model="islets")
    corrected = cells[cells["is_corrected"]]
    assert list(corrected["obs"].str.get("sample") + "/" + corrected["cell_id"]) == ["s0/cell0", "s3/cell1"]
    assert set(corrected["final_type"]) == {"gamma"}


@pytest.mark.parametrize("release", [2])
def test_a_result_of_a_ready_made_model_outlives_that_model(old_lake, tmp_path):
    assert "has 123 labels" in " ".join(old_lake("methods", "study", "--model", "human-atlas").out.split())
    old_lake("report", "human-atlas", "--dataset", "study", "--to", tmp_path / "a.html")
    old_lake("annotate", "study", "--model", "human-atlas", "--set", "min_genes=5")
    assert set(old_lake.table("cell_predictions", dataset="study")["model"]) == {"islets", "human-atlas"}


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("models/islets/data/*/model.json", lambda card: card["settings"].update(dropout=0.1), "dropout from a later"),
        ("models/islets/data/*/model.json", lambda card: card.update(format_version=99), "format version 99"),
        ("datasets/reference/v1.json", lambda manifest: manifest["parts"][0].update(codec="x"), "codec from a later"),
    ],
)
def test_a_record_from_a_later_release_asks_for_an_upgrade(old_lake, pattern, change, message):
    for path in Path(old_lake.root).glob(pattern):
        fields = json.loads(path.read_text())
        fields.pop("checksum", None)
        change(fields)
        path.write_text(json.dumps(fields))
    said = old_lake.refuses("annotate", "reference", "--model", "islets")
    assert message in said and "Upgrade lakeloc" in said

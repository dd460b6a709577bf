"""What earlier releases stored opens whole. tests/releases has a lake of each."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import duckdb
import numpy as np
import pandas as pd
import pytest

from lakeloc.cells.model.settings import CellSettings
from lakeloc.families import family
from lakeloc.lake.records.registry import all_tables
from tests.support import released_lake

NOT_IN_EVERY_LAKE = {"image_cells", "slide_predictions", "comparisons", "comparison_samples", "gene_comparisons"}
TRAIN_AS_THEN = "train", "reference", "--model=islets", "--preset=tiny", "--set=settings.steps=60"


@pytest.fixture(params=[1, 2, 3], ids="format-{}".format)
def release(request):
    return request.param


@pytest.fixture
def old_lake(release, tmp_path):
    return released_lake(release, tmp_path)


def test_an_old_lake_opens_whole(old_lake, tmp_path):
    listed = old_lake("ls").out
    assert all(name in listed for name in ("reference@v1", "night-atlas@v1", "islets@v3", "locations@v1"))
    assert "v1, v3" in old_lake("show", "islets").out
    assert "no model islets@v2" in old_lake.refuses("report", "islets@v2", "--to=a.html")
    assert all(len(old_lake.table(name)) for name in all_tables().keys() - NOT_IN_EVERY_LAKE)
    history = old_lake.sql(
        "SELECT count(*) AS n FROM history.cell_predictions WHERE dataset NOT IN ('study', 'linked')"
    )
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
    same = ["cell_id", "split", "sample", "cell_type", "best_guess", "final_type", "second_type", "is_unknown"]
    assert again[same].equals(cells[same])
    assert np.allclose(again["confidence"], cells["confidence"], atol=1e-5)
    again = old_lake.table("image_predictions")
    changes = (pd.DataFrame(list(again["scores"])) - pd.DataFrame(list(images["scores"]))).abs().max(axis=1)
    # Tissue is now told against each image's own glass, which moves some of the first release's patches.
    places_then, places_now = (
        table["patches"].map(lambda patches: [(patch["x"], patch["y"]) for patch in patches])
        for table in (images, again)
    )
    is_same = places_then == places_now
    assert is_same.sum() >= 4 and changes[is_same].max() < 1e-4 and changes.max() < 0.01
    assert list(map(list, again["locations"][is_same])) == list(map(list, images["locations"][is_same]))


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


@pytest.mark.parametrize("release", [3])
@pytest.mark.parametrize("dataset", ["study", "linked"])
def test_old_tables_give_the_counts_that_composition_gave_then(old_lake, dataset):
    then = pd.read_csv(old_lake.lake.url(f"raw/composition-{dataset}.csv")).query("n > 0")
    expected = sorted(then[["sample", "cell_type", "n"]].itertuples(index=False, name=None))
    query = f"""SELECT sample, final_type, count(*) FROM {{}}
                WHERE dataset = '{dataset}' AND model = 'islets' AND final_type IS NOT NULL GROUP BY ALL"""
    assert sorted(tuple(row.values()) for row in old_lake.sql(query.format("cell_predictions"))) == expected

    old_lake("annotate", "reference", "--model=islets")  # the first job upgrades the files
    files = f"'{old_lake.root}/tables/cell_predictions/*/*/*.parquet'"
    assert sorted(duckdb.sql(query.format(files)).fetchall()) == expected


@pytest.mark.parametrize("release", [3])
def test_an_old_studys_edits_and_appended_files_outlast_a_change_to_its_linked_file(old_lake):
    before = old_lake.table("cell_predictions", dataset="linked")
    path = old_lake.lake.url("raw/linked.h5ad")
    adata = anndata.read_h5ad(path)
    adata.obs["note"] = "new"
    adata.write_h5ad(path)

    old_lake.ingest(path, "--link", name="linked")
    assert "stored already" in old_lake("ingest", "cells", "raw/later.h5ad", "--name=linked", "--append").err
    after = old_lake.table("cell_predictions", dataset="linked")
    same = ["sample", "cell_id", "final_type", "is_corrected"]
    assert after[same].equals(before[same]) and after["is_corrected"].sum() == 4 and len(after) == 45
    assert after["obs"].str.get("site").equals(before["obs"].str.get("site"))
    assert after["obs"][0]["note"] == "new"


@pytest.mark.parametrize("release", [2, 3])
def test_an_old_study_keeps_its_corrections_apart_from_its_files_labels(old_lake, tmp_path):
    assert "propeller" in old_lake("methods", "study", "--model", "islets").out
    old_lake("annotate", "study", "--model", "islets")
    cells = old_lake.table("cell_predictions", dataset="study", model="islets")
    corrected = cells[cells["is_corrected"]]
    assert list(corrected["obs"].str.get("sample") + "/" + corrected["cell_id"]) == ["s0/cell0", "s3/cell1"]
    assert set(corrected["final_type"]) == {"gamma"}


@pytest.mark.parametrize(("release", "n_labels"), [(2, 123), (3, 121)])
def test_a_result_of_a_ready_made_model_outlives_that_model(old_lake, n_labels, tmp_path):
    assert f"has {n_labels} labels" in " ".join(old_lake("methods", "study", "--model", "human-atlas").out.split())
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

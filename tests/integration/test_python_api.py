"""Training and predicting in a notebook."""

import inspect
import re
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch

import lakeloc
from lakeloc.api import CellModel, ImageModel
from tests.support import drawn, write_mtx


def test_train_takes_an_anndata_a_path_or_a_name_and_does_nothing_twice(cli, islets, tmp_path, capsys):
    adata, options = islets[:300].copy(), {"lake": cli.root, "preset": "tiny"}
    adata.obs["kind"] = adata.obs.pop("cell_type")
    adata.write_h5ad(path := tmp_path / "reference.h5ad")
    held = lakeloc.train(adata, model="held", label_column="kind", **options)
    assert "Training held (cells): 120/120" in capsys.readouterr().err
    others = [
        lakeloc.train(path, model="path", label_column="kind", **options),
        lakeloc.train("reference", model="name", **options),
        lakeloc.train(anndata.read_h5ad(path, backed="r"), model="backed", label_column="kind", **options),
    ]
    expected = held.predict(islets[300:400])
    assert (expected["cell_type"] == islets.obs["cell_type"][300:400].astype(str)).mean() > 0.95
    assert all(model.predict(islets[300:400]).equals(expected) for model in others)
    assert lakeloc.train(adata.copy(), model="held", label_column="kind", **options).name == "held@v1"
    adata.X.data[-1] += 1
    assert lakeloc.train(adata, model="held", label_column="kind", **options).name == "held@v2"
    adata.obs["kind"] = adata.obs["kind"].to_numpy()[::-1]
    assert lakeloc.train(adata, model="held", label_column="kind", **options).name == "held@v3"


def test_training_leaves_the_callers_data_seed_and_threads_alone(cli, islets, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    adata = islets[:100].copy()
    torch.manual_seed(5)
    torch.set_num_threads(37)
    state = torch.get_rng_state()
    lakeloc.train(adata, model="m", lake=cli.root, preset="tiny", settings={"steps": 3})
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == 37
    assert (islets.X[:100] != adata.X).nnz == 0 and adata.obs.astype(str).equals(islets.obs[:100].astype(str))


def test_predict_takes_a_path_a_backed_file_and_a_folder(islets, exported, tmp_path, capsys):
    model = lakeloc.load_model(exported)
    expected = model.predict(islets[:50], vote_by="donor")
    assert "Annotating (parts): 1/1" in capsys.readouterr().err
    islets[:50].copy().write_h5ad(path := tmp_path / "a.h5ad")
    for given in (path, str(path), anndata.read_h5ad(path, backed="r")):
        assert model.predict(given, vote_by="donor", progress=False).equals(expected)
    assert capsys.readouterr().err == ""
    for name, rows in (("one", slice(20)), ("two", slice(20, 50))):
        write_mtx(islets[rows], tmp_path / "runs" / name)
    both = model.predict(tmp_path / "runs")
    assert np.allclose(both["confidence"], expected["confidence"]) and both.index.equals(expected.index)
    assert both["source"].nunique() == 2 and sorted(path.name for path in tmp_path.iterdir()) == ["a.h5ad", "runs"]


def test_predict_takes_a_folder_or_a_manifest_of_images(synthetic, tmp_path):
    model = lakeloc.load_model("demo-synthetic", lake=synthetic.root)
    for location in ("Nucleus", "Vesicles"):
        drawn([location], 384).save(tmp_path / f"{location}.png")
    (tmp_path / "list.csv").write_text("path\nVesicles.png\n")
    found = model.predict([tmp_path, tmp_path / "list.csv"])
    assert list(found["image_id"]) == [f"{each[0]}.png" for each in found["locations"]] and len(found) == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, lake: model.predict(np.zeros((2, 2))), "Give an AnnData"),
        (lambda model, lake: model.predict("absent.h5ad"), "no such file"),
        (lambda model, lake: lakeloc.train([1], model="m", lake=lake), "Give an AnnData"),
        (lambda model, lake: lakeloc.train("absent", model="m", lake=lake), "no dataset absent"),
        (lambda model, lake: lakeloc.train("a.h5ad", model="My Model", lake=lake), "Try my-model"),
        (lambda model, lake: lakeloc.train("stored", model="m", lake=lake, layer="X"), "names a dataset"),
        (lambda model, lake: lakeloc.annotate("stored", model=model, lake=lake, ingest={"layer": "X"}), "layer tells"),
    ],
)
def test_wrong_calls_raise_an_input_error(cli, exported, call, cause):
    with pytest.raises(lakeloc.InputError, match=cause):
        call(lakeloc.load_model(exported), cli.root)


@pytest.mark.parametrize(
    "function",
    [lakeloc.train, lakeloc.load_model, lakeloc.read_table, lakeloc.run, CellModel.predict, ImageModel.predict],
)
def test_the_docstring_explains_every_argument(function):
    explained = re.findall(r"^ +([a-z_]+): \S", function.__doc__, re.MULTILINE)
    assert explained == [name for name in inspect.signature(function).parameters if name != "self"]


def test_a_whole_study_from_an_anndata(islets, exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = islets[:600].copy()
    adata.obs = adata.obs[[]].assign(sample=[f"s{number % 6}" for number in range(adata.n_obs)])
    adata.obs["condition"] = np.where(adata.obs["sample"] < "s3", "control", "case")
    model = lakeloc.load_model(exported)

    assert set(lakeloc.compare(adata, model=model, by="condition", sample="sample")["level"]) == {"case"}
    cells = lakeloc.annotate(adata, model=model)
    assert cells.index.equals(adata.obs_names)

    lakeloc.relabel(adata, pd.DataFrame({"new_label": "epsilon"}, adata.obs_names[:7]))
    counted = lakeloc.composition(adata, model=model).set_index("cell_type")["n"]
    assert counted["epsilon"] == 7 and counted.sum() == 600
    assert lakeloc.pseudobulk(adata, model=model, by="sample").X.sum() == adata.X.sum()
    assert list(lakeloc.export(adata, model=model).obs["lakeloc_final_type"][:7]) == ["epsilon"] * 7
    assert "epsilon" in Path(lakeloc.report(adata, model=model, to="report.html")).read_text()
    assert lakeloc.methods(adata, model=model).startswith("600 cells were labelled")

    assert {"annotate", "relabel", "composition", "pseudobulk", "export", "report", "methods"} <= set(dir(lakeloc))
    with pytest.raises(lakeloc.InputError, match="Give an AnnData, a path or a dataset's name"):
        lakeloc.compare(adata.obs, model=model, by="condition", sample="sample")

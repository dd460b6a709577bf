"""Files in the shapes that users have reported, made from real blood cells. They lie beside the public data."""

import anndata
import numpy as np
import pytest

import lakeloc
from benchmarks.training import trained
from lakeloc.images.ingest import fetching
from lakeloc.lake.records.datasets import LABEL
from tests.support import Cli, column


@pytest.fixture(scope="module")
def inputs(data):
    if not (data.parent / "inputs").is_dir():
        pytest.skip("there is no folder of reported inputs beside the public data")
    return data.parent / "inputs"


@pytest.fixture(scope="module")
def blood(data, tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("blood") / "lake")
    cli.ingest(data / "cells/pbmc_10x_3k.h5ad")
    return trained(cli.lake, "cells", test_fraction=0)[0].folder


def calls(cli, path, model):
    cli("annotate", path, "--model", model)
    return cli.table("cell_predictions", dataset=str(path))["cell_type"].to_numpy()


@pytest.mark.parametrize(
    ("name", "clean", "rows", "agreement"),
    [
        ("adt_prefix_only_counts.h5ad", "clean_blood", slice(None), 1),
        ("soupx_shallow.h5ad", "clean_shallow", slice(None), 0.95),
        ("seuratdisk_na_label.h5ad", "clean_blood", slice(None), 1),
        ("prefix_dash.h5ad", "clean_blood", slice(None), 1),
        ("rhapsody_pipes_RSEC_MolsPerCell.csv.gz", "clean_blood", slice(None), 1),
        ("parse", "clean_blood", slice(None, None, 2), 1),
        ("xenium_outs", "clean_panel", slice(None), 1),
    ],
)
def test_the_calls_are_those_of_the_clean_file(cli, inputs, blood, name, clean, rows, agreement):
    expected = calls(cli, inputs / f"{clean}.h5ad", blood)[rows]
    assert (calls(cli, inputs / name, blood) == expected).mean() >= agreement and len(set(expected)) >= 4


@pytest.mark.parametrize(
    ("name", "model", "said"),
    [
        ("joined_zero_filled", "human-blood", "count as unmeasured"),
        ("padded_genes", "human-blood", "labels are less reliable"),
        ("layer_lacks_a_sample", "human-blood", "log1p values in X"),
        ("scaled_uncentred", "mouse-immune", "in raw.X"),
        ("logged_twice", "mouse-atlas", "in raw.X"),
        ("other_species", "human-blood", "is rhesus macaque"),
        ("other_species", "auto", "is rhesus macaque"),
    ],
)
def test_the_calls_and_flags_are_those_of_the_clean_twin(cli, inputs, name, model, said):
    (twin,) = inputs.glob(f"{name}_clean*")
    expected = lakeloc.annotate(twin, model=model, lake=cli.root).set_index("cell_id")
    assert said in cli("annotate", inputs / f"{name}.h5ad", "--model", model).err
    found = cli.table("cell_predictions", dataset=name).set_index("cell_id").loc[expected.index]
    assert found[["cell_type", "is_unknown"]].equals(expected[["cell_type", "is_unknown"]])


@pytest.mark.parametrize(
    ("name", "cause"), [("logs_beside_cpm", "log values and others"), ("transposed", "transposed")]
)
def test_a_refusal_names_the_cause(cli, inputs, name, cause):
    assert cause in cli.refuses("annotate", inputs / f"{name}.h5ad", "--model=auto").partition(".h5ad")[2]


def test_near_empty_droplets_are_empty(cli, inputs):
    cells = lakeloc.annotate(inputs / "unfiltered.h5ad", model="human-blood", lake=cli.root)
    real = anndata.read_h5ad(inputs / "unfiltered_clean.h5ad").obs_names
    assert set(cells.loc[real, "quality"]) == {"ok"} and set(cells.drop(real)["quality"]) == {"empty"}


@pytest.mark.parametrize("name", ["uneven_samples", "joined_zero_filled"])
def test_no_difference_is_invented(cli, inputs, name):
    cli("annotate", inputs / f"{name}.h5ad", "--model=human-blood")
    cli("compare", name, "--model=human-blood", "--by=condition", "--sample=sample")
    assert cli.table("comparisons")["fdr"].min() > 0.05


def test_what_each_is_read_as(cli, inputs):
    def file(name):
        return cli.ingest(inputs / name).manifest.files[0]

    assert file("adt_prefix_only_counts.h5ad").notes[0].startswith("10 features that are not genes")
    assert file("soupx_shallow.h5ad").values == "linear"
    for name, n_unlabelled in (("r_integer_na.h5ad", 8), ("seuratdisk_na_label.h5ad", 4)):
        labels = column(cli.ingest(inputs / name), LABEL)
        assert labels.count(None) == n_unlabelled and len(set(labels) - {None}) == 4
    assert column(cli.ingest(inputs / "parse"), "tscp_count")[0] == "1576"
    assert column(cli.ingest(inputs / "xenium_outs"), "x_centroid")[0] == "329.33"


@pytest.mark.filterwarnings("ignore")
def test_an_outer_join_gets_the_calls_of_its_samples(cli, inputs, blood):
    joined, model = anndata.read_h5ad(inputs / "outer_join_nan.h5ad"), lakeloc.load_model(blood)
    samples = (joined[joined.obs["sample"] == name] for name in "01")
    apart = np.concatenate([model.predict(each[:, ~np.isnan(each.X[0])].copy())["confidence"] for each in samples])
    calls(cli, inputs / "outer_join_nan.h5ad", blood)
    assert np.allclose(cli.table("cell_predictions")["confidence"], apart, atol=1e-5)


def test_a_page_for_each_channel_gives_the_pixels_of_the_png(inputs):
    pages, png = (fetching.record_as_stored(inputs / name) for name in ("ihc_channel_pages.ome.tif", "clean_ihc.png"))
    assert pages == png

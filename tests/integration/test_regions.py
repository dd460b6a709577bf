"""Scoring only what a user has outlined, the patients of an array, and a row for each cell."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import lakeloc
from lakeloc.lake.migrations.tables import upgrade_tables
from lakeloc.lake.models.stored import StoredModel
from tests.integration.test_nuclei import section
from tests.slide_files import write_leica, write_slide
from tests.support import drawn, released_lake


@pytest.fixture(scope="module")
def folder(synthetic):
    return StoredModel.open(synthetic.lake, "demo-synthetic").folder


def write_outlines(path, **shapes):
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": {"name": name}}}
        for name, shape in shapes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_only_the_outlined_cells_of_an_image_are_scored(cli, folder, tmp_path):
    Image.fromarray(np.hstack([section(100), section(0)])).save(image := tmp_path / "a.png")
    pitch = 38.5
    tumour = shapely.box(0, 0, 10 * pitch, 385).difference(shapely.box(pitch, pitch, 6 * pitch, 5 * pitch))
    (tmp_path / "outlines").mkdir()
    regions = write_outlines(tmp_path / "outlines/a.geojson", Tumor=tumour, Stroma=shapely.box(385, 0, 577, 385))

    found = lakeloc.annotate(image, model=folder, lake=cli.root, regions=regions, cells=True, compartment="nucleus")
    expected = [["Tumor", 80, 1, 3, 300], ["Stroma", 50, 0, 0, 0]]
    columns = ["region_class", "n_nuclei", "positive_fraction", "intensity", "h_score"]
    assert found[columns].to_numpy().tolist() == cli.table("slide_predictions")[columns].to_numpy().tolist() == expected
    cells = cli.table("image_cells")
    assert shapely.contains_xy(tumour, cells["x"], cells["y"]).tolist() == (cells["dab_nucleus"] > 0.6).tolist()
    assert len(cells) == 130 and cells["x"].max() > 540 and cells["dab_cytoplasm"].max() < 0.1
    with pytest.raises(lakeloc.InputError, match="regions tells how to read files"):
        lakeloc.annotate("a", model=folder, lake=cli.root, regions=regions)

    job = {"kind": "annotate", "dataset": "b", "model": folder, "engine": "local", "where": "region_class=Tumor"}
    job["ingest"] = {"sources": [str(image)], "regions": str(regions.parent)}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    cli("submit", tmp_path / "job.yaml")
    assert cli.table("slide_predictions", dataset="b")["region_class"].tolist() == ["Tumor"]

    section(0).save(other := tmp_path / "b.png")
    ingest = "ingest", "images", "--name=c"
    assert "outlines one image, and there are 2" in cli.refuses(*ingest, image, other, "--regions", regions)
    assert "has no b.png.geojson" in cli.refuses(*ingest, image, other, "--regions", regions.parent)
    assert "annotation 2 lies outside" in cli.refuses(*ingest, other, "--regions", regions)


def test_outlines_and_cells_are_in_qupaths_coordinates(cli, folder, tmp_path):
    slide = write_leica(tmp_path / "slide.scn", drawn(size=1024), origin=(3000, 2000))
    tumour = shapely.Point(400, 500).buffer(200)
    regions = write_outlines(tmp_path / "in.geojson", Tumor=tumour)
    cli("annotate", slide, "--model", folder, "--regions", regions, "--cells", "--to", tmp_path / "out.geojson")

    region, *cells = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert shapely.geometry.shape(region["geometry"]).symmetric_difference(tumour).area < 1
    assert len(cells) == region["properties"]["measurements"]["Nuclei"] > 50
    assert all(tumour.buffer(2).contains(shapely.geometry.shape(cell["geometry"]).centroid) for cell in cells)
    assert {cell["properties"]["objectType"] for cell in cells} == {"detection"}
    assert {"Negative", "3+"} <= {cell["properties"]["classification"]["name"] for cell in cells}


def test_a_sheet_joins_an_arrays_cores_to_patients(cli, folder, tmp_path):
    stained = {"A2": False, "A3": True, "B1": True, "B2": False, "C1": False, "C3": True}
    pictures = {}
    for seed, (core, is_stained) in enumerate(stained.items()):
        row, column = "ABC".index(core[0]), int(core[1]) - 1
        corner = 256 + 640 * column - 48 * row, 128 + 640 * row + 48 * column
        pictures[corner] = drawn(["Nucleus"] if is_stained else [], 448, seed)
    slide = write_slide(tmp_path / "array.svs", (2304, 2304), pictures, 1.0)
    sheet = pd.DataFrame({"Core": [f"{core[0]}-{core[1]}" for core in stained], "grade": stained.values()})
    sheet.assign(patient=list("pqrstu")).to_csv(cores := tmp_path / "cores.csv", index=False)
    regions = write_outlines(tmp_path / "array.geojson", Tumor=shapely.box(0, 0, 2304, 2304))

    cli("annotate", slide, "--model", folder, "--cores", cores, "--regions", regions)
    rows = cli.table("image_predictions").sort_values("core")
    assert dict(zip(rows["core"], rows["h_score"] > 0, strict=True)) == stained
    assert [meta["patient"] for meta in rows["meta"]] == list("pqrstu")
    cli("compare", slide, "--model=demo-synthetic", "--by=grade", "--sample=patient", "--measure=h_score")
    assert cli.table("comparisons")["effect"].item() > 100

    cores.write_text(cores.read_text() + "D1,True,v\n")
    assert "to C3, and the sheet's to D3" in cli.refuses("ingest", "images", slide, "--name=b", "--cores", cores)


@pytest.mark.parametrize("release", [1, 2, 3])
def test_an_old_lakes_images_gain_empty_grades(release, tmp_path):
    cli = released_lake(release, tmp_path)
    before = cli.table("image_predictions")
    upgrade_tables(cli.lake)
    from_outside = pd.read_parquet(f"{cli.root}/tables/image_predictions")
    assert from_outside[["intensity", "h_score", "core", "region_class"]].isna().all(axis=None)
    assert from_outside["stained_fraction"].tolist() == before["stained_fraction"].tolist() != []

"""The positions of an array's cores, and QuPath's annotations."""

import json

import numpy as np
import pytest

from lakeloc.errors import InputError
from lakeloc.images.formats.arrays import grid_positions
from lakeloc.images.formats.qupath import read_outlines


@pytest.mark.parametrize("degrees", [0, 4, -12])
@pytest.mark.parametrize("seed", range(5))
def test_cores_keep_their_positions_in_a_turned_grid_with_gaps(degrees, seed):
    rng = np.random.default_rng(seed)
    places = [(row, column) for row in range(8) for column in range(14) if column != 5 and rng.random() > 0.25]
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centres = np.array([(150 * column, 170 * row) for row, column in places]) + rng.normal(0, 8, (len(places), 2))
    speck = [[-80, -85]]
    found = grid_positions(np.vstack([speck, centres]) @ [[cosine, sine], [-sine, cosine]])
    assert found == [None, *(f"{'ABCDEFGH'[row]}{column + 1}" for row, column in places)]


def test_one_row_is_a_grid_and_scattered_fragments_are_none():
    assert grid_positions(np.array([[0, 0], [100, 4], [300, 12]])) == ["A1", "A2", "A4"]
    assert grid_positions(np.array([[0, 0], [4, 100], [8, 200]])) == ["A1", "B1", "C1"]
    assert set(grid_positions(np.array([[0, 0], [100, 0], [250, 150], [40, 390], [610, 240]]))) == {None}


def ring(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def feature(kind, coordinates, **properties):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def read(tmp_path, content):
    (path := tmp_path / "a.geojson").write_text(json.dumps(content))
    return [(each.name, each.classification, each.shape.area) for each in read_outlines(str(path))]


def test_each_of_qupaths_layouts_is_read(tmp_path):
    tumour = feature("Polygon", [ring(0, 0, 10), ring(2, 2, 2)], classification={"name": "Tumor", "colorRGB": -1})
    root = {"type": "Feature", "geometry": None, "properties": {"objectType": "root", "childObjects": [tumour]}}
    for content in (tumour, [tumour], {"type": "FeatureCollection", "features": [tumour]}, root):
        assert read(tmp_path, content) == [("1", "Tumor", 96)]

    others = [
        feature("MultiPolygon", [[ring(20, 0, 3)], [ring(30, 0, 4)]], name="two", objectType="annotation"),
        feature("Polygon", [ring(5, 5, 3)], classification={"names": ["Stroma", "Dense"]}),
        feature("Polygon", [[[40, 0], [42, 2], [42, 0], [40, 2], [40, 0]]]),
        feature("Point", [1, 1]),
        feature("LineString", [[1, 1], [5, 5]]),
        feature("Polygon", [ring(0, 0, 1)], objectType="cell"),
        feature("Polygon", [ring(0, 0, 1)]) | {"id": "PathDetectionObject"},
    ]
    expected = [("1", "Tumor", 87), ("two", "Unclassified", 25), ("3", "Stroma: Dense", 9), ("4", "Unclassified", 2)]
    assert read(tmp_path, [tumour, *others]) == expected


@pytest.mark.parametrize(
    "content, cause", [([], "no annotation with an area"), ({"a": 1}, "not GeoJSON"), (3, "not Geo")]
)
def test_a_file_without_areas_is_refused_by_its_name(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"a.geojson: it .*{cause}.*In QuPath"):
        read(tmp_path, content)


def test_a_file_that_qupath_wrote_is_read_without_its_points(data):
    outlines = read_outlines(str(data / "image-formats/annotated_regions_Qupath.geojson"))
    assert [each.name for each in outlines] == ["region2", "Region1"]

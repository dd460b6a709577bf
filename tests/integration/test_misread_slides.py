"""Scenes, macro images, black glass, swapped colours, and the scanners' own formats."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import lakeloc
from lakeloc.images.annotating.refusing import reason_from_colours
from lakeloc.images.formats import slides
from lakeloc.images.formats.manifest import Entry
from lakeloc.images.ingest.fetching import fetch, record_as_stored
from lakeloc.lake.models.stored import StoredModel
from tests.slide_files import write_leica, write_philips
from tests.support import drawn


@pytest.fixture(scope="module")
def folder(synthetic):
    return StoredModel.open(synthetic.lake, "demo-synthetic").folder


@pytest.mark.parametrize("as_slides", [False, True])
def test_each_scene_is_read_and_no_macro_image_or_smaller_copy(cli, folder, tmp_path, monkeypatch, as_slides):
    monkeypatch.setattr(slides, "WIDEST_IMAGE", 500 if as_slides else 6000)
    with tifffile.TiffWriter(path := tmp_path / "scan.ome.tif") as file:
        file.write(np.asarray(drawn(size=300)), metadata={"Name": "macro image"})
        for name, location in (("left", "Nucleus"), ("right", "Vesicles")):
            pixels = np.asarray(drawn([location], 1024))
            file.write(pixels, tile=(256, 256), subifds=1, metadata={"Name": name, "PhysicalSizeX": 1.0})
            file.write(pixels[::4, ::4], tile=(256, 256), subfiletype=1)
        file.write(pixels[::2, ::2], metadata={"Name": "right, halved", "PhysicalSizeX": 2.0})
    cli("annotate", path, "--model", folder)
    rows = cli.table("image_predictions")
    assert list(rows["slide" if as_slides else "image_id"]) == ["scan.ome.tif#left", "scan.ome.tif#right"]
    assert list(map(list, rows["locations"])) == [["Nucleus"], ["Vesicles"]]


def test_black_glass_is_no_stain_and_a_black_nucleus_stays():
    unstained = np.array(drawn([], 800))
    unstained[:130, :210] = unstained[400:560, 300:470] = 0
    assert record_as_stored(Image.fromarray(unstained)).is_blank

    unstained = np.array(drawn([], 800))
    unstained[400:440, 400:440] = unstained[:25, 300:340] = 0
    stored = record_as_stored(Image.fromarray(unstained)).open()
    assert max(stored.patch(410, 410, 8).getpixel((4, 4)) + stored.patch(315, 5, 8).getpixel((4, 4))) < 20


def test_a_philips_slide_keeps_its_scale_and_its_omitted_tiles_are_glass(tmp_path):
    path = write_philips(tmp_path / "slide.tiff", drawn(size=1024), 0.25, omitted=[3])
    [entry] = slides.with_scenes(Entry("slide", str(path), {}))
    with slides.open_slide(entry) as slide:
        assert entry.is_slide and slide.mpp == pytest.approx(0.25)
        assert np.asarray(slide.picture(slides.Region(768, 0, 256, 256))).min() == 255


def test_shapes_for_qupath_start_at_the_scanned_area(cli, folder, tmp_path):
    path = write_leica(tmp_path / "slide.scn", drawn(size=1024), origin=(3000, 2000))
    cli("annotate", path, "--model", folder, "--to", tmp_path / "slide.geojson")
    [region] = cli.table("image_predictions")["region"]
    [shape] = json.loads((tmp_path / "slide.geojson").read_text())["features"]
    assert shape["geometry"]["coordinates"][0][0] == [region["x"] - 3000, region["y"] - 2000]
    assert np.abs(np.mean(shape["geometry"]["coordinates"][0][:4], 0) - 512).max() < 40


def test_the_files_of_a_dicom_slide_count_once(data, tmp_path):
    source = data / "image-formats/multi_frame_jpeg_camelyon_challenge_image.dcm"
    files = [Entry(name, str(shutil.copy(source, tmp_path / name)), {}) for name in ("a.dcm", "b.dcm")]
    [entry] = slides.one_file_of_each_slide([scene for file in files for scene in slides.with_scenes(file)])
    with slides.open_slide(entry) as slide:
        assert entry.is_slide and np.asarray(slide.picture(slides.Region(0, 0, 256, 256))).std() > 0


def test_real_dab_is_never_refused_for_its_colours_and_the_guards_are(data):
    patterns = "images/*/*.jpg", "images-new-proteins/*.jpg", "images-other-labs/[ikop]*/*[!d].*"
    paths = [path for pattern in patterns for path in data.glob(pattern)]
    refused = {path.name for path in paths if reason_from_colours(fetch(str(path)).open().overview)}
    assert len(paths) > 130 and refused == {path.name for path in paths if path.name.startswith("guards_")}


def test_the_reported_images_give_what_their_clean_twins_give(data, folder):
    inputs = data.parent / "inputs"
    if not inputs.is_dir():
        pytest.skip("there is no folder of reported inputs beside the public data")

    def calls(name):
        return lakeloc.load_model(folder).predict(inputs / name, progress=False).drop(columns="image_id").astype(str)

    assert calls("overview_first.ome.tif").equals(calls("overview_first_clean.ome.tif"))
    assert calls("scenes.ome.tif").equals(calls("scenes_clean"))
    assert calls("black_unscanned.jpg")["unknown_reason"].item() == "no stain"
    assert calls("carbon.jpg")["unknown_reason"].item() == "no stain"
    assert calls("ihc_channel_pages.ome.tif").equals(calls("clean_ihc.png"))
    assert calls("blue_for_red.jpg")["unknown_reason"].item() == "red and blue swapped"

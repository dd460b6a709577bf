"""Images of another stain, scale or kind than the model's, and whole slides."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images

import lakeloc
from benchmarks.training import trained
from lakeloc.images.formats.regions import find_regions, tissue_mask
from lakeloc.images.ingest.fetching import fetch
from lakeloc.images.measuring import stain
from lakeloc.images.measuring.normalising import Normaliser
from lakeloc.images.model.network import Branch
from lakeloc.images.model.settings import ImageSettings
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from tests.slide_files import GLASS, write_slide
from tests.support import drawn

CORES = {(512, 512): "Nucleus", (2560, 512): "Vesicles", (5120, 768): "Vesicles", (512, 2560): None}


@pytest.fixture(scope="module")
def folder(synthetic):
    return StoredModel.open(synthetic.lake, "demo-synthetic").folder


def test_two_stainings_of_one_core_become_alike():
    pixels, rng = np.asarray(drawn(["Vesicles"], 500)), np.random.default_rng(0)
    for _ in range(5):
        other = (stain.shift(pixels, 0.5, rng) * rng.uniform(0.9, 1, 3)).astype(np.uint8)
        before, after = (
            np.abs(one.astype(int) - two).mean()
            for one, two in ((pixels, other), (Normaliser.of(pixels)(pixels), Normaliser.of(other)(other)))
        )
        assert after < min(5, before / 2)


def test_each_kind_of_image_without_an_answer_gets_its_reason(folder):
    core = drawn(size=384)
    density = stain.DENSITY.take(np.asarray(core)) @ np.linalg.inv(stain.STAINS)
    glowing = np.dstack([0 * density[..., 0], density[..., 1], density[..., 0]]).clip(0.2, 1.2) - 0.2
    pictures = {
        None: core,
        "no tissue": Image.new("RGB", (384, 384), "#f0eee8"),
        "no stain": drawn([], 384),
        "blurred": core.filter(ImageFilter.GaussianBlur(5)),
        "fluorescence": Image.fromarray((255 * glowing * (density[..., 1:2] > 0.3)).astype(np.uint8)),
    }
    red_dyes = np.array([stain.HAEMATOXYLIN, [0.274, 0.679, 0.68]])
    pictures["red chromogen"] = Image.fromarray(stain.as_pixels(density[..., :2].clip(0) @ red_dyes))
    photographs = list(map(Image.fromarray, load_sample_images().images))
    found = lakeloc.load_model(folder).predict([*pictures.values(), *photographs], progress=False)
    assert found["unknown_reason"].fillna("").tolist() == [
        *(reason or "" for reason in pictures),
        *["not a stained section"] * 2,
    ]
    assert found["is_unknown"].tolist() == [not len(each) for each in found["locations"]] == [False, *[True] * 7]


def test_a_real_h_and_e_slide_gets_no_location(data, folder):
    found = lakeloc.load_model(folder).predict(data / "image-formats/he_cmu_small_region.svs", progress=False)
    assert found["unknown_reason"].item() == "H&E" and not len(found["locations"].item())


def test_the_scale_comes_from_the_file_and_not_from_a_printers_default(tmp_path):
    pixels = np.asarray(core := drawn())
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata={"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"})
    tifffile.imwrite(tmp_path / "b.tif", pixels, resolution=(20_000, 20_000), resolutionunit="centimeter")
    tifffile.imwrite(tmp_path / "c.tif", pixels, imagej=True, resolution=(2.5, 2.5), metadata={"unit": "um"})
    core.save(tmp_path / "d.png", dpi=(25_400, 25_400))
    core.save(tmp_path / "e.jpg", dpi=(300, 300))
    assert [fetch(str(path)).mpp or 0 for path in sorted(tmp_path.iterdir())] == pytest.approx(
        [0.25, 0.5, 0.4, 1, 0], rel=1e-3
    )


def test_an_enlarged_core_is_brought_to_the_models_scale_and_an_unknown_scale_is_told(cli, synthetic, tmp_path):
    source = synthetic.lake.url("raw/demo/synthetic/manifest.csv")
    cli("ingest", "images", source, "--name=few", "--set=mpp=0.5", "--where=protein=synthetic-02,synthetic-04")
    model, _ = trained(
        cli.lake,
        "few",
        test_fraction=0,
        settings={"d_steps": 1, "p_steps": 1, "learning_rate": 0},
        **{"from": StoredModel.open(synthetic.lake, "demo-synthetic").folder},
    )
    assert model.card.settings.mpp == 0.5
    (core := drawn(["Vesicles"], 384, 3)).save(tmp_path / "a.png")
    for name in "bc":
        core.resize((1152, 1152), Image.Resampling.LANCZOS).save(tmp_path / f"{name}.png")
    (tmp_path / "m.csv").write_text("path;MPP\na.png;0,5\nb.png;1.667E-01 µm\nc.png;\n")
    assert "the scale of 1 images is not known" in cli("annotate", tmp_path / "m.csv", "--model=trial").err
    own, scaled, unscaled = cli.table("image_predictions", dataset="m").itertuples()
    assert scaled.scores == pytest.approx(own.scores, abs=0.05)
    assert [each.patches[0]["size"] for each in (own, scaled, unscaled)] == [96, 288, 96]
    (tmp_path / "m.csv").write_text("path,mpp\na.png,20x\n")
    assert "line 2: mpp is '20x'" in cli.refuses("annotate", tmp_path / "m.csv", "--model=trial")


@pytest.mark.parametrize("name", ["array.svs", "array.ome.tif"])
def test_each_core_of_an_array_is_a_row_and_a_shape_for_qupath(cli, folder, tmp_path, name):
    pictures = {corner: drawn([location] if location else [], 1024, corner[0]) for corner, location in CORES.items()}
    slide = write_slide(tmp_path / name, (6656, 4096), pictures, 1.0)
    cli("annotate", slide, "--model", folder, "--to", tmp_path / "array.geojson")
    regions, [summary] = cli.table("image_predictions"), cli.table("slide_predictions").itertuples()
    centres = [(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in regions["region"]]
    order = [int(np.abs(np.array(centres) - np.add(corner, 512)).sum(1).argmin()) for corner in CORES]
    assert len(regions) == 4 and np.abs(np.array(centres)[order] - np.add(list(CORES), 512)).max() < 40
    assert [[*regions["locations"][row], None][0] for row in order] == list(CORES.values()) and set(
        regions["slide"]
    ) == {name}
    assert (summary.n_regions, summary.n_unknown, list(summary.locations)) == (4, 1, ["Vesicles"])
    assert summary.n_nuclei == regions["n_nuclei"].sum() > 400
    assert summary.positive_fraction == pytest.approx(
        np.average(regions["positive_fraction"], weights=regions["n_nuclei"])
    )
    assert Dataset.open(cli.lake, regions["dataset"][0]).manifest.n_with_mpp == 4
    shapes = json.loads((tmp_path / "array.geojson").read_text())["features"]
    assert [shapes[row]["properties"]["classification"]["name"] for row in order] == [
        "Nucleus",
        "Vesicles",
        "Vesicles",
        "Unknown (no stain)",
    ]
    assert shapes[0]["geometry"]["coordinates"][0][0] == [regions["region"][0][key] for key in "xy"]


def test_a_slide_names_its_extra_and_a_damaged_one_can_be_skipped(cli, tmp_path, monkeypatch):
    write_slide(tmp_path / "a.svs", (6656, 2048), {(512, 512): drawn(size=1024)}, 1.0)
    (tmp_path / "b.ndpi").write_bytes(b"not a slide")
    assert "b.ndpi" in cli.refuses("ingest", "images", tmp_path / "a.svs", tmp_path / "b.ndpi", "--name=slides")
    assert (
        "1 images"
        in cli("ingest", "images", tmp_path / "a.svs", tmp_path / "b.ndpi", "--name=slides", "--skip-bad").out
    )
    monkeypatch.setitem(sys.modules, "openslide", None)
    assert ".[slides]" in cli.refuses("ingest", "images", tmp_path / "a.svs", "--name=other", "--skip-bad")


def test_a_section_is_covered_by_squares_and_a_broken_core_is_one_region():
    picture, rng = np.full((900, 900, 3), GLASS, np.uint8), np.random.default_rng(0)
    for rows, columns in (
        (slice(0, 250), slice(0, 375)),
        (slice(600, 700), slice(100, 200)),
        (slice(600, 640), slice(400, 500)),
        (slice(660, 700), slice(400, 500)),
        (slice(850, 853), slice(850, 853)),
    ):
        picture[rows, columns] = rng.integers(90, 200, picture[rows, columns].shape)
    regions = pd.DataFrame(list(find_regions(tissue_mask(picture))))
    assert regions["width"].tolist() == [125] * 6 + [115] * 2 and regions["y"][6] == regions["y"][7]


def test_one_index_serves_many_files_of_records(synthetic):
    [part] = Dataset.open(synthetic.lake, "demo-synthetic").manifest.parts
    assert (part.n_rows, len(part.files)) == (120, 8) and "No damage" in synthetic("verify").out


@pytest.mark.parametrize("backbone", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "convnext_atto"])
def test_transformers_and_other_backbones_take_views_and_patches_of_any_size(backbone):
    import torch

    branch = Branch(3, ImageSettings(backbone=backbone, bf16=False, channels=8))
    branch.fuse()
    with torch.no_grad():
        outputs = [branch(torch.zeros(1, side, side, 3, dtype=torch.uint8)) for side in (128, 256)]
    assert [each.features.shape[2:] for each in outputs] == [(8, 8), (16, 16)] and outputs[0].logits.shape == (1, 3)

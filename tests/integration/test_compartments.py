"""The ready-made model of images, and what any model of images says of its own limits."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import lakeloc
from benchmarks.common import ROOT
from benchmarks.training import trained
from lakeloc.images.annotating.calls import call_columns
from lakeloc.images.ingest.fetching import record_as_stored
from lakeloc.images.ingest.synthetic import draw_core, write_synthetic
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.model.stain_branch import BACKBONE_FILE
from lakeloc.images.store.standard import scale_of
from lakeloc.lake.models.stored import StoredModel, ready_made, retired


def test_it_is_small_and_is_what_its_job_makes():
    folder = Path(ready_made()["ihc-compartments"])
    card = StoredModel.at(str(folder)).card
    job = yaml.safe_load((ROOT / "jobs/train-ihc-compartments.yaml").read_text())
    assert sum(path.stat().st_size for path in [*folder.iterdir(), BACKBONE_FILE]) <= 25e6
    assert card.about.model_dump(exclude_none=True) == job["about"]
    assert all(np.array_equal(getattr(card.settings, name), value) for name, value in job["settings"].items())
    assert card.n_rows["train"] == 132, "only the images whose licence allows it"
    readme = (folder / "README.md").read_text()
    assert all(words in readme for words in ("tested on only 24 proteins", "DINOv2", "in view while"))


def test_auto_locates_real_stains_and_answers_for_no_guard(cli, data, tmp_path):
    expected = {
        "images-other-labs/openslide-ki67/OS-2-ndpi.ome.tif": ["Nuclear"],  # it has learned from this one
        "images-new-proteins/her2_case008_score3.jpg": ["Membranous"],
        "images-new-proteins/ki67-counted_bcdata_10.jpg": ["Nuclear"],
        "images-other-labs/pathologyatlas/trypsin_trypsin_pancreas_down1_x6058_y4488.jpg": ["Cytoplasmic"],  # and this
        "images-new-proteins/guards_CMV_down2_x0_y1896.jpg": [],
    }
    (tmp_path / "stains").mkdir()
    for path in expected:
        shutil.copy(data / path, tmp_path / "stains")
    run = cli("annotate", tmp_path / "stains", "--model=auto", "--to", tmp_path / "report.html")
    assert "with ihc-compartments" in run.out and "single protein" not in run.err

    found = cli.table("image_predictions").set_index("image_id")["locations"]
    assert [list(found[Path(path).name]) for path in expected] == list(expected.values())
    assert "features of DINOv2" in cli("methods", "stains", "--model=ihc-compartments").out
    assert lakeloc.load_model("auto", lake=cli.root).name == "human-atlas"


@pytest.mark.parametrize(
    "scores, locations",
    [
        ([0.9, 0.1, 0.1], ["Cytoplasmic"]),
        ([0.6, 0.3, 0.1], ["Cytoplasmic or membranous"]),
        ([0.55, 0.6, 0.1], ["Cytoplasmic or membranous"]),
        ([0.2, 0.9, 0.1], ["Membranous"]),
        ([0.6, 0.5, 0.9], ["Nuclear", "Cytoplasmic or membranous"]),
        ([0.2, 0.2, 0.9], ["Nuclear"]),
        ([0.8, 0.9, 0.1], ["Membranous", "Cytoplasmic"]),
    ],
)
def test_the_answer_is_coarser_where_neither_clearly_leads(scores, locations):
    settings = ImageSettings(multi_label=True, clear_lead=4)
    assert call_columns(np.array(scores), ["Cytoplasmic", "Membranous", "Nuclear"], settings)["locations"] == locations


def test_an_unknown_scale_is_estimated_only_where_it_is_far_off():
    core = draw_core(["Nucleus"], 768, 1, np.random.default_rng(0))
    enlarged = record_as_stored(core.resize((1536, 1536), Image.Resampling.BICUBIC), None, None).open()
    assert scale_of(record_as_stored(core, None, None).open(), ImageSettings(mpp=0.4, estimate_scale=True)) == 1
    assert scale_of(enlarged, ImageSettings(mpp=0.4, estimate_scale=True)) == pytest.approx(1 / 2, rel=0.2)
    assert scale_of(enlarged, ImageSettings(mpp=0.4, estimate_scale=False)) == 1


def test_a_users_model_learns_virtual_stains_and_names_its_single_proteins(cli, tmp_path):
    (tmp_path / "cores").mkdir()
    manifest = write_synthetic(tmp_path / "cores", proteins_per_set=1, images_per_protein=1, size=256)
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[:3]))
    cli("ingest", "images", manifest, "--name=cores")
    small = {"backbone": "test_resnet", "pretrained": False, "d_steps": 2, "p_steps": 2, "s_tiles": 12}
    keys = {"test_fraction": 0, "validation_fraction": 0}
    model, _ = trained(cli.lake, "cores", settings=small | {"virtual_locations": ["Membranous"]}, **keys)
    assert model.card.labels == ["Microtubules", "Nucleus", "Membranous"] and 0.2 < model.card.settings.mpp < 0.8
    assert "single protein for Microtubules, Nucleus" in cli("annotate", "cores", "--model=trial", "--force").err

    tuned, _ = trained(cli.lake, "cores", settings={"beta": 0}, **keys, **{"from": "trial"})
    assert tuned.card.n_proteins == {"Microtubules": 1, "Nucleus": 1}

    manifest.write_text(manifest.read_text().replace("Microtubules", "pattern B"))
    cli("ingest", "images", manifest, "--name=cores")
    assert trained(cli.lake, "cores", settings=small, **keys)[0].card.settings.virtual_stains == 0
    assert set(cli.table("metrics")["branch"]) == {"d", "p", "s", "d+p"}


def test_the_ready_made_model_is_scored_and_tuned_with_branch_s_alone(cli, tmp_path):
    (tmp_path / "cores").mkdir()
    manifest = write_synthetic(tmp_path / "cores", proteins_per_set=1, images_per_protein=1, size=256)
    cli("ingest", "images", manifest, "--name=cores", "--set=location_map=compartments")
    keys = {"test_fraction": 0, "validation_fraction": 0, "from": "ihc-compartments"}
    tuned, _ = trained(cli.lake, "cores", settings={"s_tiles": 12}, **keys)
    assert tuned.card.labels == ["Cytoplasmic", "Membranous", "Nuclear"]
    assert {name.split(".")[0] for name in tuned.weights()} == {"s"}
    assert set(cli.table("metrics")["branch"]) == {"s", "d+p"}
    inherited = StoredModel.open(cli.lake, "ihc-compartments").arrays()
    assert np.array_equal(tuned.arrays()["s.pooled.mean"], inherited["s.pooled.mean"])
    assert np.array_equal(tuned.arrays()["s.pooled.prior"][:5], inherited["s.pooled.weight"])


def test_compare_finds_that_beta_catenin_moves_on_a_slide_that_the_model_learned_from(cli, data, tmp_path):
    crops = pd.read_csv(data / "images-more-proteins/manifest.csv")
    paths = [data / "images-more-proteins" / path for path in crops["path"]]
    crops.assign(path=paths, crop=crops["path"]).to_csv(tmp_path / "crops.csv", index=False)
    keys = "label_column=compartment", "location_map=compartments", "where=protein=CTNNB1"
    ingest = "ingest", "images", tmp_path / "crops.csv", "--name=slide"
    assert "no column 'place'" in cli.refuses(*ingest, "--set=label_column=place")
    cli(*ingest, *(f"--set={key}" for key in keys))
    cli("annotate", "slide", "--model=auto", "--set=nuclei=false")
    assert cli.metric("subset_accuracy", "all") == 1

    cli("compare", "slide", "--model=auto", "--by=tissue", "--sample=crop")
    effects = cli.table("comparisons").set_index("label")
    assert effects["effect"]["Nuclear"] > 0.5 and effects["effect"]["Membranous"] < -0.5
    assert effects["fdr"][["Nuclear", "Membranous"]].max() < 0.05


def test_the_card_of_the_last_releases_model_is_kept_and_has_no_branch_s():
    (old,) = [model for model in retired() if model.card.name == "ihc-compartments"]
    assert old.card.settings.branches == ("p",) and len(old.table("curves"))


def test_a_job_that_asks_only_for_large_training_patches_gets_patches_to_match():
    assert ImageSettings(training_patch_size=256).patch_size == 256

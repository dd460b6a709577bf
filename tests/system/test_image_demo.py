"""What DeePSLoc learns in `lakeloc demo images`."""

from dataclasses import replace

import numpy as np
import pytest

from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.annotating.preparing import model_input
from lakeloc.images.ingest.fetching import record_as_stored
from lakeloc.images.ingest.synthetic import draw_core
from lakeloc.lake.models.stored import StoredModel
from tests.support import Cli


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("demo") / "lake")
    cli.printed = cli("demo", "images", "--engine=local")
    return cli


@pytest.mark.parametrize("tissue_mask", [True, False])
def test_a_planted_stain_draws_the_patches(demo, tissue_mask):
    model = StoredModel.open(demo.lake, "demo-synthetic")
    settings = replace(model.card.settings, tissue_mask=tissue_mask, suppress_overlap=False, patches=2)
    predictor = ImagePredictor(
        replace(model, card=model.card.model_copy(update={"settings": settings})), None, None, "cpu"
    )
    for box in ((70, 70, 190, 190), (200, 190, 320, 310)):
        image, stained = (
            draw_core(locations, 384, 2, np.random.default_rng(1)) for locations in ([], ["Nucleus", "Vesicles"])
        )
        image.paste(stained.crop(box), box)
        for patch in predictor.locator.run([model_input(record_as_stored(image).open(), settings)])[0].patches:
            assert (
                box[0] - 10 < patch.x + patch.size / 2 < box[2] + 10
                and box[1] - 10 < patch.y + patch.size / 2 < box[3] + 10
            )


def test_the_demo_locates_proteins_that_it_never_saw(demo):
    assert "Synthetic" in demo.printed.err and "protein_predictions" in demo.printed.out
    images, proteins = demo.table("image_predictions"), demo.table("protein_predictions")
    held = proteins[proteins["split"] == "test"]
    assert proteins["protein"].is_unique and len(held) == 8
    right = np.mean(
        [set(found) == set(truth) for found, truth in zip(held["locations"], held["true_locations"], strict=True)]
    )
    scores = (
        demo.table("metrics").query("split == 'test' and metric == 'subset_accuracy'").set_index(["level", "branch"])
    )
    assert len(scores) == 6 and scores["value"]["protein", "d+p"] == right >= 0.85
    own = images[images["protein"] == held["protein"].iloc[0]]
    assert held["scores"].iloc[0]["Nucleus"] == pytest.approx(np.mean([each["Nucleus"] for each in own["scores"]]))
    assert set(demo.table("curves")["stage"]) == {"d", "p"} and {len(patches) for patches in images["patches"]} == {4}

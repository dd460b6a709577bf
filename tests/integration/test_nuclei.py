"""Counting cells, grading their stain, and what must not pass for a stain or for a scale."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFilter

from lakeloc.images.annotating import refusing
from lakeloc.images.annotating.grading import Measurement, measured_columns
from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.annotating.scoring import Scorer
from lakeloc.images.ingest.fetching import fetch, record_as_stored
from lakeloc.images.measuring import stain
from lakeloc.images.model.settings import ImageSettings
from lakeloc.images.store.scale import estimated_mpp, mpp_of
from lakeloc.lake.models.stored import StoredModel
from tests.support import drawn


def section(n_positive, radius=7, seed=0):
    """A hundred nuclei on yellowish glass, of which so many are brown."""
    rng = np.random.default_rng(seed)
    pitch = 5.5 * radius
    picture = Image.new("RGB", (round(10 * pitch), round(10 * pitch)), "#f0ecdc")
    for number, place in enumerate(rng.permutation(100)):
        centre = pitch * (np.array(divmod(place, 10)) + 0.5) + rng.uniform(-radius, radius, 2)
        colour = "#6b4226" if number < n_positive else "#8890bc"
        ImageDraw.Draw(picture).circle(tuple(centre), radius * rng.uniform(0.85, 1.2), fill=colour)
    return picture.filter(ImageFilter.GaussianBlur(0.7))


@pytest.mark.parametrize("radius", [5, 7, 16])
def test_nuclei_are_counted_at_any_scale_whether_or_not_it_is_known(radius):
    for mpp in (None, 3.5 / radius):
        image = record_as_stored(section(30, radius), mpp).open()
        is_positive = Measurement(image, mpp_of(image)).cells(["nucleus"]).grades(["nucleus"], [0.15])
        assert (len(is_positive), is_positive.sum()) == (100, 30)
    assert estimated_mpp(image) == pytest.approx(2.5 / radius, rel=0.25)


def test_the_index_is_published_outlined_and_compared(cli, synthetic, tmp_path):
    n_positive = [0, 4, 8, 40, 46, 52]
    for number, n in enumerate(n_positive):
        section(n, seed=number).save(tmp_path / f"{number}.png")
    columns = {"path": [f"{number}.png" for number in range(6)], "patient": range(6), "grade": list("111333")}
    pd.DataFrame(columns).assign(protein="MKI67").to_csv(manifest := tmp_path / "cores.csv", index=False)
    model = StoredModel.open(synthetic.lake, "demo-synthetic").folder
    cli("annotate", manifest, "--model", model, "--to", tmp_path / "a.html")
    assert list(100 * cli.table("image_predictions")["positive_fraction"]) == pytest.approx(n_positive)
    assert (tmp_path / "a.html").read_text().count("nuclei outlined") == 6

    compare = (
        "compare",
        "cores",
        "--model=demo-synthetic",
        "--by=grade",
        "--sample=patient",
        "--measure=positive_fraction",
    )
    cli(*compare, "--to", tmp_path / "b.html")
    [row] = cli.table("comparisons").itertuples()
    assert row.label == "positive_fraction" and row.effect == pytest.approx(0.42) and row.fdr < 0.01
    cli(*compare, "--sample=image_id")
    assert list(cli.table("comparisons")["fdr"]) == pytest.approx([row.fdr])

    cli(*compare[:-1], "--measure=h_score")
    [row] = cli.table("comparisons").itertuples()
    assert row.label == "h_score" and row.effect == pytest.approx(3 * 42, rel=0.05)

    assert "three rising" in cli.refuses("annotate", manifest, "--model", model, "--set=intensity_limits=0.4,0.2")
    cli("annotate", manifest, "--model", model, "--set=intensity_limits=0.2,2,3", "--set=compartment=nucleus")
    graded = cli.table("image_predictions")
    assert list(graded["h_score"]) == pytest.approx(n_positive) and list(graded["intensity"]) == [0, 1, 1, 1, 1, 1]

    cli("annotate", manifest, "--model", model, "--set=nuclei=false")
    assert "with its nuclei" in cli.refuses(*compare)


def columns_of(record, locations):
    image = record.open()
    return measured_columns(Measurement(image, mpp_of(image)), locations, ImageAnnotateOptions())


@pytest.mark.parametrize("location", ["Nucleus", "Plasma membrane"])
def test_cells_are_positive_only_in_the_compartment_that_holds_the_stain(location):
    truth = np.random.default_rng(0).uniform(0.4, 0.9)
    record = record_as_stored(drawn([location], 768))
    elsewhere = ["Cytoplasmic or membranous" if location == "Nucleus" else "Cytoplasmic"]
    assert columns_of(record, [location])["positive_fraction"] == pytest.approx(truth, abs=0.08)
    assert columns_of(record, elsewhere)["positive_fraction"] < 0.05


def test_yellow_glass_and_carbon_are_no_stain_and_black_dab_is():
    rng = np.random.default_rng(0)
    glass = rng.normal([232, 222, 180], 4, (300, 300, 3)).astype(np.uint8)
    assert stain.stained_fraction(Image.fromarray(glass)) == 0

    for rim, is_blank in ((None, True), ("#6b4226", False)):
        picture = drawn([], 400)
        for centre in rng.normal(200, 40, (40, 2)):
            ImageDraw.Draw(picture).circle(tuple(centre), 5, "#1c1c1c", rim, 2)
        record = record_as_stored(picture.filter(ImageFilter.GaussianBlur(0.6)))
        assert record.is_blank == is_blank
        assert (columns_of(record, ["Nuclear"])["h_score"] == 0) == is_blank


def test_a_soft_image_is_read_and_one_that_shows_no_cells_is_not():
    def reason(picture, mpp, model_mpp=0.5):
        return refusing.reason_from_detail(record_as_stored(picture, mpp).open(), ImageSettings(mpp=model_mpp))

    core = drawn(size=384)
    for mpp in (None, 0.4):
        assert [reason(core.filter(ImageFilter.GaussianBlur(sigma)), mpp) for sigma in (3, 6)] == [None, "blurred"]
    assert [reason(core, 4), reason(core, 4, model_mpp=3)] == ["low magnification", None]


def test_the_metrics_count_the_images_that_got_no_answer():
    scorer = Scorer(["A", "B"], False, {}, ["d+p"])
    for scores in (np.array([[0.9, 0.1]]), None, None, None):
        scorer.add("test", "image", scores, ["A"])
    [row] = [row for row in scorer.metric_rows() if row["metric"] == "left_out"]
    assert (row["value"], row["support"]) == (0.75, 3)


def test_a_real_section_that_is_shrunk_tells_its_scale_and_keeps_its_cells(data):
    picture = Image.open(data / "images-other-labs/pathologyatlas/BS25_CHR_mucosa_down2_x3773_y6573.jpg")
    records = {times: record_as_stored(picture.reduce(times)) for times in (1, 2, 4)}
    n_cells = columns_of(records[1], ["Nuclear"])["n_nuclei"]
    for times, record in records.items():
        assert estimated_mpp(record.open()) == pytest.approx(0.51 * times, rel=0.25)
        assert columns_of(record, ["Nuclear"])["n_nuclei"] == pytest.approx(n_cells, rel=0.35)


def test_real_stains_are_graded_as_they_were_published(data):
    folder = data / "images-new-proteins"
    her2 = [(columns_of(fetch(str(path)), ["Membranous"])["h_score"], path.stem[-1]) for path in folder.glob("her2_*")]
    assert [published for _, published in sorted(her2)] == list("011223")

    counted = pd.read_csv(folder / "manifest.csv").dropna(subset="percent_positive")
    found = [100 * columns_of(fetch(str(folder / path)), ["Nuclear"])["positive_fraction"] for path in counted["path"]]
    assert (counted["percent_positive"] - found).abs().mean() < 10

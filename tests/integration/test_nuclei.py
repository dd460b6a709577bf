"""Counting nuclei, and the share of them that is stained."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFilter

from lakeloc.images.annotating.grading import measure
from lakeloc.images.ingest.fetching import record_as_stored
from lakeloc.images.store.scale import estimated_mpp, mpp_of
from lakeloc.lake.models.stored import StoredModel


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
        is_positive = measure(image, mpp_of(image)).with_brown_nuclei.grades(["nucleus"], [0.15])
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

    cli("annotate", manifest, "--model", model, "--set=nuclei=false")
    assert "with its nuclei" in cli.refuses(*compare)

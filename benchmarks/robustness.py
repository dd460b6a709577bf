"""What carries a model of images to other laboratories. The held-out tissues stay unread.

python -m benchmarks.robustness
"""

import tempfile
from pathlib import Path

from benchmarks.common import markdown, on_each_core, publish
from benchmarks.images import (
    HELD_OUT,
    OTHER_LABS,
    accuracy,
    ingest,
    manifest,
    on_other_labs,
    other_labs_scores,
    records,
)
from benchmarks.other_labs import changed, rescanned
from benchmarks.training import trained
from lakeloc.images.model.settings import FOR_ONE_LABORATORY
from lakeloc.lake.root import Lake

SHORT = {"branch_d": False, "p_steps": 200}
TRIALS = {
    "the default": {},
    "without virtual stains": {"virtual_stains": 0},
    "without rescanning": {"rescanning": 0},
    "without the estimated scale": {"estimate_scale": False},
    "without all three, and without weighing by stain": FOR_ONE_LABORATORY,
}


def row_of(folder, title, tests):
    lake = Path(tempfile.mkdtemp(dir=folder), "lake")
    ingest(lake, "uterus", manifest().query("tissue == 'Uterus'"))
    model, _ = trained(Lake.at(lake), "uterus", settings=SHORT | TRIALS[title], test_fraction=0, validation_fraction=0)
    on_cores = [accuracy(model, records(cores), cores["locations"])["p"] for cores in tests]
    return [title, *(f"{score:.2f}" for score in (*on_cores, *other_labs_scores(on_other_labs(model))))]


def main(folder):
    held = manifest().query(f"tissue not in {(*HELD_OUT, 'Uterus')}")
    tests = held, changed(held, rescanned, folder)
    rows = on_each_core(row_of, [(folder, title, tests) for title in TRIALS])
    publish("robustness", markdown(["", f"{len(held)} cores", "by another scanner", *OTHER_LABS.values()], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

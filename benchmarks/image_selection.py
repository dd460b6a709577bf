"""Where the patches should go, and how much branch D should count. The held-out tissues stay unread.

python -m benchmarks.image_selection
"""

import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common import markdown, publish
from benchmarks.images import HELD_OUT, calls, ingest, manifest, records
from benchmarks.training import trained
from lakeloc.lake.root import Lake

ANYWHERE = {"tissue_mask": False, "suppress_overlap": False}
CHOICES = {
    "P alone": {"d_weight": 0},
    "D counts for a tenth": {"d_weight": 0.1},
    "D counts for a quarter": {"d_weight": 0.25},
    "D counts for half, as published": {"d_weight": 0.5},
    "10 patches of 256 pixels, as published": {"patches": 10, "patch_size": 256},
    "whole patches, all of one weight": {"weigh_by_stain": False},
    "patches by D's activation, as published": {"placement": "activation", **ANYWHERE},
    "patches at random on stained tissue": {"placement": "random"},
}


def main(lake):
    cores, n_right = manifest().query(f"tissue not in {HELD_OUT}"), Counter()
    for number, (_, held) in enumerate(cores.groupby("tissue")):
        ingest(lake, f"fold-{number}", cores.drop(held.index))
        model, _ = trained(Lake.at(lake), f"fold-{number}", test_fraction=0, validation_fraction=0)
        images = records(held)
        for title, settings in CHOICES.items():
            n_right[title] += (calls(model, images, **settings)["d+p"] == held["locations"]).sum()
    rows = [[title, f"{n / len(cores):.2f}"] for title, n in n_right.items()]
    publish("image-selection", markdown(["", f"accuracy on {len(cores)} cores"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "lake"))

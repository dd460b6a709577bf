"""An image model on enlarged cores, and on a slide assembled from real cores.

python -m benchmarks.images.slides FOLDER/model-0    # after `python -m benchmarks.images.accuracy real FOLDER`
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import lakeloc
from benchmarks.common import markdown, publish
from benchmarks.images.accuracy import HELD_OUT, calls, manifest, records
from benchmarks.images.other_labs import HPA_MPP, changed, enlarged
from benchmarks.measuring import LAKELOC, measure
from lakeloc.lake.models.stored import StoredModel
from tests.slide_files import write_slide

SIDE, PITCH = 40_000, 4096


def the_array(model, folder):
    """As many cores as fit, each with its own square of glass."""
    cores, across = manifest(), SIDE // PITCH
    cores = cores[[Image.open(path).size == (3000, 3000) for path in cores["path"]]][: across**2]
    corners = [(1024 + PITCH * (n % across), 1024 + PITCH * (n // across)) for n in range(len(cores))]
    write_slide(folder / "array.svs", (SIDE, SIDE), dict(zip(corners, cores["path"], strict=True)), HPA_MPP)
    run = measure(LAKELOC, "annotate", folder / "array.svs", "--model", model.folder, "--lake", folder / "lake")
    regions = lakeloc.read_table("image_predictions", lake=folder / "lake")
    centres = np.array([(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in regions["region"]])
    alone, n_found, n_same = calls(model, records(cores))["d+p"], 0, 0
    for corner, call in zip(corners, alone, strict=True):
        own = regions["locations"][((centres > corner) & (centres < np.add(corner, 3000))).all(1)]
        n_found, n_same = n_found + (len(own) == 1), n_same + (len(own) == 1 and [*own.iloc[0], ""][0] == call)
    return [
        ["cores that are found as one region each", f"{n_found} of {len(cores)}, among {len(regions)} regions"],
        ["that get the call that they get alone", f"{n_same} of {len(cores)}"],
        ["from the slide's file to its calls", f"{run.seconds:.0f} s, {run.gigabytes:.2f} GB"],
    ]


def twice_as_large(model, folder):
    held = manifest().query(f"tissue in {HELD_OUT}")
    before, after = (calls(model, records(each))["d+p"] for each in (held, changed(held, enlarged, folder)))
    return ["held-out cores that keep their call when enlarged twofold", f"{(before == after).sum()} of {len(held)}"]


if __name__ == "__main__":
    stored = StoredModel.at(str(Path(sys.argv[1]).resolve()))
    with tempfile.TemporaryDirectory() as scratch:
        publish(
            "slides", markdown(["", ""], [twice_as_large(stored, Path(scratch)), *the_array(stored, Path(scratch))])
        )

"""The experiments of the paper on images, through the shipped sweep jobs, at a size for a small machine.

python -m benchmarks.images.papers
"""

import tempfile

import lakeloc
from benchmarks.common import data_folder, markdown, publish
from benchmarks.images.accuracy import HELD_OUT
from benchmarks.sweeps import sweep
from benchmarks.training import PLAIN_IMAGES
from lakeloc.images.model.settings import AS_PUBLISHED

SMALL_NETWORK = {
    **PLAIN_IMAGES,
    "view_size": 256,
    "d_steps": 20,
    "p_steps": 60,
    "training_patches": 0,
    "stain_shift": 0.1,
    **AS_PUBLISHED,
}


def main(lake):
    lakeloc.run(
        {"kind": "ingest-images", "name": "hpa", "sources": [str(data_folder() / "images/single_label.csv")]}, lake=lake
    )
    short = {f"train.settings.{key}": value for key, value in SMALL_NETWORK.items()}
    short |= {"train.test_where": [f"tissue={','.join(HELD_OUT)}"], "train.validation_fraction": 0, "seeds": [0]}
    jobs = {
        "sweep-patches": short
        | {"vary": {"settings.placement": ["activation", "random"], "settings.patches": [1, 10]}},
        "sweep-beta": short | {"vary": {"settings.beta": [0, 0.25, 0.75]}},
    }
    columns = [("accuracy", branch) for branch in ("d", "p", "d+p")]
    rows = [row for job, changes in jobs.items() for row in sweep(lake, job, changes, columns)]
    publish("image-sweeps", markdown(["job", "varied", "seeds", "accuracy, D", "P", "D+P"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)

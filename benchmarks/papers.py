"""The papers' experiments, through the shipped sweep jobs, at a size for a small machine.

python -m benchmarks.papers cells | images
"""

import sys
import tempfile
from collections import defaultdict

import lakeloc
from benchmarks.common import data_folder, markdown, publish
from benchmarks.images import HELD_OUT
from benchmarks.training import PLAIN_IMAGES
from lakeloc.images.model.settings import AS_PUBLISHED
from lakeloc.pipelines.jobfile import read_job
from lakeloc.spec import with_value

SMALL_NETWORK = {
    **PLAIN_IMAGES,
    "view_size": 256,
    "d_steps": 20,
    "p_steps": 60,
    "training_patches": 0,
    "stain_shift": 0.1,
    **AS_PUBLISHED,
}


def sweep(lake, job, changes, columns):
    """One row for each combination. A column is a metric and a branch."""
    content = read_job(job)
    for key, value in changes.items():
        content = with_value(content, key, value)
    lakeloc.run(content, lake=lake)
    rows = defaultdict(dict)
    for row in lakeloc.read_table("sweeps", lake=lake, model=job).itertuples():
        varied = dict(row.settings)
        level, branch = varied.pop("level"), varied.pop("branch", None)
        if level != "protein" and (row.metric, branch) in columns:
            title = ", ".join(f"{key} = {value}" for key, value in varied.items() if value != "held-out rows")
            rows[job, title, row.n][row.metric, branch] = f"{row.mean:.3f}" + (f" ± {row.sd:.3f}" if row.n > 1 else "")
    return [[*key, *map(values.get, columns)] for key, values in rows.items()]


def cells(lake):
    def ingest(name, *studies):
        lakeloc.run(
            {
                "kind": "ingest-cells",
                "name": name,
                "sources": [str(data_folder() / f"cells/{each}.h5ad") for each in studies],
            },
            lake=lake,
        )

    ingest("mca", "mca_stomach_intestine")
    ingest("baron", "pancreas_baron_human")
    ingest("segerstolpe", "pancreas_segerstolpe_2000genes")
    ingest("xin", "pancreas_xin_980genes")
    short = {"train.dataset": "mca", "train.preset": "transformer", "train.settings.steps": 400, "seeds": [0, 1]}
    jobs = {
        "sweep-tissues": short | {"seeds": [0, 1, 2, 3, 4]},
        "sweep-external": short | {"train.dataset": "baron", "test_on": ["segerstolpe", "xin"]},
        "sweep-gene-order": short,
        "sweep-patch-size": short | {"vary": {"settings.patch_size": [8, 32]}},
    }
    columns = [("accuracy", None), ("macro_f1", None)]
    rows = [row for job, changes in jobs.items() for row in sweep(lake, job, changes, columns)]
    publish("cell-sweeps", markdown(["job", "varied", "seeds", "accuracy", "macro-F1"], rows))


def images(lake):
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
        {"cells": cells, "images": images}[sys.argv[1]](folder)

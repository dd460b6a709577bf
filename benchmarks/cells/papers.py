"""The experiments of the paper on cells, through the shipped sweep jobs, at a size for a small machine.

python -m benchmarks.cells.papers
"""

import tempfile

import lakeloc
from benchmarks.common import data_folder, markdown, publish
from benchmarks.sweeps import sweep


def main(lake):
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)

"""From many files of 100 cells to labels. Medians of three.

python -m benchmarks.speed.small_files
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cells.studies import study
from benchmarks.common import hardware, markdown, publish
from benchmarks.measuring import LAKELOC, median_of
from benchmarks.speed.scaling import MODEL, linked


def main(folder):
    small, rows = study("pancreas_segerstolpe_2000genes")[:100].copy(), []
    small.obs = small.obs[[]]
    small.write_h5ad(folder / "small.h5ad")
    for n_files in (300, 1000):
        linked(folder / "small.h5ad", files := folder / f"files-{n_files}", n_files)
        lake = folder / "lake"
        remove_lake = partial(shutil.rmtree, lake, ignore_errors=True)
        run = median_of(LAKELOC, "annotate", files, "--model", MODEL, "--lake", lake, before=remove_lake)
        rows.append([f"{n_files:,}", f"{run.seconds:.1f}", f"{run.gigabytes:.2f}"])
    publish("small-files", f"{markdown(['files', 'seconds', 'peak GB'], rows)}\n\nOn {hardware()}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
